"""Whether a measured coverage is below, on or above its target, allowing for chance in both sets of images."""

from enum import StrEnum

import numpy as np

from coverset.core.calibrated import CellCounts
from coverset.core.threshold import rank

# A verdict other than "on target" is wrong by chance this often, on each side.
RISK = 0.01


class CoverageVerdict(StrEnum):
    BELOW = "below target"
    ON = "on target"
    ABOVE = "above target"
    IN_SAMPLE = "no test: these are the calibration's own images"


def judge_coverage(hits: float, images: int, level: float, cells: CellCounts | None) -> CoverageVerdict:
    """`cells` are the thresholds that the images met. Without them, the coverage is taken to be fixed."""
    mean, correlation = (level, 0.0) if cells is None else _law_of_coverage(cells, level)
    chances = _chances_of_hits(images, mean, correlation)
    if chances[: round(hits) + 1].sum() < RISK and hits < level * images:
        return CoverageVerdict.BELOW
    return CoverageVerdict.ABOVE if chances[round(hits) :].sum() < RISK else CoverageVerdict.ON


def _chances_of_hits(images: int, mean: float, correlation: float) -> np.ndarray:
    """The Beta-binomial law of 0 to `images` hits. Importing it from scipy.stats would double `evaluate`'s time.

    Each chance follows from the one before by a ratio. Without correlation, it is the binomial law.
    """
    pull = correlation / (1 - correlation)
    hits = np.arange(images)
    misses = images - 1 - hits
    ratios = (misses + 1) / (hits + 1) * (mean + pull * hits) / (1 - mean + pull * misses)
    logs = np.concatenate([[0], np.cumsum(np.log(ratios))])
    chances = np.exp(logs - logs.max())
    return chances / chances.sum()


def _law_of_coverage(cells: CellCounts, level: float) -> tuple[float, float]:
    """The chance of a hit, and the correlation of two images' hits.

    A threshold at rank k of n covers a Beta(k, n + 1 - k) share, and each cell's is drawn by itself. One
    Beta-binomial law with this mean and correlation is exact for one cell, and matches the sum of several.
    """
    sizes = np.floor(cells.calibration).astype(np.int64)
    alpha = round(1 - level, 12)
    means = np.array([rank(n, alpha) / (n + 1) for n in sizes.tolist()])
    variances = means * (1 - means) / (sizes + 2)
    new = cells.new.astype(np.float64)
    mean = float(new @ means / new.sum())
    if mean == 1:  # every class is always kept, which is above any target
        return level, 0.0
    pairs = new.sum() * (new.sum() - 1)
    return mean, float((new * (new - 1)) @ variances / (max(pairs, 1) * mean * (1 - mean)))
