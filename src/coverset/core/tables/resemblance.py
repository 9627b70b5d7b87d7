"""Tell a model's outputs from other numbers by their values. Arrays here are samples (rows, columns)."""

from statistics import median_low

import numpy as np

from coverset.core.kinds import SUM_TOLERANCE

# With fewer rows, a column's spread says little.
FEWEST_ROWS = 10
# What float32 leaves of a sum of 1.
EXACT_SUM = 1e-6
_FEWEST_ROWS_TO_SUM = 5
_MOST_OTHER_COLUMNS = 16
_FEWEST_TOP_ROWS = 5
# Models rule a class out with -inf, or with a number as good as that.
_RULED_OUT = -1e4


def sum_error(sample: np.ndarray, totals: tuple[int, ...] = (1, 100)) -> float:
    """How far the rows are, on average and as a share, from summing to one of the `totals`."""
    if sample.size == 0 or sample.shape[1] < 2 or sample.min() < 0:
        return np.inf
    sums = sample.sum(axis=1)
    return float(min(np.abs(sums / total - 1).mean() for total in totals))


def columns_that_sum(sample: np.ndarray, certain: np.ndarray) -> np.ndarray | None:
    """A mask of the columns that are probabilities or percentages together, if some are.

    The `certain` ones are among them.
    """
    if len(sample) < _FEWEST_ROWS_TO_SUM:
        return None
    for total in (1, 100):
        kept = certain | ((sample.min(axis=0) >= 0) & (sample.max(axis=0) <= total))
        if kept.sum() > 1 and np.isfinite(sample[:, kept]).all():
            kept[kept] = _without_excess(sample[:, kept] / total, certain[kept])
            # Logits of one size can have a steady sum too, but stay away from 0.
            reach_zero = total == 1 or sample[:, kept].min(initial=100) < 5
            if reach_zero and sum_error(sample[:, kept], (total,)) <= SUM_TOLERANCE:
                return kept
    return None


def _without_excess(shares: np.ndarray, certain: np.ndarray) -> np.ndarray:
    """Drop, one by one, the column that best explains why the rows sum to more than 1."""
    kept = np.ones(shares.shape[1], dtype=bool)
    for _ in range(_MOST_OTHER_COLUMNS):
        excess = shares[:, kept].sum(axis=1) - 1
        # A class that is too rare to matter to the sum must not be the one that goes.
        matters = shares.mean(axis=0) > excess.mean() / (2 * _MOST_OTHER_COLUMNS)
        droppable = np.flatnonzero(kept & ~certain & matters)
        if excess.mean() <= max(EXACT_SUM, 0.5 * np.abs(excess).mean()) or not droppable.size:
            break
        left = (excess[:, None] - shares[:, droppable]).var(axis=0)
        if left.min() > excess.var() + 1e-12:
            break
        kept[droppable[left.argmin()]] = False
    return kept


def resemble(sample: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Which columns could be further classes of the model that gave `outputs`."""
    if len(sample) == 0 or len(outputs) == 0:
        return np.zeros(sample.shape[1], dtype=bool)
    values = _bounded(sample)
    known = _bounded(outputs)
    fits = ~_whole(values) | _whole(known).all()
    if len(sample) < FEWEST_ROWS:
        beyond_shares = ((values < 0) | (values > 1)).any(axis=0)
        return fits & beyond_shares & (np.abs(values).max(axis=0) <= 2 * np.abs(known).max())
    if known.min() >= 0 and known.max() <= 1:
        return fits & (values.min(axis=0) >= 0) & (values.max(axis=0) <= 1)
    spread = known.std(axis=0)
    centre = known.mean(axis=0)
    fits &= (values.std(axis=0) >= 0.5 * spread.min()) & (values.std(axis=0) <= 2 * spread.max())
    # A rare class lies below the others, and never far above.
    fits &= values.mean(axis=0) >= centre.min() - 5 * spread.max()
    fits &= values.mean(axis=0) <= centre.max() + spread.max()
    return fits & ((values.min(axis=0) < 0) | (known.min() >= 0))


def unlike_unlabelled_classes(sample: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Which columns that no label names do not behave as a class without images does."""
    absent = ~labelled & ~_ruled_out(sample)
    odd = ~resemble(sample, sample[:, labelled])
    if absent.sum() < labelled.sum():
        top_counts = np.bincount(sample.argmax(axis=1), minlength=sample.shape[1])
        odd |= top_counts >= max(_FEWEST_TOP_ROWS, 0.5 * len(sample) / sample.shape[1])
    return absent & odd


def unlike_the_rest(sample: np.ndarray) -> np.ndarray:
    """Which columns stand out so far from most that no model gave them."""
    values = _bounded(sample)
    usual_size = max(1, median_low(np.abs(values).max(axis=0).tolist()))
    largest = values.max(axis=0)
    whole = _whole(values)
    odd = whole & ~whole.all() & (largest > 0)
    if (values < 0).mean() > 0.2:
        odd |= (values.min(axis=0) >= 0) & (largest <= usual_size / 2) & (len(values) >= 2 * FEWEST_ROWS)
    return (odd | (largest > 4 * usual_size)) & ~_ruled_out(sample)


def _ruled_out(sample: np.ndarray) -> np.ndarray:
    """Columns that hold one value of at most 0 throughout, as a masked class or a reference class does."""
    return (sample == sample[0]).all(axis=0) & (sample[0] <= 0)


def _bounded(sample: np.ndarray) -> np.ndarray:
    usable = np.isfinite(sample) & (sample > _RULED_OUT)
    return sample if usable.all() else np.where(usable, sample, sample[usable].min(initial=0))


def _whole(values: np.ndarray) -> np.ndarray:
    return (values == np.round(values)).all(axis=0)
