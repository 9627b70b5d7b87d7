"""Methods that read a VAE's reconstruction loss: RLSCP, WQLCP and SSCP. None has a guarantee.

docs/papers.md says how the WQLCP paper's equations are read.
"""

import math
from dataclasses import replace

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation, PerImage
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.signals import Signals
from coverset.shift.baselines.rescaling import Rescaling

# A gamma regression needs targets above 0, and one wild score must not decide it.
_SSCP_SCORE_RANGE = (1e-3, 100)


def _losses(signals: Signals, side: str) -> np.ndarray:
    losses = signals.reconstruction
    if losses is None:
        raise CoversetError(
            f"This method needs the reconstruction loss of the {side} images. Train a VAE with train-vae, "
            "and give it at both stages with `vae=`."
        )
    if losses.ndim != 1 or not (np.isfinite(losses) & (losses >= 0)).all():
        raise CoversetError(
            f"The reconstruction loss of the {side} images must be one number each, at least 0."
        )
    return losses.astype(np.float64)


class _WithVae(Rescaling):
    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        if np.quantile(_losses(calibration.signals, "calibration"), 1 - calibration.alpha) == 0:
            raise CoversetError(
                "The reconstruction loss of the calibration images is 0, so it gives no scale."
            )

    def losses(self, calibration: Calibration, new: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The reconstruction losses of the calibration images and of the new ones."""
        if calibration.vae and new.vae:
            calibration.vae.check_same(new.vae, "VAE")
        return _losses(calibration.signals, "calibration"), _losses(new.signals, "new")


@ADAPTERS.register("rlscp")
class Rlscp(_WithVae):
    """Keep y if p_y * u reaches the threshold, where u is how far the loss's upper quantile has risen."""

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        before, after = self.losses(calibration, new)
        level = 1 - calibration.alpha
        scale = max(1.0, float(np.quantile(after, level) / np.quantile(before, level)))
        figures = {"scale": scale, "severity": float(after.mean() / before.mean())}
        return Adaptation("rlscp", offset=math.log(scale), figures=figures)


@ADAPTERS.register("wqlcp")
class Wqlcp(Rlscp):
    """RLSCP on a weighted threshold.

    The paper's masses are L(x_j) / L(x) against 1 for the new image x. Multiplied through, that is L(x_j)
    against L(x), which needs no epsilon and one cumulative sum for all new images.
    """

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        return replace(
            super().adapt(calibration, new),
            method="wqlcp",
            weights=_losses(calibration.signals, "calibration"),
            own_weight=PerImage(("reconstruction",)),
        )


@ADAPTERS.register("sscp")
class Sscp(_WithVae):
    """Self-supervised conformal prediction (Seedat et al. 2023), for classes.

    Half of the calibration images fit h, the expected score given the embedding and the reconstruction
    loss. The other half calibrate score / h.
    """

    _inputs = PerImage(("embedding", "reconstruction"))

    def check(self, calibration: Calibration) -> None:
        super().check(calibration)
        self._inputs.features(calibration.signals)

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        from sklearn.linear_model import GammaRegressor

        self.losses(calibration, new)
        features = self._inputs.features(calibration.signals)
        fit, rest = np.array_split(np.random.default_rng(calibration.seed).permutation(len(features)), 2)
        centre = features[fit].mean(axis=0)
        spread = features[fit].std(axis=0) + 1e-6
        spread[:-1] = np.linalg.norm(spread[:-1])
        target = np.clip(calibration.scores[fit], *_SSCP_SCORE_RANGE)
        fitted = GammaRegressor(alpha=0.1, max_iter=300).fit((features[fit] - centre) / spread, target)
        slope = fitted.coef_ / spread
        scale = PerImage(self._inputs.signals, slope, float(fitted.intercept_ - centre @ slope))
        scaled = calibration.scores / scale(calibration.signals)
        half = replace(
            calibration, scores=scaled[rest], labels=calibration.labels[rest], cells=calibration.cells[rest]
        )
        return Adaptation("sscp", thresholds=half.thresholds, scale=scale)
