"""What the logits alone say of each image, and the published methods that use no more."""

import math
from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Adaptation
from coverset.core.blocks import for_each_block
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows
from coverset.shift.reconstruction import require_lac


def top_surprise(outputs: Outputs, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Each image's top class, and -log of its probability."""
    top, surprise = np.empty(len(outputs), dtype=np.int64), np.empty(len(outputs), dtype=np.float32)

    def work(block: slice) -> None:
        rows = Rows(outputs.logits[block], kind, block.start)
        top[block], surprise[block] = rows.top, rows.doubt

    for_each_block(work, *outputs.logits.shape)
    return top, surprise


def qtc_thresholds(calibration: Calibration, doubts: np.ndarray) -> tuple[np.ndarray, float]:
    """Quantile thresholded confidence (Yilmaz and Heckel 2022).

    Recalibrate at the share of calibration images that are less confident than the new batch's alpha quantile.
    """
    doubt = np.quantile(doubts, 1 - calibration.alpha)
    before = calibration.signals["doubt"]
    alpha = float(np.clip(np.mean(before > doubt), 1 / (len(before) + 1), len(before) / (len(before) + 1)))
    return replace(calibration, alpha=alpha).thresholds, alpha


def qtc(calibration: Calibration, new: Outputs) -> Adaptation:
    thresholds, alpha = qtc_thresholds(calibration, top_surprise(new, calibration.kind)[1])
    return Adaptation("qtc", thresholds=thresholds, diagnostics={"alpha": alpha})


def ecp(calibration: Calibration, new: Outputs) -> Adaptation:
    """Entropy-scaled sets (Kasa et al. 2025): keep y if p_y * max(1, u)^2 reaches the threshold."""
    require_lac(calibration, "Adapting by entropy")
    entropy = np.empty(len(new))

    def work(block: slice) -> None:
        rows = Rows(new.logits[block], calibration.kind, block.start)
        entropy[block] = (rows.probability(rows.values) * np.minimum(rows.surprise(rows.values), 200)).sum(
            axis=1
        )

    for_each_block(work, *new.logits.shape)
    scale = max(1.0, float(np.quantile(entropy, 1 - calibration.alpha))) ** 2
    return Adaptation("ecp", offset=math.log(scale), diagnostics={"scale": scale})


def eacp(calibration: Calibration, new: Outputs) -> Adaptation:
    """ECP on the outputs of a model whose norm layers have minimised entropy on the new images."""
    if new.model is None or new.model.tuned_by != "entropy":
        raise CoversetError(
            "eacp needs outputs of the adapted model: cs.infer(cs.minimise_entropy(model, images), images), "
            "or images on the command line."
        )
    return replace(ecp(calibration, new), method="eacp")
