"""How a file stores its values. A fault or noise reaches the model only after it is stored so."""

from dataclasses import dataclass

import numpy as np

# Where sensors and conversions clip: floats at 1, and counts of 8, 10, 12, 14, 15 and 16 bits.
_FULL_SCALES = (1, 255, 1023, 4095, 16_383, 32_767, 65_535)


@dataclass(frozen=True, eq=False)
class Encoding:
    """A value in the model's units is `stored * gain + bias`. Each is one number, or (bands, 1, 1)."""

    dtype: np.dtype
    gain: np.ndarray | float = 1.0
    bias: np.ndarray | float = 0.0

    @property
    def whole(self) -> bool:
        return self.dtype.kind in "iu"

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """Float `values` (bands, h, w), rounded and clipped as the file would hold them."""
        if not self.whole:
            return values
        limits = np.iinfo(self.dtype)
        stored = np.clip(np.rint((values - self.bias) / self.gain), limits.min, limits.max)
        return (stored * self.gain + self.bias).astype(np.float32)

    def saturated(self, ends: np.ndarray) -> np.ndarray:
        """Whether each band's least and greatest value (bands, 2) is one at which it may have been clipped."""
        stored = ((ends[:, None] - self.bias) / self.gain)[:, 0]
        floors = [0]
        ceilings = list(_FULL_SCALES)
        if self.whole:
            stored = np.rint(stored)
            floors.append(np.iinfo(self.dtype).min)
            ceilings.append(np.iinfo(self.dtype).max)
        at_floor = np.isclose(stored[:, :1], floors, rtol=1e-6, atol=0).any(axis=1)
        at_ceiling = np.isclose(stored[:, 1:], ceilings, rtol=1e-6, atol=0).any(axis=1)
        return np.stack([at_floor, at_ceiling], axis=1)


EIGHT_BITS = Encoding(np.dtype(np.uint8), 1 / 255)
