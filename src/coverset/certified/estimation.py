"""Estimate a sensor fault from band statistics of clean and of new images, and propose a threat."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverset.certified.threat import Noise, Threat
from coverset.core.errors import CoversetError

# The last axis of the statistics (images, bands, 4). All but the mean are variances.
MEAN, VARIANCE, NOISE, STRIPES = range(4)
FAULTS = ("noise", "offset", "gain", "stripes")
FEWEST_IMAGES = 8
_FALSE_ALARMS = 0.01
_RESAMPLES = 200
# A proposed radius lies this many standard errors above the estimate.
_MARGIN = 2
# Below this share of a band's own contrast, a fault is rounding.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class BandFault:
    """One fault of one band. `size` is a noise or stripe level, an offset, or a log-gain."""

    band: str | int
    fault: str
    label: str | None
    size: float
    standard_error: float
    found: bool


@dataclass(frozen=True)
class NoiseEstimate:
    """Every estimate, and what to do: calibrate with `noise`, certify against `threat`, both or neither.

    A threat has one kind, so it answers the fault that changes pixels most. `uncovered` names the others.
    """

    faults: list[BandFault]
    noise: Noise | None
    threat: Threat | None
    uncovered: list[str]


def _differences(clean: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Per band: the added noise variance, the change of mean, the log-gain and the added stripe variance."""
    before, after = (side.mean(axis=0) for side in (clean, new))
    stripes = after[:, STRIPES] - before[:, STRIPES]
    # Contrast within and between images, less noise and stripes, so that neither passes for a gain.
    contrast = [
        np.maximum((side[..., VARIANCE] - side[..., NOISE]).mean(axis=0) + side[..., MEAN].var(axis=0), 1e-30)
        for side in (clean, new)
    ]
    gain = np.maximum(contrast[1] - np.maximum(stripes, 0), 1e-30) / contrast[0]
    noise = np.median(new[..., NOISE], axis=0) - np.maximum(gain, 1) * np.median(clean[..., NOISE], axis=0)
    stripes = after[:, STRIPES] - np.maximum(gain, 1) * before[:, STRIPES]
    return np.stack([noise, after[:, MEAN] - before[:, MEAN], np.log(gain) / 2, stripes], axis=1)


def _compare(clean: np.ndarray, new: np.ndarray, paired: bool, rng: np.random.Generator) -> tuple[Any, Any]:
    """The differences (bands, faults) and their bootstrap standard errors."""
    resampled = []
    for _ in range(_RESAMPLES):
        rows = rng.integers(len(clean), size=len(clean))
        resampled.append(
            _differences(clean[rows], new[rows if paired else rng.integers(len(new), size=len(new))])
        )
    return _differences(clean, new), np.std(resampled, axis=0, ddof=1)


def _as_sizes(differences: np.ndarray) -> np.ndarray:
    sizes = differences.copy()
    sizes[..., [0, 3]] = np.sqrt(np.maximum(differences[..., [0, 3]], 0))
    return sizes


def estimate(
    parts: dict[Any, tuple[np.ndarray, np.ndarray]], names: tuple[str, ...] | None, width: int, paired: bool
) -> NoiseEstimate:
    """`parts` maps each class, or None for all images, to the statistics of its clean and its new images."""
    from scipy.stats import t as student

    fewest = min(len(side) for part in parts.values() for side in part)
    if fewest < FEWEST_IMAGES:
        raise CoversetError(
            f"Each side needs at least {FEWEST_IMAGES} images, and one has {fewest}. Add images."
        )
    rng = np.random.default_rng(0)
    differences, errors = map(
        np.array, zip(*(_compare(*part, paired, rng) for part in parts.values()), strict=True)
    )
    sizes = _as_sizes(differences)
    everything = np.concatenate([clean for clean, _ in parts.values()])
    level, contrast = everything[..., MEAN].mean(axis=0), np.sqrt(everything[..., VARIANCE].mean(axis=0))
    per_unit = np.ones_like(sizes[0])  # how much a fault of size 1 changes a pixel
    per_unit[:, 2] = np.hypot(level, contrast)

    critical = student.isf(_FALSE_ALARMS / (2 * (differences.size + differences[0].size)), fewest - 1)

    def stands_out(difference: np.ndarray, error: np.ndarray) -> np.ndarray:
        size = np.abs(_as_sizes(difference))
        return (np.abs(difference) > critical * error) & (size * per_unit > _NEGLIGIBLE * contrast[:, None])

    # A fault of all classes may be too faint to show in any one of them.
    found = stands_out(differences, errors)
    overall = found.any(axis=0) | stands_out(
        differences.mean(axis=0), np.linalg.norm(errors, axis=0) / len(parts)
    )
    # A gain moves the mean too. Only what it does not explain is an offset.
    rest = differences[..., 1] - np.expm1(differences[..., 2]) * level
    rest_error = np.hypot(errors[..., 1], errors[..., 2] * level)
    explained = overall[:, 2] & (np.abs(rest) <= critical * rest_error + _NEGLIGIBLE * contrast).all(axis=0)
    overall[:, 1] &= ~explained
    found &= overall
    found |= overall & ~found.any(axis=0)

    bands: list[Any] = list(names or range(len(level)))
    highest = _as_sizes(np.abs(differences) + _MARGIN * errors)
    size_errors = _as_sizes(np.abs(differences) + errors) - _as_sizes(np.abs(differences))
    faults = [
        BandFault(
            bands[b],
            FAULTS[f],
            label,
            float(sizes[c, b, f]),
            float(size_errors[c, b, f]),
            bool(found[c, b, f]),
        )
        for c, label in enumerate(parts)
        for b, f in np.ndindex(overall.shape)
    ]

    def amount(values: np.ndarray, fault: int) -> dict[str, Any]:
        chosen = np.flatnonzero(overall[:, fault])
        rows = [[float(f"{value:.3g}") for value in row[chosen, fault]] for row in values]
        by_class = dict(zip(parts, (row if len(row) > 1 else row[0] for row in rows), strict=True))
        key = "radius" if fault else "sigma"
        return {"bands": [bands[b] for b in chosen], key: by_class.get(None, by_class), "estimated": True}

    noise = Noise(**amount(sizes * found, 0)) if overall[:, 0].any() else None
    harm = np.linalg.norm(np.abs(sizes).max(axis=0) * per_unit * overall, axis=0)
    kinds = [fault for fault in np.argsort(-harm).tolist() if fault and overall[:, fault].any()]
    # The norm of `width` column offsets stays below this multiple of their level in 99 images of 100.
    highest[..., 3] *= math.sqrt(width) + 1.65
    threat = Threat(kind=FAULTS[kinds[0]], **amount(highest, kinds[0])) if kinds else None
    return NoiseEstimate(faults, noise, threat, [FAULTS[fault] for fault in kinds[1:]])
