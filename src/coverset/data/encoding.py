"""How a file stores its values. A fault or noise reaches the model only after it is stored so."""

from dataclasses import dataclass

import numpy as np

# Where sensors and conversions clip: floats at 1, and counts of 8, 10, 12, 14, 15 and 16 bits.
_FULL_SCALES = (1, 255, 1023, 4095, 16_383, 32_767, 65_535)


@dataclass(frozen=True, eq=False)
class Encoding:
    """A value in the model's units is `stored * gain + bias`. Each is one number, or (bands, 1, 1).

    `bits` is given if the file uses fewer than its unsigned type has.
    """

    dtype: np.dtype
    gain: np.ndarray | float = 1.0
    bias: np.ndarray | float = 0.0
    bits: int | None = None

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest whole number that the file can hold."""
        if self.bits:
            return 0, 2**self.bits - 1
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """Float `values` (bands, h, w), rounded and clipped as the file would hold them."""
        if not self.whole:
            return values
        stored = np.clip(np.rint((values - self.bias) / self.gain), *self.limits)
        return (stored * self.gain + self.bias).astype(np.float32)

    def saturated(self, ends: np.ndarray) -> np.ndarray:
        """Whether each band's least and greatest value (bands, 2) is one at which it may have been clipped."""
        floors = (0, self.limits[0]) if self.whole else (0,)
        ceilings = (*_FULL_SCALES, self.limits[1]) if self.whole else _FULL_SCALES
        at_floor = self._is_one_of(ends, floors)
        at_ceiling = self._is_one_of(ends, ceilings)
        # Under a negative gain, the least value is the greatest that is stored.
        rising = np.ravel(self.gain) > 0
        low = np.where(rising, at_floor[:, 0], at_ceiling[:, 0])
        high = np.where(rising, at_ceiling[:, 1], at_floor[:, 1])
        return np.stack([low, high], axis=1)

    def _is_one_of(self, ends: np.ndarray, stored: tuple[int, ...]) -> np.ndarray:
        marks = np.array(stored, dtype=np.float64) * self.gain + self.bias
        slack = np.abs(self.gain) / 2 if self.whole else 0
        return (np.abs(ends[:, :, None] - marks) <= slack + 1e-6 * np.abs(marks)).any(axis=2)


EIGHT_BITS = Encoding(np.dtype(np.uint8), 1 / 255)
