"""Make sure that a raster's values are a model's outputs, and not those of an image."""

import threading

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.kinds import SUM_TOLERANCE, is_probability
from coverset.data.pictures import Units

# What the shares of a pixel's classes sum to, as they are commonly stored.
_WHOLE_TOTALS = np.array([1, 100, 200, 250, 254, 255, 1000, 10_000, 32_767, 65_535])
_FLOAT_TOTALS = np.array([1, 100, 255, 10_000])
# Tables of these totals are read as they stand.
_TABLE_TOTALS = (1, 100)
# Resampling may spoil the sums along an edge.
_MOST_SHARE_THAT_STRAY = 0.1
# A first block may be mostly edge, so that share is of at least this many pixels.
_FIRST_PIXELS = 1 << 20


class PixelValues:
    """Turns the blocks of one raster into probabilities, or into logits if `kind` says that they are.

    Threads may share it.

    Attributes:
        kind: what `convert` returns.
    """

    def __init__(
        self, dtype: np.dtype, tags: tuple[Units, ...] | None, kind: str | None, pixels: int
    ) -> None:
        self.kind = kind or "probabilities"
        self._stated = kind is not None
        self._whole = dtype.kind in "iu"
        self._tags = None if tags is None else np.array(tags, dtype=np.float32)
        self._total: float | None = None
        self._pixels = 0
        self._straying = 0
        self._first_pixels = min(pixels, _FIRST_PIXELS)
        self._lock = threading.Lock()

    def in_units(self, stored: np.ndarray) -> np.ndarray:
        """Stored values (n, bands) after the scale and offset tags."""
        values = stored.astype(np.float32, copy=False)
        return values if self._tags is None else (values + self._tags[:, 1]) / self._tags[:, 0]

    def convert(self, values: np.ndarray) -> np.ndarray:
        """A block's valid pixels (n, bands), from `in_units`.

        Raises:
            CoversetError: the pixels so far are no probabilities.
        """
        if self.kind == "logits" or not len(values):
            return values
        if values.shape[1] == 1:
            return self._of_one_band(values)
        sums = np.einsum("ij->i", values)  # sum is slow on short rows
        if self._total is None:
            totals = _WHOLE_TOTALS if self._whole else _FLOAT_TOTALS
            self._total = float(totals[np.abs(totals - np.median(sums)).argmin()])
        self._check_sums(values, sums, self._total)
        # Rounding makes a total of 255 hard to tell from 254 or 250.
        if self._whole and self._total not in _TABLE_TOTALS:
            return values / sums[:, None]
        shares = values if self._total == 1 else values / np.float32(self._total)
        if self._whole:
            _mend_strays(shares, sums / np.float32(self._total))
        return shares

    def _of_one_band(self, values: np.ndarray) -> np.ndarray:
        if self._whole and self._tags is None:
            raise CoversetError(
                "it has one band of whole numbers, which are no probabilities. Save floats, or give it a scale tag."
            )
        # A tag such as 0.003922 puts a certain pixel a little past 1.
        if values.min() < -1e-3 or values.max() > 1 + 1e-3:
            raise _no_probabilities(f"its values run from {values.min():.4g} to {values.max():.4g}")
        return values.clip(0, 1)

    def _check_sums(self, values: np.ndarray, sums: np.ndarray, total: float) -> None:
        if values.min() < 0:
            raise _no_probabilities(f"it holds {values.min():.4g}")
        if self._stated:
            return
        fitting = np.count_nonzero(np.abs(sums - total) <= self._slack(values.shape[1], total))
        with self._lock:
            self._pixels += len(sums)
            self._straying += len(sums) - int(fitting)
            allowed = min(self._pixels / 2, _MOST_SHARE_THAT_STRAY * max(self._pixels, self._first_pixels))
            refused = self._straying > allowed
        if refused:
            raise _no_probabilities(
                f"a pixel's bands sum to anything from {sums.min():.4g} to {sums.max():.4g}"
            )

    def _slack(self, bands: int, total: float) -> float:
        """How far rounding may move a sum: by one step in each band."""
        if not self._whole:
            return SUM_TOLERANCE * total
        step = 1 if self._tags is None else float(1 / np.abs(self._tags[:, 0]).min())
        return min(max(bands * step, SUM_TOLERANCE * total), total / 2)


def _mend_strays(shares: np.ndarray, sums: np.ndarray) -> None:
    """Divide by its sum each pixel that a table could not hold. The others must keep the very bits of a table's.

    Rounded values tie, so the least change to them would take a whole tie across a threshold.
    """
    doubtful = np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE / 2)
    strays = doubtful[~is_probability(np.ascontiguousarray(shares[doubtful]))]
    shares[strays] /= sums[strays, None]


def _no_probabilities(cause: str) -> CoversetError:
    return CoversetError(
        f"it is no raster of class probabilities: {cause}. An image needs a model, and a calibration that was "
        'made with it. If these are a model\'s outputs, say which with `kind="logits"` or `kind="probabilities"`, '
        "and give a value that stands for no data as `nodata=`."
    )
