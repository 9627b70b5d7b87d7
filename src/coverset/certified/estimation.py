"""Estimate a sensor fault from band statistics of clean and of new images, and propose a threat."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coverset.certified.threat import Noise, Threat
from coverset.core.errors import CoversetError

# The last axis of the statistics (images, bands, 4). All but the mean are variances.
MEAN, VARIANCE, NOISE, STRIPES = range(4)
# The last axis of the estimates (classes, bands, 4).
FAULTS = ("noise", "offset", "gain", "stripes")
_NOISE, _OFFSET, _GAIN, _STRIPES = range(4)

FEWEST_IMAGES = 8
_FALSE_ALARMS = 0.01
_RESAMPLES = 200
# A proposed radius lies this many standard errors above the estimate.
_MARGIN = 2
# Below this share of a band's own contrast, a fault is rounding.
_NEGLIGIBLE = 0.01
# The norm of w column offsets stays below sqrt(w) plus this, times their level, in 99 images of 100.
_STRIPE_NORM_MARGIN = 1.65

# The statistics of the clean and of the new images: of each class, or under None of all.
type Parts = dict[Any, tuple[np.ndarray, np.ndarray]]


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


class _Measured(NamedTuple):
    """The differences (classes, bands, faults) with their standard errors, and the clean bands' mean and spread."""

    differences: np.ndarray
    errors: np.ndarray
    brightness: np.ndarray
    contrast: np.ndarray

    @property
    def effect_on_pixels(self) -> np.ndarray:
        """How much a fault of size 1 changes a pixel (bands, faults)."""
        effect = np.ones(self.differences.shape[1:])
        effect[:, _GAIN] = np.hypot(self.brightness, self.contrast)
        return effect


def estimate(parts: Parts, names: tuple[str, ...] | None, width: int, paired: bool) -> NoiseEstimate:
    """`names` are the bands', and `width` is the images'."""
    fewest = min(len(side) for part in parts.values() for side in part)
    if fewest < FEWEST_IMAGES:
        raise CoversetError(
            f"Each side needs at least {FEWEST_IMAGES} images, and one has {fewest}. Add images."
        )
    measured = _measure(parts, paired)
    found = _found(measured, fewest)
    in_any_class = np.any(found, axis=0)
    bands: list[Any] = list(names or range(len(measured.brightness)))
    sizes = _as_sizes(measured.differences)

    def amounts(values: np.ndarray, fault: int) -> tuple[list[Any], Any]:
        """The faulty bands, and their radii or levels."""
        chosen = np.flatnonzero(in_any_class[:, fault])
        rows = [[float(f"{value:.3g}") for value in row[chosen, fault]] for row in values]
        by_class = {label: row if len(row) > 1 else row[0] for label, row in zip(parts, rows, strict=True)}
        return [bands[band] for band in chosen], by_class.get(None, by_class)

    noise = None
    if in_any_class[:, _NOISE].any():
        noisy_bands, sigma = amounts(sizes * found, _NOISE)
        noise = Noise(bands=noisy_bands, sigma=sigma, estimated=True)
    harm = np.linalg.norm(np.abs(sizes).max(axis=0) * measured.effect_on_pixels * in_any_class, axis=0)
    worst_first = [fault for fault in np.argsort(-harm).tolist() if fault != _NOISE and harm[fault] > 0]
    threat = None
    if worst_first:
        highest = _as_sizes(np.abs(measured.differences) + _MARGIN * measured.errors)
        highest[..., _STRIPES] *= math.sqrt(width) + _STRIPE_NORM_MARGIN
        faulty_bands, radius = amounts(highest, worst_first[0])
        threat = Threat(kind=FAULTS[worst_first[0]], bands=faulty_bands, radius=radius, estimated=True)
    uncovered = [FAULTS[fault] for fault in worst_first[1:]]
    return NoiseEstimate(_listed(measured, found, list(parts), bands), noise, threat, uncovered)


def _measure(parts: Parts, paired: bool) -> _Measured:
    rng = np.random.default_rng(0)
    all_clean = np.concatenate([clean for clean, _ in parts.values()])
    return _Measured(
        np.array([_differences(clean, new) for clean, new in parts.values()]),
        np.array([_bootstrap_errors(clean, new, paired, rng) for clean, new in parts.values()]),
        all_clean[..., MEAN].mean(axis=0),
        np.sqrt(all_clean[..., VARIANCE].mean(axis=0)),
    )


def _differences(clean: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Per band: the added noise variance, the change of mean, the log-gain and the added stripe variance."""
    before = clean.mean(axis=0)
    after = new.mean(axis=0)
    added_stripes = np.maximum(after[:, STRIPES] - before[:, STRIPES], 0)
    variance_gain = np.maximum(_scene_variance(new) - added_stripes, 1e-30) / _scene_variance(clean)
    amplified = np.maximum(variance_gain, 1)
    noise = np.median(new[..., NOISE], axis=0) - amplified * np.median(clean[..., NOISE], axis=0)
    stripes = after[:, STRIPES] - amplified * before[:, STRIPES]
    return np.stack([noise, after[:, MEAN] - before[:, MEAN], np.log(variance_gain) / 2, stripes], axis=1)


def _scene_variance(statistics: np.ndarray) -> np.ndarray:
    """The variance within and between images, less the noise, which must not pass for a gain."""
    within = (statistics[..., VARIANCE] - statistics[..., NOISE]).mean(axis=0)
    return np.maximum(within + statistics[..., MEAN].var(axis=0), 1e-30)


def _bootstrap_errors(
    clean: np.ndarray, new: np.ndarray, paired: bool, rng: np.random.Generator
) -> np.ndarray:
    resampled = []
    for _ in range(_RESAMPLES):
        clean_rows = rng.integers(len(clean), size=len(clean))
        new_rows = clean_rows if paired else rng.integers(len(new), size=len(new))
        resampled.append(_differences(clean[clean_rows], new[new_rows]))
    return np.std(resampled, axis=0, ddof=1)


def _as_sizes(differences: np.ndarray) -> np.ndarray:
    """With standard deviations in place of variances."""
    sizes = differences.copy()
    sizes[..., [_NOISE, _STRIPES]] = np.sqrt(np.maximum(differences[..., [_NOISE, _STRIPES]], 0))
    return sizes


def _found(measured: _Measured, fewest_images: int) -> np.ndarray:
    """Which faults (classes, bands, faults) stand out from the variation between images."""
    from scipy.stats import t as student

    differences, errors, brightness, contrast = measured
    tests = differences.size + differences[0].size
    critical = student.isf(_FALSE_ALARMS / (2 * tests), fewest_images - 1)

    def stands_out(difference: np.ndarray, error: np.ndarray) -> np.ndarray:
        change = np.abs(_as_sizes(difference)) * measured.effect_on_pixels
        return (np.abs(difference) > critical * error) & (change > _NEGLIGIBLE * contrast[:, None])

    by_class = stands_out(differences, errors)
    # A fault of all classes may be too faint to show in any one of them.
    pooled = stands_out(differences.mean(axis=0), np.linalg.norm(errors, axis=0) / len(errors))
    overall = by_class.any(axis=0) | pooled
    # A gain moves the mean too. Only what it does not explain is an offset.
    rest = differences[..., _OFFSET] - np.expm1(differences[..., _GAIN]) * brightness
    rest_error = np.hypot(errors[..., _OFFSET], errors[..., _GAIN] * brightness)
    nothing_left = (np.abs(rest) <= critical * rest_error + _NEGLIGIBLE * contrast).all(axis=0)
    overall[:, _OFFSET] &= ~(overall[:, _GAIN] & nothing_left)
    return overall & (by_class | ~by_class.any(axis=0))


def _listed(measured: _Measured, found: np.ndarray, labels: list[Any], bands: list[Any]) -> list[BandFault]:
    sizes = _as_sizes(measured.differences)
    magnitudes = np.abs(measured.differences)
    errors = _as_sizes(magnitudes + measured.errors) - _as_sizes(magnitudes)
    faults = []
    for place in np.ndindex(found.shape):
        label, band, fault = place
        size = float(sizes[place])
        faults.append(
            BandFault(
                bands[band], FAULTS[fault], labels[label], size, float(errors[place]), bool(found[place])
            )
        )
    return faults
