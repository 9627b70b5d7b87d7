"""RLSCP and WQLCP: widen the sets as a VAE's reconstruction loss rises.

docs/papers.md says how the paper's equations are read. Neither method has a guarantee.
"""

import math
from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Adaptation, PerImage
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs

SIGNAL = "reconstruction"


def losses(calibration: Calibration, new: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """The reconstruction losses of the calibration images and of the new ones."""
    for side, signals in (("calibration", calibration.signals), ("new", new.signals)):
        if SIGNAL not in signals:
            raise CoversetError(
                f"This method needs the reconstruction loss of the {side} images. Train a VAE with train-vae, "
                "and give it at both stages: infer(..., vae=vae), or --vae."
            )
        if not (np.isfinite(signals[SIGNAL]) & (signals[SIGNAL] >= 0)).all() or signals[SIGNAL].ndim != 1:
            raise CoversetError(
                f"The reconstruction loss of the {side} images must be one number each, at least 0."
            )
    if calibration.vae and new.vae:
        calibration.vae.check_same(new.vae, "VAE")
    if np.quantile(calibration.signals[SIGNAL], 1 - calibration.alpha) == 0:
        raise CoversetError("The reconstruction loss of the calibration images is 0, so it gives no scale.")
    return calibration.signals[SIGNAL].astype(np.float64), new.signals[SIGNAL].astype(np.float64)


def severity(calibration: Calibration, new: Outputs) -> np.ndarray:
    """Each new image's reconstruction loss over the calibration's mean (n,): about 1 without shift."""
    before, after = losses(calibration, new)
    return after / before.mean()


def require_lac(calibration: Calibration, method: str) -> None:
    if calibration.score.name != "lac" or calibration.score.rank_caps:
        raise CoversetError(
            f"{method} rescales probabilities, so it needs the lac score, not {calibration.score.name}."
        )


def rlscp(calibration: Calibration, new: Outputs) -> Adaptation:
    """Keep y if p_y * u reaches the threshold, where u is how far the loss's upper quantile has risen."""
    require_lac(calibration, "Adapting by reconstruction loss")
    before, after = (np.quantile(side, 1 - calibration.alpha) for side in losses(calibration, new))
    scale = max(1.0, float(after / before))
    diagnostics = {"scale": scale, "severity": float(severity(calibration, new).mean())}
    return Adaptation("rlscp", offset=math.log(scale), diagnostics=diagnostics)


def wqlcp(calibration: Calibration, new: Outputs) -> Adaptation:
    """RLSCP on a weighted threshold.

    The paper's masses are L(x_j) / L(x) against 1 for the new image x. Multiplied through, that is L(x_j)
    against L(x), which needs no epsilon and one cumulative sum for all new images.
    """
    masses = losses(calibration, new)[0]
    return replace(rlscp(calibration, new), method="wqlcp", weights=masses, own_weight=PerImage((SIGNAL,)))
