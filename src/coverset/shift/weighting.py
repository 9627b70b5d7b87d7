"""Published methods that reweight or rescale: WCP, SSCP and label shift."""

from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Adaptation, PerImage
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, warn
from coverset.core.outputs import Outputs
from coverset.core.threshold import Cells
from coverset.shift.confidence import top_surprise
from coverset.shift.reconstruction import SIGNAL, losses, require_lac

_FOLDS = 3
_MOST_FITTED = 5000
_EM_STEPS = 200


def _spaced(features: np.ndarray) -> np.ndarray:
    return features[:: -(-len(features) // _MOST_FITTED)]


def wcp(calibration: Calibration, new: Outputs) -> Adaptation:
    """Weighted conformal prediction (Tibshirani et al. 2019), with cross-fitted logistic density ratios."""
    from sklearn.linear_model import LogisticRegression

    reader = PerImage(("embedding",))
    before, after = reader.features(calibration.signals), _spaced(reader.features(new.signals))
    if len(before) < _FOLDS:
        raise CoversetError(f"wcp needs at least {_FOLDS} calibration images.")
    centre = before.mean(axis=0)
    # One scale for all features, which makes the penalty independent of the embedding's width and units.
    spread = float(np.sqrt(before.var(axis=0).sum())) or 1.0
    folds, weights, lines = np.arange(len(before)) % _FOLDS, np.empty(len(before)), []
    for fold in range(_FOLDS):
        source = _spaced(before[folds != fold])
        fitted = LogisticRegression(class_weight="balanced", max_iter=300).fit(
            (np.vstack([source, after]) - centre) / spread, np.repeat([0, 1], [len(source), len(after)])
        )
        slope = fitted.coef_[0] / spread
        lines.append((slope, float(fitted.intercept_[0] - centre @ slope)))
        weights[folds == fold] = PerImage(reader.signals, *lines[-1])(calibration.signals)[folds == fold]
    slopes, intercepts = zip(*lines, strict=True)
    effective = float(weights.sum() ** 2 / (weights**2).sum())
    own = PerImage(reader.signals, np.mean(slopes, axis=0), float(np.mean(intercepts)))
    if np.median(own(new.signals)) > weights.sum() * calibration.alpha:
        warn("The new images hardly overlap with the calibration images, so wcp keeps every class for most.")
    return Adaptation("wcp", weights=weights, own_weight=own, diagnostics={"effective_images": effective})


def sscp(calibration: Calibration, new: Outputs) -> Adaptation:
    """Self-supervised conformal prediction (Seedat et al. 2023), for classes.

    Half of the calibration images fit h, the expected score given the embedding and the reconstruction
    loss. The other half calibrate score / h.
    """
    from sklearn.linear_model import GammaRegressor

    require_lac(calibration, "sscp")
    losses(calibration, new)
    reader = PerImage(("embedding", SIGNAL))
    features = reader.features(calibration.signals)
    fit, rest = np.array_split(np.random.default_rng(calibration.seed).permutation(len(features)), 2)
    centre, spread = features[fit].mean(axis=0), features[fit].std(axis=0) + 1e-6
    spread[:-1] = np.linalg.norm(spread[:-1])
    target = np.clip(calibration.scores[fit], 1e-3, 100)
    fitted = GammaRegressor(alpha=0.1, max_iter=300).fit((features[fit] - centre) / spread, target)
    slope = fitted.coef_ / spread
    scale = PerImage(reader.signals, slope, float(fitted.intercept_ - centre @ slope))
    scaled = calibration.scores / scale(calibration.signals)
    half = replace(
        calibration, scores=scaled[rest], labels=calibration.labels[rest], cells=calibration.cells[rest]
    )
    return Adaptation("sscp", thresholds=half.thresholds, scale=scale)


def label_shift(calibration: Calibration, new: Outputs) -> Adaptation:
    """Weight each class by how much commoner it has become (Podkopaev and Ramdas 2021).

    The new mix is the likeliest one given the predicted classes and the calibration's confusions: BBSE, with
    EM in place of a matrix inverse so that it stays a distribution.
    """
    if calibration.partition.by_class:
        raise CoversetError(
            "A calibration by class already holds for any class mix, so it needs no adapting."
        )
    width, truth, guess = len(calibration.classes), calibration.labels, calibration.signals["top"]
    before = np.bincount(truth, minlength=width) + 1.0
    seen = np.bincount(top_surprise(new, calibration.kind)[0], minlength=width)
    # Each class also gets one correct guess, so that a class without calibration images can appear.
    truth, guess = np.append(truth, np.arange(width)), np.append(guess, np.arange(width))
    mix = before / before.sum()
    for _ in range(_EM_STEPS):
        joint = mix[truth] / before[truth]
        share = joint * seen[guess] / np.maximum(np.bincount(guess, joint, width)[guess], 1e-300)
        mix = np.bincount(truth, share, width) / len(new)
    ratio = (mix * len(new) + 1) / (len(new) + width) / (before / before.sum())
    cells = Cells(calibration.scores, calibration.cells, ratio[calibration.labels])
    rows = [
        np.broadcast_to(cells.threshold(row, calibration.alpha, ratio), width)
        for row in range(calibration.partition.shape[0])
    ]
    return Adaptation(
        "label-shift", thresholds=np.array(rows), diagnostics={"largest_ratio": float(ratio.max())}
    )
