"""Coverage and set size over radius and sigma."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverset.certified.rules import Rule, replay
from coverset.certified.survey import check_threat, survey
from coverset.certified.threat import Threat
from coverset.certified.tuning import true_scores
from coverset.certified.voting import smoother_for
from coverset.core.errors import CoversetError, CoversetWarning, check_count, check_positive
from coverset.core.partition import divide
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.threshold import check_alpha
from coverset.data.sources import open_source
from coverset.models.network import Network

_TESTED_SHARE = 0.25
_SAMPLED_PASSES, _FEWEST_SAMPLED, _FACTORS = 1000, 16, (0, 0.5, 1, 1.5, 2)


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
    images: Any,
    threat: Threat,
    *,
    sigmas: Sequence[float] | None = None,
    radii: Sequence[float] | None = None,
    labels: Any = None,
    alpha: float = 0.1,
    by: Any = "class",
    draws: int | None = None,
    splits: int = 20,
    image_bands: Any = None,
    seed: int | None = None,
) -> list[SweepPoint]:
    """Certify on three quarters of the images and test on the rest, for each radius and sigma.

    radii: values for the threat's largest radius; the others keep their proportion. By default it is
        halved, kept and doubled. The same holds for `sigmas`.

    The passes of one sigma serve every radius and split. If you choose sigma from the result, certify on
    other images: a choice made on the calibration images voids the certificate.
    """
    alpha, rule = check_alpha(alpha), Rule.named("votes", draws=draws)
    check_threat(threat)
    check_count("splits", splits)
    check_positive("The threat's radius", threat.largest)
    usual = [threat.largest * factor for factor in (0.5, 1, 2)]
    sigmas = usual if sigmas is None else list(sigmas)
    threats = [threat.scaled(radius / threat.largest) for radius in (usual if radii is None else radii)]
    data = survey(model, open_source(images, labels), threat, sigmas, by, None, image_bands, seed)
    classes, truth = data.outputs.classes, data.labels
    if (tested := round(_TESTED_SHARE * len(truth))) == 0:
        raise CoversetError(f"{len(truth)} images are too few to split. Add images.")
    partition, cells = divide(classes, truth, data.by_class, data.outputs.groups)
    orders = [data.seeds.rng("split", split).permutation(len(truth)) for split in range(splits)]
    points = []
    for sigma in sigmas:
        # An image is never on both sides of a split, so both sides can use the same copies.
        scores = data.smoother(sigma).scores(data.indices, max(rule.draws, rule.passes), f"Sigma {sigma:g}")
        own = true_scores(scores, truth)[:, : rule.draws]
        for each in threats:
            rho, results = each.rho(each.noise(sigma), data.threatened, classes), []
            for order in orders:
                test, fit = order[:tested], order[tested:]
                fitted = rule.fit(own[fit], truth[fit], partition, cells[fit], rho, alpha)
                mask, top, passes = fitted.decide(replay(scores[test]), cells[test] // partition.shape[1])
                fill_empty(mask, top)
                results.append(
                    (mask[np.arange(tested), truth[test]].mean(), mask.sum() / tested, passes.mean())
                )
            points.append(
                SweepPoint(each.largest, sigma, float(rho.max()), *np.mean(results, axis=0).tolist())
            )
    return points


def size_by_radius(
    sets: PredictionSets, model: Network, images: Any, *, image_bands: Any = None, seed: int | None = 0
) -> list[SweepPoint]:
    """What certified `sets` of `images` would be at radii from 0 to twice their own, with the same noise.

    It is measured on a random sample of the images, in about 1,000 passes. Without labels, coverage is NaN.
    """
    if (cert := sets.certificate) is None or not len(sets):
        raise CoversetError("size_by_radius needs certified sets, and at least one.")
    source, plain = open_source(images), cert.plain
    smoother, place_of = smoother_for(cert, model, source, image_bands, seed), source.places(sets.ids)
    count = max(_FEWEST_SAMPLED, _SAMPLED_PASSES // cert.rule.passes)
    rows = np.random.default_rng(seed).permutation(len(sets))[:count]
    scores = smoother.scores(place_of[rows], cert.rule.passes, "Sampling")
    with warnings.catch_warnings(action="ignore", category=CoversetWarning):  # prediction gave it already
        found = plain.partition.rows_for(None, sets.groups, len(sets))
    table_rows, points = np.zeros_like(rows) if found is None else found[rows], []
    for factor in _FACTORS:
        rho = factor * cert.rho
        rule = cert.rule.fit(cert.scores, plain.labels, plain.partition, plain.cells, rho, cert.alpha)
        mask, top, passes = rule.decide(replay(scores), table_rows)
        mask = cert.as_sets(mask, top).mask
        coverage = np.nan if sets.labels is None else mask[np.arange(len(rows)), sets.labels[rows]].mean()
        means = (np.max(cert.sigma), rho.max(), coverage, mask.sum() / len(rows), passes.mean())
        points.append(SweepPoint(factor * cert.threat.largest, *map(float, means)))
    return points
