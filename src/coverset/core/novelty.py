"""Flag the images that are unlike any calibration image."""

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.rows import centred_logits

_MOST_COMPARED = 500
_MOST_DIRECTIONS = 128
_SCREEN = 8
_ROWS_AT_ONCE = 4096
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
    spread = known.std(axis=0) + _TINY if standardise else np.float32(1)
    basis = None
    if known.shape[1] > _MOST_DIRECTIONS:
        basis = np.random.default_rng(0).standard_normal((known.shape[1], _MOST_DIRECTIONS), dtype=np.float32)

    def placed(rows: np.ndarray) -> np.ndarray:
        scaled = (rows - centre) / spread
        return scaled if basis is None else scaled @ basis

    points = placed(known)
    apart = _squared_distances(points, points)
    np.fill_diagonal(apart, np.inf)
    # Rounding must not flag an image that equals a calibration image.
    limit = apart.min(axis=1).max() + _TINY * (1 + np.square(points).sum(axis=1).max())
    flags = np.zeros(len(new), dtype=bool)
    for start in range(0, len(new), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        rows = placed(flat(new[part]))
        # Most images are near one of a few points, and need no more be compared.
        far = np.flatnonzero(_squared_distances(rows, points[::_SCREEN]).min(axis=1) > limit)
        flags[start + far] = _squared_distances(rows[far], points).min(axis=1) > limit
    return flags


def _squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    distances = rows @ (-2 * points.T)
    distances += np.square(points).sum(axis=1)
    distances += np.square(rows).sum(axis=1)[:, None]
    return distances
