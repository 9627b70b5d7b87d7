"""A test of one new image, for which nearly all the work is done once for each calibration.

Some calibration images say what is usual in each signal. An image's oddness is the farthest that it lies from
that in any signal, and is ranked among the oddness of other calibration images. Without a shift it is as likely
to take one rank as another, so the p-value is exact.
"""

import numpy as np

from coverset.core.provenance import ModelRecord
from coverset.core.shift_result import FALSE_ALARM_RATE
from coverset.core.signals import Signals
from coverset.shift.scaling import median_and_reach
from coverset.shift.signals import scalar_signals, sharpness

# An alarm needs one rank in this many.
_RANKS_AN_ALARM = round(1 / FALSE_ALARM_RATE)
FEWEST_IMAGES = 2 * _RANKS_AN_ALARM
_MOST_IMAGES = 4000
_TINY = 1e-6


class Yardstick:
    """What one image is measured against. `old` are the signals of `FEWEST_IMAGES` calibration images or more."""

    def __init__(self, old: Signals, classes: int, model: ModelRecord | None) -> None:
        self._model = model
        self.sharpness = sharpness(old)
        # The calibration images may come in the order of their classes.
        order = np.random.default_rng(0).permutation(len(old["top"]))[:_MOST_IMAGES]
        # With the new image, the ranks are whole hundreds, so that alarms come at their full rate.
        ranked = len(order) // FEWEST_IMAGES * _RANKS_AN_ALARM - 1
        usual = old.rows(order[ranked:])

        scalars = scalar_signals(usual, model, with_zeros=True)
        values = np.array(list(scalars.values()), dtype=np.float64)
        spreads = values.std(axis=1)
        self._means = values.mean(axis=1)
        self._spreads = np.where(spreads > 0, spreads, 1)
        self._counts = np.bincount(usual["top"], minlength=classes)
        self._names = [*scalars, *scalars, "class mix"]
        if usual.embedding is not None:
            self._centre = usual.embedding.mean(axis=0, dtype=np.float64)
            self._radius = np.sqrt(usual.embedding.var(axis=0, dtype=np.float64).sum()) or 1.0
            self._names.append("embedding")

        self._median, self._reach = median_and_reach(self._departures(usual), _TINY)
        self._ranked = np.sort(self._oddness(self._departures(old.rows(order[:ranked]))).max(axis=1))

    def test(self, new: Signals) -> tuple[float, dict[str, float]]:
        """The p-value of one image, and the change in each signal that raises an alarm, farthest first."""
        (departures,) = self._departures(new)
        oddness = self._oddness(departures)
        ranks = len(self._ranked) + 1
        p_values = (ranks - self._ranked.searchsorted(oddness)) / ranks
        p_value = float(p_values.min())
        if p_value > FALSE_ALARM_RATE:
            return p_value, {}
        # A signal is named for each of its tails, and the later one has its sign.
        changes = dict(zip(self._names, departures.tolist(), strict=True))
        changes["class mix"] = float(1 - self._counts[new["top"][0]] / self._counts.sum())
        moved = [self._names[place] for place in np.argsort(-oddness) if p_values[place] <= FALSE_ALARM_RATE]
        return p_value, {name: changes[name] for name in moved}

    def _departures(self, images: Signals) -> np.ndarray:
        """How far (images, names) each lies below and above each mean, in a rare class, and off the centre."""
        values = np.array(list(scalar_signals(images, self._model, with_zeros=True).values())).T
        above = (values - self._means) / self._spreads
        rarity = (1 + self._counts[images["top"], None]) ** -0.5
        columns = [-above, above, rarity]
        if images.embedding is not None:
            columns.append(
                np.linalg.norm(images.embedding - self._centre, axis=1, keepdims=True) / self._radius
            )
        return np.concatenate(columns, axis=1)

    def _oddness(self, departures: np.ndarray) -> np.ndarray:
        """0 at the median and 1 in the tail, so that a skewed signal counts no more than another."""
        return (departures - self._median) / self._reach
