"""Published methods that weight the calibration images: by their embedding, or by their class."""

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation, Adapter, PerImage
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, warn
from coverset.core.outputs import Outputs
from coverset.core.threshold import Cells

_FOLDS = 3
_MOST_FITTED = 5000
_EM_STEPS = 200
_EMBEDDING = PerImage(("embedding",))


def _spaced(features: np.ndarray) -> np.ndarray:
    return features[:: -(-len(features) // _MOST_FITTED)]


@ADAPTERS.register("wcp")
class Wcp(Adapter):
    """Weighted conformal prediction (Tibshirani et al. 2019), with cross-fitted logistic density ratios."""

    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        if len(_EMBEDDING.features(calibration.signals)) < _FOLDS:
            raise CoversetError(f"wcp needs at least {_FOLDS} calibration images.")

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        from sklearn.linear_model import LogisticRegression

        before = _EMBEDDING.features(calibration.signals)
        after = _spaced(_EMBEDDING.features(new.signals))
        centre = before.mean(axis=0)
        # One scale for all features, which makes the penalty independent of the embedding's width and units.
        spread = float(np.sqrt(before.var(axis=0).sum())) or 1.0
        folds = np.arange(len(before)) % _FOLDS
        weights = np.empty(len(before))
        slopes = []
        intercepts = []
        for fold in range(_FOLDS):
            source = _spaced(before[folds != fold])
            features = (np.vstack([source, after]) - centre) / spread
            is_new = np.repeat([0, 1], [len(source), len(after)])
            fitted = LogisticRegression(class_weight="balanced", max_iter=300).fit(features, is_new)
            slopes.append(fitted.coef_[0] / spread)
            intercepts.append(float(fitted.intercept_[0] - centre @ slopes[-1]))
            ratio = PerImage(_EMBEDDING.signals, slopes[-1], intercepts[-1])
            weights[folds == fold] = ratio(calibration.signals)[folds == fold]
        own = PerImage(_EMBEDDING.signals, np.mean(slopes, axis=0), float(np.mean(intercepts)))
        if np.median(own(new.signals)) > weights.sum() * calibration.alpha:
            warn(
                "The new images hardly overlap with the calibration images, so wcp keeps every class for most."
            )
        effective = float(weights.sum() ** 2 / (weights**2).sum())
        return Adaptation("wcp", weights=weights, own_weight=own, figures={"effective_images": effective})


@ADAPTERS.register("label-shift")
class LabelShift(Adapter):
    """Weight each class by how much commoner it has become (Podkopaev and Ramdas 2021).

    The new mix is the likeliest one given the predicted classes and the calibration's confusions: BBSE, with
    EM in place of a matrix inverse so that it stays a distribution.
    """

    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        if calibration.partition.by_class:
            raise CoversetError(
                "A calibration by class already holds for any class mix, so it needs no adapting."
            )

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        width = len(calibration.classes)
        # Each class also gets one correct guess, so that a class without calibration images can appear.
        truth = np.append(calibration.labels, np.arange(width))
        guess = np.append(calibration.signals["top"], np.arange(width))
        counts = np.bincount(truth).astype(np.float64)
        seen = np.bincount(calibration.signals_of(new)["top"], minlength=width)
        old_mix = counts / counts.sum()
        mix = old_mix
        for _ in range(_EM_STEPS):
            joint = mix[truth] / counts[truth]
            share = joint * seen[guess] / np.maximum(np.bincount(guess, joint, width)[guess], 1e-300)
            mix = np.bincount(truth, share, width) / len(new)
        ratio = (mix * len(new) + 1) / (len(new) + width) / old_mix
        cells = Cells(calibration.scores, calibration.cells, ratio[calibration.labels])
        rows = [
            np.broadcast_to(cells.threshold(row, calibration.alpha, ratio), width)
            for row in range(calibration.partition.shape[0])
        ]
        return Adaptation(
            "label-shift", thresholds=np.array(rows), figures={"largest_ratio": float(ratio.max())}
        )
