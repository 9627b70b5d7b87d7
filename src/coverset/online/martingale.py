"""A test martingale for each signal: wealth that starts at 1, and can only grow large if the signal drifts.

Each bet is a distribution of the p-value under some drift. Its stake is multiplied by the chance that it gave
to the image's bin, over the chance without drift, which is a fair game. A drift may begin at any time, so part
of the wealth waits in reserve and is staked little by little. docs/streams.md has the proof of the bound.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverset.online.ranks import Spans


class Bet(NamedTuple):
    """A distribution function on 0..1, and its weight among the bets."""

    cdf: Callable[[np.ndarray], np.ndarray]
    weight: float


def _low(p: np.ndarray, power: float) -> np.ndarray:
    return p**power


def _high(p: np.ndarray, power: float) -> np.ndarray:
    return 1 - (1 - p) ** power


def _tilted(p: np.ndarray, slope: float) -> np.ndarray:
    return p - slope / 2 * p * (1 - p)


# A state file holds the stakes in this order. The first two are the bets of the simple jumper (Vovk et al. 2021).
BETS = (
    Bet(lambda p: _tilted(p, -1), 3),
    Bet(lambda p: _tilted(p, 1), 3),
    Bet(lambda p: _tilted(p, -0.5), 2),
    Bet(lambda p: _tilted(p, 0.5), 2),
    # One tail empties.
    Bet(lambda p: _low(p, 1.5), 2),
    Bet(lambda p: _high(p, 1.5), 2),
    Bet(lambda p: _low(p, 3), 1),
    Bet(lambda p: _high(p, 3), 1),
    # One tail fills.
    Bet(lambda p: _low(p, 0.55), 1),
    Bet(lambda p: _high(p, 0.55), 1),
    Bet(lambda p: _low(p, 0.25), 1),
    Bet(lambda p: _high(p, 0.25), 1),
    # A wider spread, and a narrower one.
    Bet(lambda p: (_low(p, 0.4) + _high(p, 0.4)) / 2, 1),
    Bet(lambda p: (p + p**2 * (3 - 2 * p)) / 2, 1),
)
_LOG_SHARES = np.log([bet.weight / sum(bet.weight for bet in BETS) for bet in BETS])
# After t images, the reserve is down to (1 + t / this) ** -0.5 of its start.
_RESERVE_IMAGES = 100


@dataclass(frozen=True, eq=False)
class Wealth:
    """The logs of each signal's stakes (signals, bets) and of its reserve (signals,)."""

    stakes: np.ndarray
    reserve: np.ndarray

    @property
    def log_total(self) -> np.ndarray:
        return np.logaddexp(np.logaddexp.reduce(self.stakes, axis=-1), self.reserve)


def first_wealth(signals: int) -> Wealth:
    """Half is staked at once, on a drift that is there from the start."""
    half = np.log(0.5)
    return Wealth(np.tile(half + _LOG_SHARES, (signals, 1)), np.full(signals, half))


def play(wealth: Wealth, spans: Spans, earlier: int) -> tuple[np.ndarray, Wealth]:
    """Bet on some images, after `earlier` others.

    Returns:
        The log of each signal's wealth after each image (images, signals), and the wealth after the last.
    """
    times = earlier + np.arange(len(spans.low) + 1)
    log_left = -0.5 * np.log((_RESERVE_IMAGES + times) / (_RESERVE_IMAGES + earlier))
    log_released = log_left[:-1] + np.log(-np.expm1(np.diff(log_left)))
    added = log_released[:, None, None] + wealth.reserve[:, None] + _LOG_SHARES

    ends = np.array(spans)
    up_to_low, up_to_high = np.stack([bet.cdf(ends) for bet in BETS], axis=-1)
    chances = up_to_high - up_to_low
    # Rounding may leave no chance at all to a bin at the very end of a long stream.
    log_factors = np.log(np.maximum(chances, np.finfo(float).tiny) / (spans.high - spans.low)[:, :, None])
    # stake = (stake + added) * factor for each image in turn, with the growth so far divided out.
    growth = log_factors.cumsum(axis=0)
    terms = np.concatenate([wealth.stakes[None], added - (growth - log_factors)])
    stakes = growth + np.logaddexp.accumulate(terms, axis=0)[1:]
    reserves = wealth.reserve + log_left[1:, None]
    return Wealth(stakes, reserves).log_total, Wealth(stakes[-1], reserves[-1])
