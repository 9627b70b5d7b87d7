"""Entropy-scaled sets, ECP and EaCP (Kasa et al. 2025)."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from coverset.core.adaptation import ADAPTERS, Adaptation
from coverset.core.blocks import for_each_block
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.rows import Rows
from coverset.shift.baselines.rescaling import Rescaling
from coverset.shift.model_adapter import ModelAdapter

if TYPE_CHECKING:
    from coverset.data.sources import Source
    from coverset.models.network import Network

# A class of probability 0 adds nothing to the entropy, which 0 times infinity would not give.
_LARGEST_NEG_LOG_PROB = 200


@ADAPTERS.register("ecp")
class Ecp(Rescaling):
    """Keep y if p_y * max(1, u)^2 reaches the threshold, where u is the batch's upper quantile of entropy."""

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        entropy = np.empty(len(new))

        def work(block: slice) -> None:
            rows = Rows(new.logits[block], calibration.kind, block.start)
            neg_log_prob = np.minimum(rows.neg_log_prob(rows.values), _LARGEST_NEG_LOG_PROB)
            entropy[block] = (rows.probability(rows.values) * neg_log_prob).sum(axis=1)

        for_each_block(work, *new.logits.shape)
        scale = max(1.0, float(np.quantile(entropy, 1 - calibration.alpha))) ** 2
        return Adaptation("ecp", offset=math.log(scale), figures={"scale": scale})


@ADAPTERS.register("eacp")
class Eacp(Ecp, ModelAdapter):
    """ECP on the outputs of a model whose norm layers have minimised entropy on the new images."""

    def infer(self, calibration: Calibration, model: Network, images: Source) -> Outputs:
        from coverset.execution.inference import infer
        from coverset.shift.norm_layers import minimise_entropy

        return infer(minimise_entropy(model, images), images)

    def adapt(self, calibration: Calibration, new: Outputs) -> Adaptation:
        if new.model is None or new.model.tuned_by != "entropy":
            raise CoversetError(
                "eacp adapts the model, so it needs the images: give them to predict, or call "
                "cs.infer(cs.minimise_entropy(model, images), images)."
            )
        return replace(super().adapt(calibration, new), method="eacp")
