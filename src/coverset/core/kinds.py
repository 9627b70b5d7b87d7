"""Whether a model's outputs are logits or probabilities."""

import numpy as np

# Room for probabilities kept in bfloat16 or rounded to two decimals.
_SUM_TOLERANCE = 0.03
# Fewer independent logits than this may all lie in 0..1 by chance.
ENOUGH_TO_TELL = 50


def is_probability(values: np.ndarray) -> np.ndarray:
    """Which rows could be probabilities."""
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    total = np.einsum("ij->i", values)  # sum is slow on short rows, and warns of inf - inf
    if values.shape[1] == 1:
        return (total >= 0) & (total <= 1)
    sums_to_one = (total >= 1 - _SUM_TOLERANCE) & (total <= 1 + _SUM_TOLERANCE)
    return sums_to_one if values.min(initial=0) >= 0 else sums_to_one & (values.min(axis=1) >= 0)


def guess_kind(values: np.ndarray) -> str:
    """Whether `values` (n, columns) are "logits" or "probabilities"."""
    if values.shape[1] == 1:
        return "logits" if ((values < 0) | (values > 1)).any() else "probabilities"
    sample = values[:: max(1, len(values) // 64)]
    if len(sample) == 0 or np.count_nonzero(sample < 0) > sample.size // 4:
        return "logits"
    return "probabilities" if 2 * np.count_nonzero(is_probability(sample)) > len(sample) else "logits"
