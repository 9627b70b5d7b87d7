"""Whether a model's outputs are logits or probabilities, and whether any of the probabilities are missing."""

import numpy as np

from coverset.core.errors import CoversetError

KINDS = ("logits", "probabilities")
# Room for probabilities kept in bfloat16, or for a few that were rounded.
SUM_TOLERANCE = 0.03
# Fewer independent logits than this may all lie in 0..1 by chance.
ENOUGH_TO_TELL = 50
_SAMPLE_ROWS = 64
_ROUNDING_STEPS = (0.0001, 0.001, 0.01)
# A row that lost more than this to rounding no longer says what the model thought.
_MOST_LOST = 0.5
_FEWEST_DISTINCT_ROWS = 4
_IF_LOGITS = 'If they are logits, say so with `kind="logits"`.'


def is_probability(values: np.ndarray) -> np.ndarray:
    """Which rows could be probabilities, perhaps rounded to as few as two decimals."""
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    total = np.einsum("ij->i", values)  # sum is slow on short rows, and warns of inf - inf
    if values.shape[1] == 1:
        return (total >= 0) & (total <= 1)
    valid = (total >= 1 - SUM_TOLERANCE) & (total <= 1 + SUM_TOLERANCE)
    if not values.min(initial=0) >= 0:
        possible = values.min(axis=1) >= 0
        if not possible.any():
            return possible
        valid &= possible
        total = np.where(possible, total, np.nan)
    if not valid.all():
        near = np.flatnonzero(~valid & (np.abs(total - 1) <= _MOST_LOST))
        valid[near] = _rounding_explains(values[near], total[near])
    return valid


def _rounding_explains(values: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Whether each row is as near to a sum of 1 as rounding to its own decimals can leave it."""
    step = np.zeros(len(values))
    for size in _ROUNDING_STEPS:
        step[np.abs(values - size * np.round(values / size)).max(axis=1) < 2e-7] = size
    # Any value may have been rounded down, but a 0 was not rounded up.
    count = np.where(total < 1, values.shape[1], np.count_nonzero(values, axis=1))
    return np.abs(total - 1) <= count * step / 2 + 1e-6


def _plainly_sum_to_one(values: np.ndarray) -> bool:
    """Whether every row does so with room to spare, so that the order of its sum cannot matter."""
    total = np.einsum("ij->i", values)
    room = SUM_TOLERANCE / 2
    return bool(total.min(initial=1) > 1 - room and total.max(initial=1) < 1 + room)


def check_probabilities(values: np.ndarray, first: int, *, none_negative: bool = False) -> None:
    """Refuse a row that is not probabilities. `first` is the number of the first row."""
    if _plainly_sum_to_one(values) and (none_negative or values.min(initial=0) >= 0):
        return
    valid = is_probability(np.ascontiguousarray(values))
    if valid.all():
        return
    place = int(np.argmin(valid))
    row = values[place]
    if row.min() >= 0 and row.sum() < 1:
        remedy = (
            "Part of its probability is missing, as when only the top classes are kept or the values are "
            "rounded too far. Save every class's output, with all its digits."
        )
    elif row.min() >= 0 and row.sum() <= 1 + _MOST_LOST:
        remedy = "If the values were rounded, digits are missing: save them all."
    else:
        remedy = "Give logits or probabilities throughout."
    raise CoversetError(
        f"Probabilities were expected, but row {first + place} sums to {row.sum():.4g} and its "
        f"least value is {row.min():.4g}. {remedy}"
    )


def guess_kind(values: np.ndarray) -> str:
    """Whether `values` (n, columns) are "logits" or "probabilities".

    Raises:
        CoversetError: they look like probabilities that are incomplete or on another scale.
    """
    kind = likely_kind(values)
    doubt = why_not_logits(values) if kind == "logits" else None
    if doubt:
        raise CoversetError(f"{doubt} {_IF_LOGITS}")
    return kind


def likely_kind(values: np.ndarray) -> str:
    """The kind is "probabilities" if most rows could be that, and otherwise "logits"."""
    if values.shape[1] == 1:
        return "logits" if ((values < 0) | (values > 1)).any() else "probabilities"
    sample = _sample(values)
    if len(sample) == 0 or np.count_nonzero(sample < 0) > sample.size // 4:
        return "logits"
    return "probabilities" if 2 * np.count_nonzero(is_probability(sample)) > len(sample) else "logits"


def why_not_logits(values: np.ndarray) -> str | None:
    """What outputs that are not plain probabilities look like, if they do not look like logits either."""
    if len(values) < _FEWEST_DISTINCT_ROWS or values[0, 0] < 0:
        return None
    sample = _sample(values)
    if not (sample.min() >= 0 and sample.max() < np.inf):
        return None
    sample = sample.astype(np.float64)
    if values.shape[1] == 1:
        percent = len(values) >= ENOUGH_TO_TELL and values.min() >= 0 and 50 < values.max() <= 100
        return "These outputs look like percentages. Divide them by 100." if percent else None
    totals = sample.sum(axis=1)
    usual = np.median(totals)
    if _is_incomplete(sample, totals) and not are_percentages(sample):
        return (
            f"These outputs look like probabilities with a part missing: rows sum to as little as "
            f"{totals.min():.3g}, as when only the top classes are kept or the values are rounded too far. "
            "Save every class's output, with all its digits."
        )
    steady_sum = sample.min() < 0.1 * sample.mean() and totals.std() <= 0.02 * usual
    if are_percentages(sample) or (steady_sum and _is_varied(sample)):
        return f"These outputs look like shares of {usual:.4g}. Divide each row by its sum."
    return None


def _is_incomplete(sample: np.ndarray, totals: np.ndarray) -> bool:
    if sample.size < ENOUGH_TO_TELL:
        return False
    if sample.max() <= 1:
        return bool(np.mean(totals <= 1 + SUM_TOLERANCE) >= 0.8 and np.ptp(totals) > 0)
    each_has_zeros = (sample == 0).any(axis=1).all()
    return bool(each_has_zeros and 50 <= totals.max() <= 100 * (1 + SUM_TOLERANCE) and _is_varied(sample))


def are_percentages(values: np.ndarray, expected: bool = False) -> bool:
    """Whether the rows sum to 100. Unless probabilities are `expected`, a few such rows may be chance."""
    if values.shape[1] == 1 or len(values) == 0 or values[0, 0] < 0:
        return False
    if not abs(np.einsum("i->", values[0], dtype=np.float64, casting="unsafe") - 100) <= 100 * _MOST_LOST:
        return False
    sample = _sample(values)
    if not 1 < sample.max() <= 100 or sample.min() < 0:
        return False
    shares = sample.astype(np.float64) / 100
    valid = is_probability(shares)
    if expected:
        return bool(valid.mean() > 0.5)
    # Four logits of about 25 sum to about 100, but do not come near 0 or keep their sum exactly.
    exact = np.abs(shares.sum(axis=1) - 1).max() < 0.002
    return bool(valid.mean() > 0.9 and _is_varied(shares) and (exact or shares.min() < 0.1 * shares.mean()))


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: max(1, len(values) // _SAMPLE_ROWS)]


def _is_varied(sample: np.ndarray) -> bool:
    """False for a few made-up rows such as [9, 0, 0], whose sums tell nothing."""
    spread = sample[np.count_nonzero(sample, axis=1) > 1]
    return len(np.unique(spread.max(axis=1))) >= _FEWEST_DISTINCT_ROWS
