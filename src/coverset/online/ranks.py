"""The rank of each new image among all the images before it, in time and space that do not grow.

Without drift, a new image is equally likely to take any place among the earlier ones. Some of the first images
are kept as the edges of bins, and only the number of places in each bin is counted. The chance of a bin is then
exactly its share of the places. Each image adds a place to its bin: with frozen counts, that would not hold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_EDGES = 47


@dataclass(frozen=True, eq=False)
class Bins:
    """For each signal, the edges (signals, bins - 1) and the number of places in each bin (signals, bins)."""

    edges: np.ndarray
    places: np.ndarray


class Spans(NamedTuple):
    """The shares of the places that lie below and up to each image's bin (images, signals).

    Its smoothed conformal p-value is uniform between them.
    """

    low: np.ndarray
    high: np.ndarray


def first_bins(values: np.ndarray, rng: np.random.Generator) -> Bins:
    """Bins from the reference `values` (images, signals). They are narrowest in the tails."""
    n, signals = values.shape
    odds = np.geomspace(1 / n, n, _MOST_EDGES)
    ranks = np.unique(np.rint((n + 1) * odds / (1 + odds)).astype(np.int64))
    edges = np.sort(_without_ties(values, rng), axis=0)[ranks - 1].T
    return Bins(edges, np.tile(np.diff(ranks, prepend=0, append=n + 1), (signals, 1)))


def place(bins: Bins, values: np.ndarray, rng: np.random.Generator) -> tuple[Spans, Bins]:
    """Place `values` (images, signals) one after another. Returns their spans, and the bins with them in."""
    keys = _without_ties(values, rng)
    chosen = np.column_stack([np.searchsorted(*pair) for pair in zip(bins.edges, keys.T, strict=True)])
    signals, count = bins.places.shape
    # (images + 1, signals, count + 1): the places below each border, before each image and after the last.
    below = np.zeros((len(values) + 1, signals, count + 1), dtype=np.int64)
    below[0, :, 1:] = bins.places.cumsum(axis=1)
    below[1:] = chosen[:, :, None] < np.arange(count + 1)
    below.cumsum(axis=0, out=below)
    image = np.arange(len(values))[:, None]
    signal = np.arange(signals)
    total = below[:-1, :, -1]
    spans = Spans(below[image, signal, chosen] / total, below[image, signal, chosen + 1] / total)
    return spans, Bins(bins.edges, np.diff(below[-1]))


def _without_ties(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """NumPy orders complex numbers by real part, then by imaginary part. So a random one breaks ties."""
    keys = np.where(np.isnan(values), np.inf, values).astype(np.complex128)
    keys.imag = rng.random(values.shape)
    return keys
