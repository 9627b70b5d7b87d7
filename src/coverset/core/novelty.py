"""Flag the images that are unlike any calibration image."""

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.rows import centred_logits

_MOST_COMPARED = 500
_MOST_DIRECTIONS = 128
_SCREEN = 8
_VALUES_AT_ONCE = 1 << 18
_TINY = 1e-6


def unusual_rows(calibration: Calibrated, new: Outputs) -> np.ndarray | None:
    """Which images (n,) lie farther from every calibration image than any of those lies from its nearest.

    That is judged in the embedding, or else the logits, and in the band statistics. Without a shift, each flags
    about one image in as many as are compared. None if there is nothing to compare.
    """
    old = calibration.signals
    flags = []
    for name in ("embedding", "bands"):
        if old.comparable(name, new.signals):
            flags.append(_beyond(old[name], new.signals[name], standardise=name == "bands"))
    if isinstance(calibration, Calibration) and (old.embedding is None or new.signals.embedding is None):
        flags.append(_beyond(calibration.sample, new.logits, kind=calibration.kind))
    return np.any(flags, axis=0) if flags else None


def _beyond(
    old: np.ndarray, new: np.ndarray, standardise: bool = False, kind: str | None = None
) -> np.ndarray:
    """`kind` says that the rows are outputs."""

    def flat(rows: np.ndarray) -> np.ndarray:
        return centred_logits(rows, kind) if kind else rows.reshape(len(rows), -1).astype(np.float32)

    count = min(len(old), _MOST_COMPARED)
    known = flat(old[np.arange(count) * len(old) // count])
    centre = known.mean(axis=0)
    spread = known.std(axis=0) + _TINY if standardise else None
    basis = None
    if known.shape[1] > _MOST_DIRECTIONS:
        basis = np.random.default_rng(0).standard_normal((known.shape[1], _MOST_DIRECTIONS), dtype=np.float32)

    def placed(rows: np.ndarray) -> np.ndarray:
        scaled = rows - centre if spread is None else (rows - centre) / spread
        return scaled if basis is None else scaled @ basis

    points = placed(known)
    lengths = _squared_lengths(points)
    apart = _distances_less_lengths(points, points)
    np.fill_diagonal(apart, np.inf)
    # Rounding must not flag an image that equals a calibration image.
    limit = (apart.min(axis=0) + lengths).max() + _TINY * (1 + lengths.max())
    flags = np.zeros(len(new), dtype=bool)
    step = max(1, _VALUES_AT_ONCE // max(known.shape[1], _MOST_DIRECTIONS))
    for start in range(0, len(new), step):
        rows = placed(flat(new[start : start + step]))
        # Most images are near one of a few points, and need no more be compared.
        far = np.flatnonzero(_squared_to_nearest(rows, points[::_SCREEN]) > limit)
        flags[start + far] = _squared_to_nearest(rows[far], points) > limit
    return flags


def _squared_to_nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    return _distances_less_lengths(rows, points).min(axis=0) + _squared_lengths(rows)


def _distances_less_lengths(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Squared distances (points, rows), less each row's squared length, which does not change its nearest."""
    distances = (-2 * points) @ rows.T
    distances += _squared_lengths(points)[:, None]
    return distances


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
