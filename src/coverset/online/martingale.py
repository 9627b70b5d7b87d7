"""A test martingale: a gambler whose wealth can only grow large if the images drift.

Without drift, the smoothed conformal p-values of a signal are independent and uniform, so by Ville's
inequality the wealth ever passes c with probability at most 1 / c.
"""

from bisect import bisect_left, bisect_right

import numpy as np

# The simple jumper (Vovk et al. 2021) bets on low, on no or on high p-values, and moves a share of its
# wealth between those at each step. A rare jumper loses little in calm times; a frequent one turns quickly.
_BETS = np.array([-1.0, 0.0, 1.0])
_JUMPS = np.array([1e-4, 1e-3, 1e-2])[:, None]
_AT_ONCE = 1 << 14


def fresh_wealth(signals: int) -> np.ndarray:
    """Log wealth (signals, jumpers, bets), which sums to 1."""
    return np.full((signals, len(_JUMPS), len(_BETS)), -np.log(signals * len(_JUMPS) * len(_BETS)))


def p_values(pool: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The smoothed p-value of each of `new` among the sorted `pool` and those before it, and the new pool.

    Each value must join the pool: against a frozen one, the p-values would not be independent.
    """
    if len(new) > _AT_ONCE:  # inserting into one long list would take quadratic time
        parts = []
        for start in range(0, len(new), _AT_ONCE):
            part, pool = p_values(pool, new[start : start + _AT_ONCE], rng)
            parts.append(part)
        return np.concatenate(parts), pool
    below, up_to = (np.searchsorted(pool, new, side) for side in ("left", "right"))
    earlier: list[float] = []
    for place, value in enumerate(new.tolist()):
        left, right = bisect_left(earlier, value), bisect_right(earlier, value)
        below[place] += left
        up_to[place] += right
        earlier.insert(right, value)
    shares = (below + rng.random(len(new)) * (up_to - below + 1)) / (len(pool) + 1 + np.arange(len(new)))
    return shares, np.insert(pool, np.searchsorted(pool, earlier), earlier)


def bet(log_wealth: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Play `p` (images, signals). Returns the new log wealth, and the log of its total after each image."""
    scale = np.logaddexp.reduce(log_wealth, axis=2, keepdims=True)
    shares, scales = np.exp(log_wealth - scale), np.empty((len(p), *scale.shape))
    for step, factors in enumerate(1 + _BETS * (p[:, :, None, None] - 0.5)):
        shares = ((1 - _JUMPS) * shares + _JUMPS / len(_BETS)) * factors
        growth = shares.sum(axis=2, keepdims=True)
        shares /= growth
        scale = scales[step] = scale + np.log(growth)
    return np.log(shares) + scale, np.logaddexp.reduce(scales.reshape(len(p), scale.size), axis=1)
