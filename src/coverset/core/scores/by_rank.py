"""The base of scores that rise with a class's rank. Their sets are the likeliest few classes, which is quick."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from coverset.core import layout
from coverset.core.rows import Ranking, Rows
from coverset.core.scores.score import Formula

_FEWEST_RANKS = 128
# With limits by class: the fewest classes that are worth sorting into tiers, and how many make a tier.
_FEWEST_FOR_TIERS = 64
_TIER_SIZE = 40


class ByRank(Formula):
    """Write `of_ranking`, and all three ways to score follow from it."""

    any_layout = True
    # False spares counting the likelier classes where the formula does not read `place`.
    uses_place: ClassVar[bool] = True

    @abstractmethod
    def of_ranking(self, rows: Rows, ranking: Ranking, share: np.ndarray) -> np.ndarray:
        """The scores of the classes in `ranking`. `share` is U (r, 1)."""

    def share(self, rows: Rows, seed: int) -> np.ndarray:
        """U (r, 1): how much of its own mass or rank counts against a class."""
        return rows.uniform(seed) if self.options.randomize else np.ones(rows.peak.shape)

    def of_all(self, rows: Rows, seed: int) -> np.ndarray:
        return self.of_ranking(rows, rows.ranking(), self.share(rows, seed))

    def of_labels(self, rows: Rows, labels: np.ndarray, seed: int) -> np.ndarray:
        own = rows.of_class(labels)
        likelier = rows.values > own
        mass = rows.mass(rows.values)
        mass *= likelier
        above = np.einsum("ij->i", mass, dtype=np.float64)[:, None]
        place = np.zeros((1, 1), dtype=np.int32)
        if self.uses_place:
            place = layout.row_counts(likelier).astype(np.int32)[:, None]
        return self.of_ranking(rows, Ranking(above, rows.mass(own), place), self.share(rows, seed))[:, 0]

    def within(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        if limits.shape[1] == 1:
            np.greater_equal(rows.values, self._least_kept(rows, limits, seed), out=out)
        elif len(limits) == 1 and limits.size >= _FEWEST_FOR_TIERS and not layout.in_planes(rows.values):
            self._within_by_class(rows, limits[0], seed, out)
        else:
            super().within(rows, limits, seed, out)

    def _within_by_class(self, rows: Rows, limits: np.ndarray, seed: int, out: np.ndarray) -> None:
        """`within` for one limit a class (classes,), with no need to know which class has which rank.

        Classes with similar limits form a tier. In each row, the limits at the two ends of a tier admit
        outputs down to two bounds, and only an output between those needs its own score.
        """
        width = len(limits)
        ranked = rows.likeliest(width)
        scores = self._of_ranked(rows, ranked, seed)

        edges = np.unique(np.append(np.sort(limits)[::_TIER_SIZE], limits.max()))
        kept = _count_leading(np.less_equal, scores, rows.index[:, None], edges)
        bounds = np.where(kept > 0, ranked[rows.index[:, None], kept - 1], np.inf)
        lower_edge = edges.searchsorted(limits, "right") - 1
        upper_edge = edges.searchsorted(limits, "left")
        np.greater_equal(rows.values, bounds.take(lower_edge, axis=1), out=out)
        possible = rows.values >= bounds.take(upper_edge, axis=1)

        images, classes = layout.true_places(possible != out)
        places = _count_leading(np.greater, ranked, images, rows.values[images, classes])
        out[images, classes] = scores[images, places] <= limits[classes]

    def _least_kept(self, rows: Rows, limits: np.ndarray, seed: int) -> np.ndarray:
        """The lowest output (r, 1) that one limit a row admits."""
        reach = rows.values.shape[1]
        if penalty := self.options.penalty:  # past some rank, the penalty alone passes every limit
            free_ranks = self.options.free_ranks or 0
            reach = int(min(reach, free_ranks + 2 + max(0, limits.max()) / penalty))
        # Most sets end early, and only the others need the whole row sorted.
        depth = reach if reach < 2 * _FEWEST_RANKS else max(_FEWEST_RANKS, reach // 8)
        least, kept = self._last_passing(rows, rows.likeliest(depth), limits, seed)
        if depth < reach and (long := np.flatnonzero(kept == depth)).size:
            long_rows = rows[long]
            long_limits = np.broadcast_to(limits, least.shape)[long]
            least[long], _ = self._last_passing(long_rows, long_rows.likeliest(reach), long_limits, seed)
        return least

    def _last_passing(
        self, rows: Rows, ranked: np.ndarray, limits: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last (r, 1) of each row's `ranked` outputs that passes, and how many do (r,)."""
        if layout.in_planes(ranked):
            kept = layout.row_counts(self._of_ranked(rows, ranked, seed) <= limits)
        else:
            kept = self._count_passing(rows, ranked, limits, seed)
        least = layout.picked(ranked, np.maximum(kept, 1) - 1)
        least[np.flatnonzero(kept == 0)] = np.inf
        return least[:, None], kept

    def _of_ranked(self, rows: Rows, ranked: np.ndarray, seed: int) -> np.ndarray:
        """The scores of `ranked` outputs. They rise along a row, and the first of a tie stands for all of it."""
        mass = rows.mass(ranked)
        places = np.arange(ranked.shape[1])
        return self.of_ranking(rows, Ranking(layout.sums_before(mass), mass, places), self.share(rows, seed))

    def _count_passing(self, rows: Rows, ranked: np.ndarray, limits: np.ndarray, seed: int) -> np.ndarray:
        """How many `ranked` outputs pass (r,), from the scores of every `step`-th rank and of one stretch."""
        mass = rows.mass(ranked)
        share = self.share(rows, seed)
        width = ranked.shape[1]
        step = math.isqrt(width)

        starts = np.arange(0, width, step)
        stretches = np.add.reduceat(mass, starts, axis=1, dtype=np.float64)
        before = layout.sums_before(stretches)
        passed = self.of_ranking(rows, Ranking(before, mass[:, starts], starts), share) <= limits
        stretch = passed[:, 1:].sum(axis=1)

        places = (stretch * step)[:, None] + np.arange(step)
        own = mass.take(np.minimum(places, width - 1) + rows.index[:, None] * width)
        above = before[rows.index, stretch][:, None] + layout.sums_before(own)
        passed = (self.of_ranking(rows, Ranking(above, own, places), share) <= limits) & (places < width)
        return places[:, 0] + passed.sum(axis=1)


def _count_leading(passes: np.ufunc, table: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each of `rows` of a sorted table, how many of its first values pass against its target, by bisection."""
    flat = table.ravel()
    starts = rows * table.shape[1]
    places = starts + np.zeros(targets.shape, dtype=np.intp)
    left = table.shape[1]
    while left > 1:
        half = left // 2
        places += half * passes(flat.take(places + half), targets)
        left -= half
    return places - starts + passes(flat.take(places), targets)
