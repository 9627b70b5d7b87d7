"""Move the thresholds as labels arrive, late and in any order.

A tracker's state is a dict of plain values. When sets are issued, `ticket` notes what their update will need.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_choice, check_positive
from coverset.core.guarantee import Guarantee
from coverset.core.threshold import Cells

METHODS = ("aci", "dtaci", "quantile", "recency")
_EXPERT_STEPS = 0.001 * 2.0 ** np.arange(8)
# DtACI competes with the best expert over stretches of this many labels (Gibbs and Candès 2024).
_HORIZON = 500
# Scores are capped here, since quantile tracking is proved for bounded scores.
_LARGEST_SCORE = 200.0
# Older labels weigh under a millionth, and are dropped.
_HALF_LIVES_KEPT = 20

State = dict[str, Any]


@dataclass(frozen=True)
class Tracker:
    """`step` is ACI's gamma (0.005), or quantile tracking's step in spreads of the calibration scores (0.2).

    `half_life` is the number of images over which a label's weight halves, for recency (300).
    """

    calibration: Calibration
    method: str = "aci"
    step: float | None = None
    half_life: float | None = None

    def __post_init__(self) -> None:
        check_choice("tracker", self.method, METHODS)
        plain = self.calibration
        if (
            not isinstance(plain, Calibration)
            or not plain.score.calibrated
            or plain.adaptation
            or plain.delta
            or plain.weights is not None
        ):
            raise CoversetError(
                "A stream starts from a plain calibration: not naive, weighted, adapted, certified or with delta."
            )
        for name, default in (("step", {"aci": 0.005, "quantile": 0.2}), ("half_life", {"recency": 300})):
            if getattr(self, name) is None:
                self.__dict__[name] = default.get(self.method)
            elif self.method not in default:
                raise CoversetError(f"The {self.method} tracker takes no {name}.")
            else:
                check_positive(name, getattr(self, name))

    @property
    def guarantee(self) -> Guarantee:
        level = 1 - self.calibration.alpha
        if self.method in ("aci", "quantile"):
            assumes = (
                "This holds under any drift, if labels have a bounded delay. Any one stretch may fall short."
            )
            return Guarantee("long-run", level, "the images whose labels are fed back", assumes)
        return Guarantee(
            "estimated", level, "images", f"They follow the labels that are fed back, by {self.method}."
        )

    def start(self) -> State:
        alpha, count = self.calibration.alpha, len(_EXPERT_STEPS)
        states: dict[str, State] = {
            "aci": {"alpha": alpha},
            "dtaci": {"alphas": [alpha] * count, "weights": [1 / count] * count},
            "quantile": {"offset": 0.0},
            "recency": {"labelled": []},
        }
        return states[self.method]

    @property
    def _loosest(self) -> float:
        """Sets that are never empty cannot miss more than the model errs. Without this limit, an easy
        stretch would push the level on and on, and the sets would be slow to grow when it ended."""
        return math.inf if self.calibration.allow_empty else min(1.0, 2 * self.calibration.alpha)

    def _at(self, alpha: float) -> np.ndarray:
        if 0 < alpha < 1:
            return replace(self.calibration, alpha=alpha).thresholds
        return np.full(self.calibration.thresholds.shape, np.inf if alpha <= 0 else -np.inf)

    def thresholds(self, state: State, issued: int) -> np.ndarray:
        """The thresholds (groups or 1, classes or 1) after `issued` images."""
        plain = self.calibration
        if self.method == "aci":
            return self._at(state["alpha"])
        if self.method == "dtaci":
            return self._at(float(np.dot(state["alphas"], state["weights"])))
        if self.method == "quantile":
            moved = np.minimum(plain.thresholds, _LARGEST_SCORE) + state["offset"]
            return np.where(moved >= _LARGEST_SCORE, np.inf, moved)
        numbers, scores, cells = np.reshape(state["labelled"], (-1, 3)).T
        ages = issued - np.append(np.zeros(len(plain.scores)), numbers)
        # The new image weighs as much as the newest labelled one, however late that came.
        weights = 0.5 ** ((ages - ages.min()) / (self.half_life or 1))
        pool = Cells(np.append(plain.scores, scores), np.append(plain.cells, cells).astype(np.int64), weights)
        table = [pool.threshold(cell, plain.alpha) for cell in range(math.prod(plain.partition.shape))]
        return np.reshape(table, plain.partition.shape)[:, plain.partition.columns]

    def ticket(self, state: State) -> list[float]:
        return state.get("alphas", [])

    def update(
        self, state: State, missed: bool, score: float, cell: int, number: int, ticket: list[float]
    ) -> State:
        """The state after one label. `number` is the image's place in the stream."""
        plain, alpha, step = self.calibration, self.calibration.alpha, self.step or 0
        if self.method == "aci":  # Gibbs and Candès 2021; never clipped from below, which its bound needs
            return {"alpha": min(state["alpha"] + step * (alpha - missed), self._loosest)}
        if self.method == "quantile":  # Angelopoulos, Candès and Tibshirani 2023
            lowest, spread = self._offset_scale
            return {"offset": max(state["offset"] + step * spread * (missed - alpha), lowest)}
        if self.method == "recency":  # Barber et al. 2023
            state["labelled"].append([number, score, cell])
            return state
        lead = plain.p_value(cell, score) - np.array(ticket)
        count, loss = len(_EXPERT_STEPS), alpha * lead - np.minimum(0, lead)
        rate = math.sqrt(3 / _HORIZON * (math.log(count * _HORIZON) + 2)) / (alpha * (1 - alpha))
        weights = state["weights"] * np.exp(-rate * (loss - loss.min()))
        weights = (1 - 0.5 / _HORIZON) * weights / weights.sum() + 0.5 / _HORIZON / count
        alphas = np.minimum(state["alphas"] + _EXPERT_STEPS * (alpha - (lead <= 0)), self._loosest)
        return {"alphas": alphas.tolist(), "weights": weights.tolist()}

    def trimmed(self, state: State) -> State:
        if self.method != "recency" or not state["labelled"]:
            return state
        oldest = max(row[0] for row in state["labelled"]) - _HALF_LIVES_KEPT * (self.half_life or 1)
        return {"labelled": [row for row in state["labelled"] if row[0] > oldest]}

    @cached_property
    def _offset_scale(self) -> tuple[float, float]:
        """The lowest offset, and the scores' spread."""
        scores, alpha = np.minimum(self.calibration.scores, _LARGEST_SCORE), self.calibration.alpha
        loose, usual = np.quantile(scores, [max(0, 1 - self._loosest), 1 - alpha])
        lowest = -math.inf if self.calibration.allow_empty else float(loose - usual)
        return lowest, float(scores.std()) or 1.0
