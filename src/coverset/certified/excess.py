"""Test whether new images have changed more than a certificate's threat allows.

Each image's band statistics are moved as far towards the calibration's as an allowed fault could have moved
them. Too many that still lie beyond a quantile of the calibration's are an alarm. The differences between
neighbouring bands are tested too: scenes vary far more in brightness than in colour.
"""

from typing import NamedTuple

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.certified.threats.additive import L2
from coverset.core.shift_result import FALSE_ALARM_RATE, NOT_TESTED, Shift, Verdict
from coverset.execution.inference import statistics_rows
from coverset.shift.signals import band_signal_names

# The shares of the calibration images beyond each quantile. 0 stands for the most extreme image.
_TAILS = (0.5, 0.1, 0.0)
_FEWEST_OF_A_CLASS = 5
_FEW_IMAGES = 8
_MOST_TESTED = 20_000
# Rounding may move a statistic by this share of its band's contrast.
_ROUNDING = 0.02


class _Evidence(NamedTuple):
    """For each statistic, its p-value, already multiplied by the number of tests; and the least possible."""

    p_values: np.ndarray
    least_possible: float


def excess_shift(
    certificate: Certificate,
    statistics: np.ndarray,
    sizes: np.ndarray,
    mask: np.ndarray,
    testable: np.ndarray,
) -> Shift:
    """From the new images' band `statistics` (n, bands, 3), `sizes` (n, 2) and sets.

    Clipping changes the statistics too, so an image that is not `testable` counts for no alarm.
    """
    known = certificate.band_statistics
    if known is None or not len(statistics):
        return NOT_TESTED
    complete = ~np.isnan(known).any(axis=(1, 2))
    if not complete.any() or not testable.any():
        return NOT_TESTED
    rows = np.random.default_rng(0).permutation(len(statistics))[:_MOST_TESTED]
    known = known[complete]
    low, high = _clean_range(certificate, statistics[rows], sizes[rows], known)
    # A statistic that is too low is one whose negative is too high.
    new = np.where(testable[rows, None], np.hstack([low, -high]), -np.inf)
    old = np.hstack([_with_colours(known), -_with_colours(known)])

    evidence = _evidence([old], new, np.ones((len(new), 1), dtype=bool), 0.0)
    few = len(new) <= _FEW_IMAGES or evidence.least_possible > FALSE_ALARM_RATE
    if few:
        evidence = _evidence_of_the_farthest(old, new)
    if evidence.least_possible > FALSE_ALARM_RATE:
        return Shift(Verdict.TOO_FEW_IMAGES, images=len(new))
    verdict = Verdict.BEYOND_THREAT if evidence.p_values.min() <= FALSE_ALARM_RATE else Verdict.NO_SHIFT
    if verdict is Verdict.BEYOND_THREAT and certificate.plain.partition.by_class and not few:
        labels = certificate.plain.labels[complete]
        if not _beyond_any_class_mix(old, labels, new, mask[rows], certificate.alpha):
            verdict = Verdict.CLASS_MIX
    return Shift(
        verdict,
        p_value=float(evidence.p_values.min()),
        moved=_moved(certificate, known, statistics[rows], evidence.p_values),
        tested=("band statistics",),
        images=len(new),
    )


def _clean_range(
    certificate: Certificate, statistics: np.ndarray, sizes: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most (n, statistics) that each statistic can have been before the fault."""
    threat = certificate.threat
    bands = certificate.threatened
    radii = certificate.radii.max(axis=0)[:, None]
    rows = statistics_rows(sizes[:, :1, None])
    columns = sizes[:, 1:, None]
    low = statistics.copy()
    high = statistics.copy()
    if threat.region is None or isinstance(threat.formula, L2):
        low[:, bands], high[:, bands] = threat.formula.clean_range(statistics[:, bands], radii, rows, columns)
    else:  # the other kinds' bounds are for a fault on the whole band
        low[:, bands], high[:, bands] = -np.inf, np.inf
    grey = (statistics == statistics[:, :1]).all(axis=(1, 2))  # a fault on one band is then on all
    low[grey] = low[grey].min(axis=1, keepdims=True)
    high[grey] = high[grey].max(axis=1, keepdims=True)
    slack = _ROUNDING * np.median(known[:, :, 1:2], axis=0) + 1e-6 * np.abs(known).max(axis=0)
    least = _with_colours(low - slack, high + slack)
    most = _with_colours(high + slack, low - slack)
    colours = slice(statistics[0].size, None)
    least[grey, colours] = 0  # whatever its fault, a grey image stays grey
    most[grey, colours] = 0
    return least, most


def _with_colours(statistics: np.ndarray, opposite: np.ndarray | None = None) -> np.ndarray:
    """The statistics in a row, and then each band's mean less the next one's. A bound takes the `opposite` bound's."""
    opposite = statistics if opposite is None else opposite
    return np.hstack([statistics.reshape(len(statistics), -1), statistics[:, :-1, 0] - opposite[:, 1:, 0]])


def _beyond_any_class_mix(
    old: np.ndarray, labels: np.ndarray, new: np.ndarray, mask: np.ndarray, alpha: float
) -> bool:
    """A certificate by class holds for any class mix. So each image is compared with the classes of its set."""
    classes = np.flatnonzero(np.bincount(labels) >= _FEWEST_OF_A_CLASS)
    if not classes.size:
        return False
    references = [old[labels == each] for each in classes]
    in_set = _evidence(references, new, mask[:, classes], alpha)
    # Against every class there is no miss to allow for, so a minority of faulty images shows.
    in_any = _evidence(references, new, np.ones((len(new), len(classes)), dtype=bool), 0.0)
    return bool(2 * min(in_set.p_values.min(), in_any.p_values.min()) <= FALSE_ALARM_RATE)


def _evidence_of_the_farthest(old: np.ndarray, new: np.ndarray) -> _Evidence:
    """A few images cannot pay for a test of each statistic. So each is judged by its farthest one alone."""
    from scipy.stats import betabinom

    median, high = np.quantile(old, [0.5, 0.9], axis=0)
    spread = np.where(high > median, high - median, np.inf)
    limit = ((old - median) / spread).max()
    with np.errstate(invalid="ignore"):
        beyond = (new - median) / spread > limit
    law = betabinom(len(new), 1, len(old))
    p_value = law.sf(beyond.any(axis=1).sum() - 1)
    return _Evidence(np.where(beyond.any(axis=0), p_value, 1.0), float(law.pmf(len(new))))


def _evidence(
    references: list[np.ndarray], new: np.ndarray, candidates: np.ndarray, miss_rate: float
) -> _Evidence:
    """Count the `new` images that lie above a quantile of each of their `candidates` (n, references).

    Without a shift, an image does so if its candidates miss, or as often as a fresh image passes that order
    statistic. The count is then Beta-binomial, at worst for the smallest reference.
    """
    from scipy.stats import betabinom

    fewest = min(map(len, references))
    descending = [-np.sort(-reference, axis=0) for reference in references]
    p_values = []
    least_possible = 1.0
    for tail in _TAILS:
        beyond = np.repeat(candidates.any(axis=1, keepdims=True), new.shape[1], axis=1)
        for column, ordered in enumerate(descending):
            quantile = ordered[max(1, int(tail * (len(ordered) + 1))) - 1]
            beyond[candidates[:, column]] &= new[candidates[:, column]] > quantile
        rate = min(max(tail, 1 / (fewest + 1)) + miss_rate, 0.999)
        law = betabinom(len(new), rate * (fewest + 1), (1 - rate) * (fewest + 1))
        at_least = np.cumsum(law.pmf(np.arange(len(new), -1, -1)))[::-1]
        p_values.append(at_least[beyond.sum(axis=0)])
        least_possible = min(least_possible, at_least[-1])
    tests = len(_TAILS) * new.shape[1]
    return _Evidence(np.minimum(1, tests * np.min(p_values, axis=0)), tests * least_possible)


def _moved(
    certificate: Certificate, known: np.ndarray, statistics: np.ndarray, p_values: np.ndarray
) -> dict[str, float]:
    """The statistics that raised the alarm, with their change in spreads of the calibration's."""
    names = band_signal_names(certificate.model, certificate.band_count)
    names += [f"{name.replace('brightness', 'colour')} against the next" for name in names[:-3:3]]
    known = _with_colours(known)
    spread = known.std(axis=0)
    complete = statistics[~np.isnan(statistics).any(axis=(1, 2))]
    alarms = np.flatnonzero(p_values.reshape(2, -1).min(axis=0) <= FALSE_ALARM_RATE)
    if not (alarms.size and len(complete)):
        return {}
    change = (_with_colours(complete).mean(axis=0) - known.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return {names[place]: float(change[place]) for place in sorted(alarms, key=lambda i: -abs(change[i]))}
