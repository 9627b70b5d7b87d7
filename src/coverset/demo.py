"""The demo: crop types on the Indian Pines scene, before and after one band goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import coverset as cs
from coverset.report.maps import outcome_maps
from coverset.report.style import save_figure

ALPHA = 0.1
CREDIT = (
    "Indian Pines AVIRIS scene and ground truth by Baumgardner, Biehl and Landgrebe (2015), "
    "doi:10.4231/R7RX991C, CC BY 3.0."
)
LEGEND = (
    "exact: proved for images like the calibration images, and so not under the fault.",
    "estimated: adapted to the faulty images without labels, with no proof.",
    "certified: proved for each class, under any offset of that band up to this size.",
)
# Wavelengths in nanometres of Sentinel-2-like bands, each the mean of the scene's narrow bands within it.
_BANDS = {
    "blue": (450, 520), "green": (540, 580), "red": (650, 680), "edge": (700, 750),
    "nir": (780, 900), "nir2": (1000, 1100), "swir1": (1550, 1700), "swir2": (2100, 2300),
}  # fmt: skip
_FAULTY_BAND, _OFFSET = "red", 0.08
_PATCH, _FEWEST_PIXELS = 3, 400


@dataclass(frozen=True)
class Row:
    sets: str
    guarantee: str
    clean_coverage: float
    clean_size: float
    faulty_coverage: float
    faulty_size: float


@dataclass(frozen=True)
class Result:
    fault: str
    rows: list[Row]


def _patches() -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]:
    """A patch around each pixel of the common classes, with its label and its place, and the scene's shape."""
    from tensorly.datasets import load_indian_pines

    data = load_indian_pines()
    truth, wavelengths = np.asarray(data.ticks[0]), np.asarray(data.ticks[1])
    bands = [
        data.tensor[..., (wavelengths >= low) & (wavelengths <= high)].mean(axis=2)
        for low, high in _BANDS.values()
    ]
    scene = np.pad(np.stack(bands) / 10_000, ((0, 0), *[(_PATCH // 2, _PATCH // 2)] * 2), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(
        scene.astype(np.float32), (_PATCH, _PATCH), axis=(1, 2)
    )
    used = (truth > 0) & (np.bincount(truth.ravel())[truth] >= _FEWEST_PIXELS)
    return windows[:, used].transpose(1, 0, 2, 3), truth[used].astype(str), np.argwhere(used), truth.shape


def run(figure: Path, *, seed: int = 0, announce: Callable[[str], None] = print) -> Result:
    patches, labels, places, shape = _patches()
    # A random split of pixels makes calibration and test pixels exchangeable, though patches overlap.
    train, calibration, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [1500, 4000])
    names = list(_BANDS)
    faulty = patches[test].copy()
    faulty[:, names.index(_FAULTY_BAND)] += _OFFSET
    threat = cs.Threat(kind="offset", bands=[_FAULTY_BAND], radius=_OFFSET)

    announce(f"Training a small classifier, one with noise on the {_FAULTY_BAND} band, and a VAE...")
    model, hardened = (
        cs.train(
            patches[train],
            labels=labels[train],
            architecture="small",
            noise=noise,
            epochs=15,
            image_bands=names,
            seed=seed,
        )
        for noise in (None, threat.noise(_OFFSET))
    )
    vae = cs.train_vae(patches[train], epochs=10, image_bands=names, seed=seed)

    announce("Calibrating, certifying and predicting...")
    plain = cs.calibrate(
        cs.infer(model, patches[calibration], labels=labels[calibration], vae=vae), alpha=ALPHA
    )
    certificate = cs.certify(
        hardened,
        patches[calibration],
        threat,
        labels=labels[calibration],
        alpha=ALPHA,
        sigma=_OFFSET,
        seed=seed,
    )
    found: dict[str, list[cs.PredictionSets]] = {}
    for images in (patches[test], faulty):
        outputs = cs.infer(model, images, vae=vae)
        for name, sets in {
            "plain": plain.predict(outputs),
            "WQLCP": plain.adapt(outputs, method="wqlcp").predict(outputs),
            "plain, noise-trained model": certificate.plain.predict(cs.infer(hardened, images)),
            "certified, noise-trained model": certificate.predict(hardened, images, seed=seed),
        }.items():
            found.setdefault(name, []).append(sets)

    rows, outcomes = [], {}
    for name, (before, after) in found.items():
        clean, spoiled = cs.evaluate(before, labels[test]), cs.evaluate(after, labels[test])
        rows.append(
            Row(
                name,
                after.guarantee.kind,
                clean.coverage,
                clean.mean_size,
                spoiled.coverage,
                spoiled.mean_size,
            )
        )
        outcomes[name] = (
            np.array([label in kept for label, kept in zip(labels[test], after, strict=True)]),
            after.sizes,
        )
    fault = f"the {_FAULTY_BAND} band reads {_OFFSET * 10_000:.0f} counts too high"
    save_figure(
        outcome_maps(f"Crop types at Indian Pines when {fault}", places[test], shape, outcomes, 1 - ALPHA),
        figure,
    )
    return Result(fault, rows)
