"""The demo: crop types on the Indian Pines scene, before and after one band goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import coverset as cs
from coverset.core.errors import explaining_imports
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.storage.destinations import Kind, check_destination

ALPHA = 0.1
CREDIT = (
    "Indian Pines AVIRIS scene and ground truth by Baumgardner, Biehl and Landgrebe (2015), "
    "doi:10.4231/R7RX991C, CC BY 3.0."
)
LEGEND = (
    "estimated: a shift was found in the faulty images, so nothing is proved, with or without adapting.",
    "certified: proved for each class, under any offset of that band up to this size.",
)
# Wavelengths in nanometres of Sentinel-2-like bands, each the mean of the scene's narrow bands within it.
_BANDS = {
    "blue": (450, 520), "green": (540, 580), "red": (650, 680), "edge": (700, 750),
    "nir": (780, 900), "nir2": (1000, 1100), "swir1": (1550, 1700), "swir2": (2100, 2300),
}  # fmt: skip
_FAULTY_BAND = "red"
_OFFSET = 0.08
_SCALE = 10_000
_PATCH = 3
_FEWEST_PIXELS = 400
_TRAINING_PIXELS = 1500
_CALIBRATION_PIXELS = 2500


@dataclass(frozen=True)
class Row:
    """How one kind of set did on the clean and on the faulty test pixels."""

    sets: str
    guarantee: str
    clean_coverage: float
    clean_size: float
    faulty_coverage: float
    faulty_size: float


@dataclass(frozen=True)
class Result:
    """The result of `demo`."""

    fault: str
    rows: list[Row]


class _Pixels(NamedTuple):
    """A patch (bands, 3, 3) around each of some pixels, with its label and its row and column."""

    patches: np.ndarray
    labels: np.ndarray
    places: np.ndarray

    def rows(self, chosen: np.ndarray) -> _Pixels:
        return _Pixels(self.patches[chosen], self.labels[chosen], self.places[chosen])


def _load_scene() -> tuple[_Pixels, tuple[int, int]]:
    """The pixels of the common classes, and the scene's shape."""
    from tensorly.datasets import load_indian_pines

    data = load_indian_pines()
    truth = np.asarray(data.ticks[0])
    wavelengths = np.asarray(data.ticks[1])
    bands = [
        data.tensor[..., (wavelengths >= low) & (wavelengths <= high)].mean(axis=2)
        for low, high in _BANDS.values()
    ]
    margin = (_PATCH // 2, _PATCH // 2)
    scene = np.pad(np.stack(bands) / _SCALE, ((0, 0), margin, margin), mode="reflect").astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(scene, (_PATCH, _PATCH), axis=(1, 2))
    used = (truth > 0) & (np.bincount(truth.ravel())[truth] >= _FEWEST_PIXELS)
    return _Pixels(
        windows[:, used].transpose(1, 0, 2, 3), truth[used].astype(str), np.argwhere(used)
    ), truth.shape


def _fit_methods(
    training: _Pixels, calibration: _Pixels, seed: int, announce: Callable[[str], None]
) -> dict[str, Callable[[np.ndarray], PredictionSets]]:
    """Each way to make sets that the demo shows, by name."""
    names = list(_BANDS)
    threat = cs.Threat(kind="offset", bands=[_FAULTY_BAND], radius=_OFFSET)

    def train(noise: cs.Noise | None) -> cs.Model:
        patches, labels, _ = training
        return cs.train(
            patches, labels=labels, architecture="small", noise=noise, epochs=15, image_bands=names, seed=seed
        )

    announce(f"Training a small classifier, one with noise on the {_FAULTY_BAND} band, and a VAE...")
    model = train(None)
    hardened = train(threat.noise(_OFFSET))
    vae = cs.train_vae(training.patches, epochs=10, image_bands=names, seed=seed)

    announce("Calibrating, certifying and predicting...")
    patches, labels, _ = calibration
    plain = cs.calibrate(cs.infer(model, patches, labels=labels, vae=vae), alpha=ALPHA)
    certificate = cs.certify(hardened, patches, threat, labels=labels, alpha=ALPHA, sigma=_OFFSET, seed=seed)
    return {
        "plain": cs.Predictor(plain, model=model, vae=vae, adapt="none").predict,
        "WQLCP": cs.Predictor(plain, model=model, vae=vae, adapt="wqlcp").predict,
        "default": cs.Predictor(plain, model=model, vae=vae).predict,
        "plain, noise-trained model": cs.Predictor(certificate.plain, model=hardened, adapt="none").predict,
        "certified, noise-trained model": cs.Predictor(certificate, model=hardened, seed=seed).predict,
    }


@explaining_imports()
def demo(
    *, output: PathLike = "coverset-demo.png", seed: int = 0, announce: Callable[[str], None] = print
) -> Result:
    """Compare plain, adapted and certified sets on a real scene, before and after one band goes wrong.

    Args:
        output: the figure to write.
        seed: fixes the split, the training and the noise.
        announce: gets a line at the start of each long step.

    Returns:
        The fault in words, and a row for each kind of set.
    """
    from coverset.report.maps import Outcome, outcome_maps
    from coverset.report.style import save_figure

    check_destination(output, Kind.FIGURE)
    pixels, shape = _load_scene()
    # A random split of pixels makes calibration and test pixels exchangeable, though patches overlap.
    order = np.random.default_rng(seed).permutation(len(pixels.labels))
    parts = np.split(order, [_TRAINING_PIXELS, _TRAINING_PIXELS + _CALIBRATION_PIXELS])
    training, calibration, test = map(pixels.rows, parts)
    faulty = test.patches.copy()
    faulty[:, list(_BANDS).index(_FAULTY_BAND)] += _OFFSET

    rows = []
    outcomes = {}
    for name, predict in _fit_methods(training, calibration, seed, announce).items():
        before = cs.evaluate(predict(test.patches), test.labels)
        sets = predict(faulty)
        after = cs.evaluate(sets, test.labels)
        rows.append(
            Row(name, sets.guarantee.kind, before.coverage, before.mean_size, after.coverage, after.mean_size)
        )
        outcomes[name] = Outcome(sets.mask[np.arange(len(sets)), sets.true_classes(test.labels)], sets.sizes)
    fault = f"the {_FAULTY_BAND} band reads {_OFFSET * _SCALE:.0f} counts too high"
    title = f"Crop types at Indian Pines when {fault}"
    save_figure(outcome_maps(title, test.places, shape, outcomes, 1 - ALPHA), Path(output))
    return Result(fault, rows)
