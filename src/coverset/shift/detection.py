"""A permutation test of whether new images are drawn as the calibration images were.

Each statistic compares the two sides on one signal. The largest, once standardised, is ranked among those of
random reassignments of the images. So without shift, an alarm comes with probability at most 1%, for any
number of images and of signals.
"""

import math
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.shift_result import FALSE_ALARM_RATE, NOT_TESTED, Shift, Verdict
from coverset.core.signals import Signals
from coverset.shift.one_image import FEWEST_IMAGES, Yardstick
from coverset.shift.scaling import median_and_reach
from coverset.shift.signals import SharedSignals, scalar_signals, shared_signals, sharpness

# A random sample of this many from each side keeps the test valid, and its memory flat.
MOST_TESTED = 20_000
_ASSIGNMENTS = 300
# Each product wakes BLAS's threads, which is slow on a busy machine, so they are few and large.
_MEMBERS_AT_ONCE = 1 << 20
_BLOCKS_A_SIDE = 500
_TINY = 1e-6
_ROWS_AT_ONCE = 4096
_EMBEDDING_DIRECTIONS = 256
_KINDS_OF_SIGNAL = {
    "top_neg_log_prob": "confidence",
    "top": "class mix",
    "embedding": "embedding",
    "reconstruction": "reconstruction loss",
    "bands": "band statistics",
}
# By the calibration's signals, which its copies at other alphas share, and then by the names of those compared.
_YARDSTICKS: WeakKeyDictionary[Signals, dict[tuple[str, ...], Yardstick]] = WeakKeyDictionary()


class _Statistic(NamedTuple):
    """One comparison: its value under each assignment, the true one first, and the change that it shows."""

    name: str
    values: np.ndarray
    change: float


class _Assignments(NamedTuple):
    """The images of each block (blocks, size), and the blocks of the smaller side, the true ones first."""

    blocks: np.ndarray
    chosen: np.ndarray


def shift_of(calibration: Calibrated, new: Outputs) -> Shift:
    """Test new outputs against a calibration. If it is weighted, the shift that its weights describe passes."""
    shared = shared_signals(calibration, new)
    if isinstance(calibration, Calibration) and calibration.weights is not None:
        if new.signals.weight is None:
            return NOT_TESTED
        return detect(calibration, _thinned_to_overlap(shared, calibration.weights, new.signals.weight))
    if isinstance(calibration, Calibration) and calibration.by_top and len(new):
        # A stratified sample has its own mix of predicted classes, and its sets hold for any other.
        ratios = stratum_ratios(shared.before["top"], shared.after["top"], len(calibration.classes))
        shared = _thinned_to_overlap(shared, ratios[shared.before["top"]], ratios[shared.after["top"]])
    elif len(new) == 1 and shared.before.top is not None and len(shared.before.top) >= FEWEST_IMAGES:
        return _detect_in_one(calibration, shared)
    return detect(calibration, shared)


def stratum_ratios(old_top: np.ndarray, new_top: np.ndarray, classes: int) -> np.ndarray:
    """Each predicted class's share of the new images, over its share of the old."""
    old_shares = np.bincount(old_top, minlength=classes) / len(old_top)
    return np.bincount(new_top, minlength=classes) / len(new_top) / np.maximum(old_shares, _TINY)


def detect(calibration: Calibrated, shared: SharedSignals) -> Shift:
    """Test the two sides for a difference in any signal's level, spread or tails."""
    before, after = shared
    if before.top is None or after.top is None or not len(after.top):
        return NOT_TESTED
    rng = np.random.default_rng(0)
    before = _sample(before, rng)
    after = _sample(after, rng)
    old = len(before["top"])
    new = len(after["top"])
    if _too_few_for_an_alarm(old, new):
        return Shift(Verdict.TOO_FEW_IMAGES, images=new)
    both = Signals.of({name: np.concatenate([before[name], after[name]]) for name in before})
    statistics = _statistics(both, scalar_signals(both, calibration.model), old, rng)

    table = np.column_stack([statistic.values for statistic in statistics])
    median, spread = median_and_reach(table, _TINY * table.std(axis=0))
    table = (table - median) / np.where(spread > 0, spread, np.inf)
    p_values = (table.max(axis=1)[:, None] >= table[0]).mean(axis=0)
    farthest_first = [statistics[i] for i in np.argsort(-table[0]) if p_values[i] <= FALSE_ALARM_RATE]
    moved = {statistic.name: statistic.change for statistic in farthest_first}
    return _result(float(p_values.min()), moved, after, sharpness(before))


def _detect_in_one(calibration: Calibrated, shared: SharedSignals) -> Shift:
    known = _YARDSTICKS.setdefault(calibration.signals, {})
    names = tuple(shared.before)
    if names not in known:
        known[names] = Yardstick(shared.before, len(calibration.classes), calibration.model)
    p_value, moved = known[names].test(shared.after)
    return _result(p_value, moved, shared.after, known[names].sharpness)


def _result(p_value: float, moved: dict[str, float], new: Signals, old_sharpness: float | None) -> Shift:
    own_sharpness = sharpness(new)
    return Shift(
        Verdict.SHIFT if moved else Verdict.NO_SHIFT,
        p_value=p_value,
        moved=moved,
        tested=tuple(kind for name, kind in _KINDS_OF_SIGNAL.items() if name in new),
        images=len(new["top"]),
        bands=0 if new.bands is None else new.bands.shape[1],
        sharpness=own_sharpness / old_sharpness if own_sharpness and old_sharpness else None,
    )


def _thinned_to_overlap(
    shared: SharedSignals, old_weights: np.ndarray, new_weights: np.ndarray
) -> SharedSignals:
    """Parts of both sides that are drawn alike, if the weights are the true likelihood ratios.

    With densities p and p * w, keeping old images with chance min(1, w / c) and new ones with chance
    min(1, c / w) leaves p * min(w, c) on both sides.
    """
    rng = np.random.default_rng(0)
    pivot = np.median(np.concatenate([old_weights, new_weights])) or old_weights.max()
    old = rng.random(len(old_weights)) * pivot < old_weights
    new = rng.random(len(new_weights)) * new_weights < pivot
    return SharedSignals(shared.before.rows(old), shared.after.rows(new))


def _too_few_for_an_alarm(old: int, new: int) -> bool:
    """Whether there are so few ways to assign the images that none could be rare enough."""
    needed = round(1 / FALSE_ALARM_RATE)
    return not old or (old + new < needed and math.comb(old + new, new) < needed)


def _sample(signals: Signals, rng: np.random.Generator) -> Signals:
    count = len(signals["top"])
    if count <= MOST_TESTED:
        return signals
    return signals.rows(np.sort(rng.choice(count, MOST_TESTED, replace=False)))


def _statistics(
    both: Signals, scalars: dict[str, np.ndarray], old: int, rng: np.random.Generator
) -> list[_Statistic]:
    """`both` holds the `old` calibration images and then the new ones."""
    assignments = _assignments(old, len(both["top"]), rng)
    statistics = [_class_mix(both["top"], old, assignments)]
    scores = _scores(np.column_stack(list(scalars.values())))
    sums = np.abs(_sums(scores.reshape(len(scores), -1), assignments)).reshape(-1, *scores.shape[1:])
    for column, (name, values) in enumerate(scalars.items()):
        level, low_tail, high_tail, distance, spread = sums[:, :, column].T
        usual_spread = values[:old].std(dtype=np.float64) or 1.0
        change = (values[old:].mean(dtype=np.float64) - values[:old].mean(dtype=np.float64)) / usual_spread
        statistics += [
            _Statistic(name, each, float(change)) for each in (level, low_tail, high_tail, distance)
        ]
        widening = values[old:].std(dtype=np.float64) / usual_spread - 1
        statistics.append(_Statistic(f"spread of the {name}", spread, float(widening)))
    if both.embedding is not None:
        statistics.append(_embedding(both.embedding, old, assignments, rng))
    return statistics


def _assignments(old: int, total: int, rng: np.random.Generator) -> _Assignments:
    """Random blocks of images change sides whole. That is as valid as for single images, and quicker."""
    size = max(1, min(old, total - old) // _BLOCKS_A_SIDE)
    sides = [np.arange(old), np.arange(old, total)]
    if size > 1:
        sides = [rng.permutation(side)[len(side) % size :] for side in sides]
    blocks = np.concatenate(sides).reshape(-1, size)
    true = min(np.split(np.arange(len(blocks)), [len(sides[0]) // size]), key=len)
    return _Assignments(blocks, np.vstack([true, _drawn(len(blocks), len(true))]))


@lru_cache(maxsize=4)
def _drawn(blocks: int, count: int) -> np.ndarray:
    """Random choices of `count` blocks. A service tests batches of the same few sizes again and again."""
    rng = np.random.default_rng(0)
    return np.array(
        [rng.choice(blocks, count, replace=False, shuffle=False) for _ in range(_ASSIGNMENTS - 1)]
    )


def _sums(features: np.ndarray, assignments: _Assignments) -> np.ndarray:
    """The sum (assignments, features) of the centred features over each assignment's images."""
    of_blocks = features[assignments.blocks].sum(axis=1)
    centred = of_blocks - of_blocks.mean(axis=0)
    parts = []
    for part in np.array_split(assignments.chosen, 1 + _ASSIGNMENTS * len(centred) // _MEMBERS_AT_ONCE):
        members = np.zeros((len(part), len(centred)), dtype=np.float32)
        members[np.arange(len(part))[:, None], part] = 1
        parts.append(members @ centred)
    return np.vstack(parts)


def _scores(values: np.ndarray) -> np.ndarray:
    """Five scores (images, 5, signals) of each value: its level, its two tails, its distance and its spread.

    Four are of its rank. Ranks cannot tell one image far out from the most extreme calibration image.
    """
    ranks = np.column_stack([_mean_ranks(column) for column in values.T])
    share = (ranks / (len(values) + 1)).astype(np.float32)
    distance = ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-30)).astype(np.float32)
    return np.stack([share, np.log(share), np.log1p(-share), distance, np.square(share - 0.5)], axis=1)


def _mean_ranks(values: np.ndarray) -> np.ndarray:
    """As scipy.stats.rankdata, whose import would take longer than the rest of a small `predict`."""
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[which]


def _class_mix(top: np.ndarray, old: int, assignments: _Assignments) -> _Statistic:
    """Pearson's statistic of the predicted classes. Its change is the share of images that changed class."""
    _, classes, counts = np.unique(top, return_inverse=True, return_counts=True)
    of_blocks = classes[assignments.blocks]
    found = np.array(
        [np.bincount(of_blocks[each].ravel(), minlength=len(counts)) for each in assignments.chosen]
    )
    expected = counts * found[0].sum() / len(top)
    old_counts = np.bincount(classes[:old], minlength=len(counts))
    change = np.abs((counts - old_counts) / (len(top) - old) - old_counts / old).sum() / 2
    return _Statistic(
        "class mix", np.sqrt((np.square(found - expected) / expected).sum(axis=1)), float(change)
    )


def _embedding(
    embedding: np.ndarray, old: int, assignments: _Assignments, rng: np.random.Generator
) -> _Statistic:
    """The distance between the two means, along a few hundred random directions if the embedding is wider."""
    width = embedding.shape[1]
    basis = np.eye(width, dtype=np.float32)
    if width > _EMBEDDING_DIRECTIONS:
        basis = rng.standard_normal((width, _EMBEDDING_DIRECTIONS), dtype=np.float32)
    parts = np.array_split(embedding, -(-len(embedding) // _ROWS_AT_ONCE))
    projected = np.concatenate([part.astype(np.float32) @ basis for part in parts])
    distance = np.linalg.norm(projected[old:].mean(axis=0) - projected[:old].mean(axis=0))
    spread = np.sqrt(projected[:old].var(axis=0).sum()) or 1.0
    return _Statistic(
        "embedding", np.linalg.norm(_sums(projected, assignments), axis=1), float(distance / spread)
    )
