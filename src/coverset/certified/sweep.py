"""Coverage and set size over radius and sigma."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.certificate import Certificate
from coverset.certified.clean_pass import CleanPass, checked_threat, run_clean_pass
from coverset.certified.prediction import smoother_for
from coverset.certified.rules import Rule, replay
from coverset.certified.smoothing import Draws
from coverset.certified.threat import Threat
from coverset.core.errors import CoversetError, check_count, check_positive
from coverset.core.given import BandNames, By, Images
from coverset.core.partition import divide
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.threshold import check_alpha
from coverset.data.sources import open_source
from coverset.execution.engines import engine_or_default
from coverset.models.network import Network

_TESTED_SHARE = 0.25
_SAMPLED_PASSES = 1000
_FEWEST_SAMPLED = 16
_RADIUS_FACTORS = (0, 0.5, 1, 1.5, 2)


@dataclass(frozen=True)
class SweepPoint:
    """Means over the splits, on clean images. `rho` is the largest radius in standard deviations."""

    radius: float
    sigma: float
    rho: float
    coverage: float
    mean_size: float
    passes: float


def sweep(
    model: Network,
    images: Images,
    threat: Threat,
    *,
    sigmas: Sequence[float] | None = None,
    radii: Sequence[float] | None = None,
    labels: ArrayLike | None = None,
    alpha: float = 0.1,
    by: By | None = "class",
    draws: int | None = None,
    splits: int = 20,
    image_bands: BandNames | None = None,
    seed: int | None = None,
) -> list[SweepPoint]:
    """Certify on three quarters of the images and test on the rest, for each radius and sigma.

    The passes of one sigma serve every radius and split. If you choose sigma from the result, certify on
    other images: a choice made on the calibration images voids the certificate.

    Args:
        model, images, threat, labels, alpha, by, draws, image_bands, seed: as for `certify`.
        radii: values for the threat's largest radius; the others keep their proportion. By default it is
            halved, kept and doubled.
        sigmas: the noise levels. By default, those same three values.
        splits: how many random splits each point is the mean of.

    Returns:
        A point for each sigma and radius.

    Raises:
        CoversetError: as `certify` does.
    """
    alpha = check_alpha(alpha)
    rule = Rule.named("votes", draws=draws)
    check_count("splits", splits)
    source = open_source(images, labels, image_bands=image_bands)
    threat = checked_threat(threat, model, source)
    check_positive("The threat's radius", threat.largest)
    usual = [threat.largest * factor for factor in (0.5, 1, 2)]
    sigmas = usual if sigmas is None else list(sigmas)
    threats = [threat.scaled(radius / threat.largest) for radius in (usual if radii is None else radii)]
    engine = engine_or_default(None)
    clean = run_clean_pass(model, source, threat, sigmas, by=by, groups=None, seed=seed, engine=engine)
    everyone = np.arange(len(clean.outputs))
    if round(_TESTED_SHARE * len(everyone)) == 0:
        raise CoversetError(f"{len(everyone)} images are too few to split. Add images.")
    orders = [clean.seeds.rng("split", split).permutation(everyone) for split in range(splits)]
    points = []
    for sigma in sigmas:
        rhos = [clean.rho(each, sigma) for each in threats]
        rules = [rule.for_radius(rho, alpha) for rho in rhos]
        # An image is never on both sides of a split, so both sides can use the same copies.
        copies = max(rule.passes, *(each.draws for each in rules))
        drawn = clean.draws(everyone, sigma, copies, rule.passes, f"Sigma {sigma:g}", engine)
        for each, rho, own_rule in zip(threats, rhos, rules, strict=True):
            results = [_split_result(clean, drawn, own_rule, rho, alpha, order) for order in orders]
            points.append(
                SweepPoint(each.largest, sigma, float(rho.max()), *np.mean(results, axis=0).tolist())
            )
    return points


def _split_result(
    clean: CleanPass, drawn: Draws, rule: Rule, rho: np.ndarray, alpha: float, order: np.ndarray
) -> tuple[float, float, float]:
    truth = clean.labels
    test, fit = np.split(order, [round(_TESTED_SHARE * len(order))])
    partition, cells = divide(clean.outputs.classes, truth, clean.by_class, clean.outputs.groups)
    fitted = rule.fit(drawn.of_label[fit], truth[fit], partition, cells[fit], rho, alpha)
    return _measure(fitted, drawn.of_all[test], cells[test] // partition.shape[1], truth[test], False)


def _measure(
    rule: Rule, scores: np.ndarray, table_rows: np.ndarray, truth: np.ndarray | None, allow_empty: bool
) -> tuple[float, float, float]:
    """The coverage, the mean size and the mean passes of the sets that stored scores give."""
    mask, top, passes = rule.decide(replay(scores), table_rows)
    if not allow_empty:
        fill_empty(mask, top)
    coverage = np.nan if truth is None else mask[np.arange(len(mask)), truth].mean()
    return float(coverage), float(mask.sum() / len(mask)), float(passes.mean())


def size_by_radius(
    sets: PredictionSets,
    model: Network,
    images: Images,
    *,
    image_bands: BandNames | None = None,
    seed: int | None = 0,
) -> list[SweepPoint]:
    """What certified sets would be at radii from 0 to twice their own, with the same noise and draws.

    It is measured on a random sample of the images, in about 1,000 passes.

    Args:
        sets: what a certificate predicted.
        model, images, image_bands: what it predicted them with.
        seed: fixes the sample and the noise.

    Returns:
        A point for each radius. Without labels, the coverage is NaN.

    Raises:
        CoversetError: the sets are not a certificate's, or not of these images.
    """
    certificate = sets.calibration
    if not isinstance(certificate, Certificate) or not len(sets):
        raise CoversetError("size_by_radius needs certified sets, and at least one.")
    source = open_source(images, image_bands=image_bands)
    passes = certificate.rule.passes
    rows = np.random.default_rng(seed).permutation(len(sets))[
        : max(_FEWEST_SAMPLED, _SAMPLED_PASSES // passes)
    ]
    smoother = smoother_for(certificate, model, source, seed)
    any_class = np.zeros(len(rows), dtype=np.int64)
    scores = smoother.draws(source.places(sets.ids)[rows], any_class, passes, passes, "Sampling").of_all
    table_rows = certificate.plain.partition.rows_of(sets.groups, len(sets))[rows]
    truth = None if sets.labels is None else sets.labels[rows]
    points = []
    for factor in _RADIUS_FACTORS:
        rho = factor * certificate.rho
        measured = _measure(
            certificate.rule_for(rho), scores, table_rows, truth, certificate.plain.allow_empty
        )
        radius = factor * certificate.threat.largest
        points.append(SweepPoint(radius, float(np.max(certificate.sigma)), float(rho.max()), *measured))
    return points
