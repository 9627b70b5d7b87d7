"""A block of model outputs, and the quantities of it that scores are made of.

Each quantity depends on its own row alone, to the bit. That is what keeps ties, and what makes a
row's set the same alone and in a batch.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from coverset.core import layout
from coverset.core.blocks import for_each_block
from coverset.core.errors import CoversetError
from coverset.core.inputs import library_of, to_numpy
from coverset.core.kinds import check_probabilities
from coverset.core.signals import Signals

_HASHED_COLUMNS = 16
_LEAST_LOG_P = -80.0
_WORTH_SCREENING = 20_000
# Up to this many classes, comparing every pair of them is quicker than sorting.
_MOST_TO_PAIR = 24
# Probability mass is summed in whole units, which float64 holds exactly, so that the order of a sum
# cannot change a score.
MASS_UNITS = 2.0**52


class Ranking(NamedTuple):
    """For some classes of each row: the mass of likelier classes, their own mass, and their rank from 0."""

    above: np.ndarray
    own: np.ndarray
    place: np.ndarray


@lru_cache(maxsize=16)
def _multipliers(seed: int) -> np.ndarray:
    # SeedSequence is stable across NumPy releases, so a saved calibration keeps its sets.
    return np.random.SeedSequence(seed).generate_state(_HASHED_COLUMNS + 3, np.uint64) | np.uint64(1)


class Rows:
    """Outputs (r, classes) as float32. `first` is the number of the first row, for messages.

    With `any_layout`, short rows are held with the classes first in memory, which is much quicker. The caller
    may then take no sum along a row, since its rounding would depend on the layout.

    A float32 tensor will do for `neg_log_prob`, and stays on its device.
    """

    def __init__(self, values: Any, kind: str, first: int = 0, *, any_layout: bool = False) -> None:
        xp = library_of(values)
        self._xp = xp
        self.from_logits = kind == "logits"
        if values.shape[1] == 1:
            values = values.astype(np.float32, copy=False) if xp is np else values
            other = xp.zeros_like(values) if self.from_logits else 1 - values
            values = xp.vstack([other.T, values.T]).T
        unsigned = None
        if xp is np:
            values = layout.arranged(values) if any_layout else np.ascontiguousarray(values, dtype=np.float32)
            unsigned = None if self.from_logits else layout.unsigned_maxima(values)
            self.top, peak = unsigned or layout.row_maxima(values)
        else:
            peak, self.top = values.max(dim=1)
        self.values = values
        self.peak = peak[:, None]
        if not xp.isfinite(peak).all():  # a NaN counts as the largest, so the peak shows every bad row
            row = xp.isfinite(peak).tolist().index(False)
            fault = "only -inf" if peak[row] < 0 else "NaN or +inf"
            raise CoversetError(f"Row {first + row} of the outputs holds {fault}. Fix it or leave it out.")
        if self.from_logits:
            self._exp = values - self.peak
            xp.exp(self._exp, out=self._exp)
            self._rest = self._sum_without_top()
        else:
            check_probabilities(to_numpy(values, "outputs"), first, none_negative=bool(unsigned))

    def _sum_without_top(self) -> Any:
        """Without the top class's 1, very confident rows stay apart instead of tying at p = 1."""
        if self._xp is not np:
            return self._exp.scatter(1, self.top[:, None], 0).sum(dim=1, keepdim=True)
        flat = self._exp.ravel("K")
        tops = layout.flat_places(self._exp, self.top)
        flat[tops] = 0
        rest = layout.row_sums(self._exp)
        flat[tops] = 1
        return rest[:, None]

    @cached_property
    def index(self) -> np.ndarray:
        """The number of each row (r,)."""
        return np.arange(len(self.values))

    def __getitem__(self, chosen: np.ndarray) -> Rows:
        return Rows(self.values[chosen], "logits" if self.from_logits else "probabilities")

    def likeliest(self, count: int) -> np.ndarray:
        """Each row's largest values (r, count), in falling order."""
        return layout.largest(self.values, count)

    @property
    def top_neg_log_prob(self) -> np.ndarray:
        """-log of the top probability (r,)."""
        return self.neg_log_prob(self.peak)[:, 0]

    def of_class(self, labels: np.ndarray) -> np.ndarray:
        return layout.picked(self.values, labels)[:, None]

    def neg_log_prob(self, values: np.ndarray) -> np.ndarray:
        """-log p of `values` (r, any), which are taken from these rows."""
        if not self.from_logits:
            with np.errstate(divide="ignore"):
                return -self._xp.log(values)
        gap = self.peak - values
        gap += self._xp.log1p(self._rest)
        return gap

    def neg_log_prob_within(self, limits: np.ndarray, out: np.ndarray) -> None:
        """Write `neg_log_prob <= limits` to `out`. `limits` is (r or 1, classes or 1)."""
        limits = limits.astype(np.float32)
        if self.from_logits or self.values.size < max(_WORTH_SCREENING, 8 * limits.size):
            np.less_equal(self.neg_log_prob(self.values), limits, out=out)
            return
        if limits.size == 1 and (least := _least_within(limits.item())) is not None:
            np.greater_equal(self.values, least, out=out)
            return
        # Logarithms are the slow part, and only a probability within rounding of exp(-limit) needs one.
        low, high = _doubtful_range(limits)
        np.greater(self.values, high, out=out)
        possible = self.values >= low
        if np.count_nonzero(possible) > np.count_nonzero(out):
            near = layout.true_places(possible != out)
            out[near] = self.neg_log_prob(self.values[near]) <= np.broadcast_to(limits, out.shape)[near]

    def probability(self, values: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """`scale` times p of `values` (r, any), which are taken from these rows."""
        if not self.from_logits:
            return values * np.float32(scale)
        share = np.float32(scale) / (1 + self._rest)
        if values is self.values:
            return self._exp * share
        result = values - self.peak
        np.exp(result, out=result)
        result *= share
        return result

    def mass(self, values: np.ndarray) -> np.ndarray:
        """The probability of `values` (r, any) in whole `MASS_UNITS`."""
        mass = self.probability(values, MASS_UNITS)
        return np.floor(mass, out=mass)

    def ranking(self) -> Ranking:
        """The ranking of every class. Classes with equal outputs share the best of their ranks."""
        width = self.values.shape[1]
        own = self.mass(self.values)
        if layout.in_planes(self.values) and width <= _MOST_TO_PAIR:
            return _ranking_by_pairs(self.values, own)
        order = np.argsort(-self.values, axis=1) + self.index[:, None] * width
        ranked = self.values.take(order)
        above = layout.sums_before(own.take(order))
        place = np.arange(width, dtype=np.int32)
        tied = ranked[:, 1:] == ranked[:, :-1]
        if tied.any():
            first_of_tie = np.insert(~tied, 0, True, axis=1)
            above = np.maximum.accumulate(above * first_of_tie, axis=1)
            place = np.maximum.accumulate(place * first_of_tie, axis=1)
        return Ranking(_unsorted(above, order), own, _unsorted(place, order))

    def uniform(self, seed: int) -> np.ndarray:
        """A number in [0, 1) for each row (r, 1), hashed from the row itself.

        A generator would give a row another number in another batch, or, if reseeded, the same number to
        every row that arrives alone.
        """
        factors = _multipliers(seed)
        leading = self.values[:, :_HASHED_COLUMNS].view(np.uint32)
        mixed = np.einsum("ij,j->i", leading, factors[: leading.shape[1]])
        mixed += self.peak[:, 0].view(np.uint32) * factors[-1] + self.top.astype(np.uint64) * factors[-2]
        mixed += factors[-3]
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed ^= mixed >> 31
            mixed *= np.uint64(multiplier)
        return ((mixed >> 11).view(np.int64) * 2.0**-53)[:, None]


def _doubtful_range(limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities between which rounding decides whether -log p is within each of `limits`."""
    slack = 1e-6 * (1 + np.minimum(np.abs(limits, dtype=np.float64), 200))
    low = np.exp(np.minimum(-slack - limits, 1)).astype(np.float32)
    high = np.exp(np.minimum(slack - limits, 1)).astype(np.float32)
    return low, high


@lru_cache(maxsize=64)
def _least_within(limit: float) -> np.float32 | None:
    """The least probability whose -log is within `limit`. None if rounding leaves no one such edge."""
    low, high = _doubtful_range(np.array([limit], dtype=np.float32))
    # Positive floats count up as their bits do.
    doubtful = np.arange(low.view(np.int32)[0], high.view(np.int32)[0] + 2, dtype=np.int32).view(np.float32)
    with np.errstate(divide="ignore"):
        within = -np.log(doubtful) <= np.float32(limit)
    first = within.argmax()
    return doubtful[first] if within[first:].all() else None


def _ranking_by_pairs(values: np.ndarray, own: np.ndarray) -> Ranking:
    above = np.zeros_like(values, dtype=np.float64)
    place = np.zeros_like(values, dtype=np.uint8)
    for column in range(values.shape[1]):
        outranked = values[:, column, None] > values
        above += own[:, column, None] * outranked
        place += outranked
    return Ranking(above, own, place.astype(np.int32))


def _unsorted(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`values`, which stand in the flat `order`, back in the order of the classes."""
    result = np.empty(order.size, dtype=values.dtype)
    result[order] = values
    return result.reshape(order.shape)


def centred_logits(values: np.ndarray, kind: str) -> np.ndarray:
    """Finite log-probabilities (n, classes), less each row's mean."""
    rows = Rows(values, kind)
    costs = rows.neg_log_prob(rows.values)
    np.minimum(costs, -_LEAST_LOG_P, out=costs)
    return np.subtract(costs.mean(axis=1, keepdims=True), costs, out=costs)


def top_signals(values: np.ndarray, kind: str) -> Signals:
    """Each row's top class, and -log of its probability."""
    top = np.empty(len(values), dtype=np.int32)
    neg_log_prob = np.empty(len(values), dtype=np.float32)

    def work(block: slice) -> None:
        rows = Rows(values[block], kind, block.start, any_layout=True)
        top[block] = rows.top
        neg_log_prob[block] = rows.top_neg_log_prob

    for_each_block(work, *values.shape)
    return Signals(top=top, top_neg_log_prob=neg_log_prob)
