"""`stress`: put a certificate's faults into labelled images, and compare plain with certified sets."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.attack import Attacker
from coverset.certified.certificate import Certificate
from coverset.certified.prediction import Voter
from coverset.core.errors import CoversetError, check_count, warn
from coverset.core.exclusions import calibration_rows
from coverset.core.given import BandNames, Images
from coverset.core.metrics import Evaluation, evaluate
from coverset.core.outputs import Outputs
from coverset.core.sets import PredictionSets
from coverset.data.sources import open_source
from coverset.execution.engines import Chunk
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.spool import Columns, joined
from coverset.models.network import Network

CONDITIONS = ("clean", "random", "attack")
# Gradients hold every layer's output, so a chunk is this many times smaller than for voting.
_GRADIENT_COST = 4


@dataclass(frozen=True)
class Stress:
    """The result of `stress`. Each dict has the conditions "clean", "random" and "attack".

    Attributes:
        plain, certified: the `Evaluation` of plain sets and of the certificate's.
        certified_share: the share of the certificate's rows that are marked certified.
        attacked: the certificate's sets under attack.
    """

    plain: dict[str, Evaluation]
    certified: dict[str, Evaluation]
    certified_share: dict[str, float]
    skipped: dict[str, str]
    certificate: Certificate = field(repr=False)
    attacked: PredictionSets = field(repr=False)


class _Outcome(NamedTuple):
    """Under one condition: the model's outputs, and the certificate's votes."""

    logits: np.ndarray
    voted: Columns


def stress(
    cert: Certificate,
    model: Network,
    images: Images,
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    steps: int = 10,
    copies: int = 4,
    image_bands: BandNames | None = None,
    seed: int | None = None,
) -> Stress:
    """Check a certificate on labelled images that it was not calibrated on.

    Each image gets a fault as large as its class's radius, clipped and rounded as its file would be: once at
    random, and once by gradient descent. An attack can only show a failure; surviving one proves nothing.

    Args:
        cert: the certificate.
        model, images, groups, image_bands, seed: as for `Certificate.predict`.
        labels: as for `infer`.
        steps: the steps of gradient descent.
        copies: certified sets are attacked through the model's mean over this many noisy copies.

    Returns:
        The coverage of plain and of certified sets under each condition.

    Raises:
        CoversetError: the images have no labels, or the model gives no gradients.
    """
    if not isinstance(cert, Certificate):
        raise CoversetError("stress needs a certificate, which names the threat. Make one with certify.")
    check_count("steps", steps)
    check_count("copies", copies)
    source = open_source(images, labels, image_bands=image_bands)
    truth = source.labels(cert.classes)
    voter = Voter(cert, model, source, groups, seed)
    chunks = chunked(len(source), voter.smoother.chunk_size(_GRADIENT_COST * copies))
    results = map_chunks(lambda chunk: _attack(voter, chunk, truth, steps, copies), chunks, "Attacking")
    parts = [part for part in results if part]
    if not parts:
        raise CoversetError("There is no image to stress that can be read.")
    voter.reader.finish(np.concatenate([part["clean"].voted["nodata"] for part in parts]))

    sets = {each: voter.sets_of(joined(part[each].voted for part in parts)) for each in CONDITIONS}
    if (own := calibration_rows(sets["clean"])).any():
        warn(f"{own.sum()} of these images are the certificate's own, so the figures are too good.")
    plain = {}
    for condition, voted in sets.items():
        logits = np.concatenate([part[condition].logits for part in parts])
        outputs = Outputs(logits, kind=cert.plain.kind, labels=voted.labels, groups=voted.groups)
        plain[condition] = evaluate(replace(cert.plain.predict(outputs), outputs=None))
    return Stress(
        plain=plain,
        certified={each: evaluate(replace(sets[each], digests=None)) for each in CONDITIONS},
        certified_share={each: float(np.mean(sets[each].guarantees == "certified")) for each in CONDITIONS},
        skipped=voter.reader.skipped,
        certificate=cert,
        attacked=replace(sets["attack"], digests=None),
    )


def _attack(voter: Voter, chunk: Chunk, truth: np.ndarray, steps: int, copies: int) -> dict[str, _Outcome]:
    smoother = voter.smoother
    clean = smoother.read(chunk)
    if not clean:
        return {}
    labels = truth[[image.index for image in clean]]
    threat = voter.certificate.threat
    generator = smoother.generator("Attacking", clean)
    attacker = Attacker(smoother, clean, voter.certificate.radii[labels], bool(threat.per_band), generator)
    random = attacker.random()
    # Plain sets are attacked through the model, and certified sets through its mean over noisy copies.
    for_plain = (clean, random, attacker.worst(labels, steps, 0))
    for_certified = (clean, random, attacker.worst(labels, steps, copies))
    outcomes = {}
    for condition, plain_images, certified_images in zip(CONDITIONS, for_plain, for_certified, strict=True):
        logits = smoother.model.run_changed([image.pixels for image in plain_images], lambda stack, _: stack)
        outcomes[condition] = _Outcome(logits.cpu().numpy(), voter.vote(certified_images))
    return outcomes
