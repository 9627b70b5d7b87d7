"""The images that a certificate's proof does not reach.

The proof needs the image as it is read to be the clean image plus a fault. A file may hold something else:
a value that was clipped, or that became the mark for nodata. That cannot be told from an image that was
always so, and both lose the certificate. Every other image equals the one that the proof is about, so the
chance that a row is called certified and misses is still at most alpha.
"""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.certified.threat import Threat
from coverset.core.guarantee import Guarantee
from coverset.core.sets import PredictionSets
from coverset.core.steps import in_own_units
from coverset.data.encoding import Encoding
from coverset.execution.reading import Loaded


class Gap(IntEnum):
    NONE = 0
    NODATA = 1
    SATURATED = 2
    OTHER_SIZE = 3


_REASONS = {
    Gap.NODATA: "the image holds nodata",
    Gap.SATURATED: "a threatened band is saturated",
    Gap.OTHER_SIZE: "no calibration image had this size",
}


def gaps_of(certificate: Certificate, images: list[Loaded]) -> np.ndarray:
    """The `Gap` of each image."""
    bands = certificate.threatened

    def gap_of(image: Loaded) -> Gap:
        if not certificate.tile_sizes.include(image.size):
            return Gap.OTHER_SIZE
        if image.nodata:  # in another band too: a dead band is a fault that the threat does not name
            return Gap.NODATA
        return (
            Gap.SATURATED
            if _is_saturated(certificate.threat, bands, image.values, image.encoding)
            else Gap.NONE
        )

    return np.array([gap_of(image) for image in images], dtype=np.int8)


def _is_saturated(threat: Threat, bands: list[int], values: np.ndarray, encoding: Encoding) -> bool:
    kind = threat.formula
    if values.dtype == np.uint8 and not kind.spoilt_by_clipping(np.array([0.0, 1.0])).any():
        return False
    reached = values[:, *threat.window(*values.shape[1:])]
    ends = in_own_units(np.stack([reached.min(axis=(1, 2)), reached.max(axis=(1, 2))], axis=1))
    spoilt = encoding.saturated(ends) & kind.spoilt_by_clipping(ends)
    return bool(spoilt[bands].any())


def with_gaps(sets: PredictionSets, gaps: np.ndarray) -> PredictionSets:
    """Certified `sets` in which the rows with a gap are only estimates."""
    if sets.guarantee.kind != "certified" or not gaps.any():
        return sets
    unproved = {int(row): _REASONS[gaps[row]] for row in np.flatnonzero(gaps)}
    guarantee = partly_certified(sets.guarantee, np.bincount(gaps, minlength=len(Gap)))
    return replace(sets, guarantee=guarantee, unproved=unproved)


def partly_certified(guarantee: Guarantee, counts: np.ndarray) -> Guarantee:
    """What holds for sets of which `counts` have each `Gap`."""
    unproved = counts.sum() - counts[Gap.NONE]
    if guarantee.kind != "certified" or not unproved:
        return guarantee
    reasons = ", or ".join(sorted(reason for gap, reason in _REASONS.items() if counts[gap]))
    miss_rate = f"{100 - 100 * guarantee.level:.6g}%"
    explanation = f"{unproved} of the {counts.sum()} sets are not certified, as {reasons}."
    if counts[Gap.NONE]:
        explanation += (
            f" The others are: at most {miss_rate} of {guarantee.scope} get a set that is marked certified "
            f"and lacks the true class. {guarantee.assumes}"
        )
    return guarantee.as_estimate(explanation)
