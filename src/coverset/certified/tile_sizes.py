"""The sizes of image that a certificate was made on. A radius and its noise mean something else at another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverset.core.errors import CoversetError

# Tiles may be cut a little unevenly. Sides that vary more than this are those of photos.
_UNEVEN = 1.25


@dataclass(frozen=True)
class TileSizes:
    """The least and the greatest height and width. `tiled` images have one size, or nearly."""

    smallest: tuple[int, int]
    largest: tuple[int, int]
    tiled: bool

    @classmethod
    def of(cls, sizes: np.ndarray) -> TileSizes:
        """From each image's height and width (n, 2)."""
        smallest = sizes.min(axis=0)
        largest = sizes.max(axis=0)
        tiled = bool((largest <= _UNEVEN * smallest).all())
        return cls(tuple(smallest.tolist()), tuple(largest.tolist()), tiled)

    def include(self, size: Sequence[int]) -> bool:
        return all(
            low <= side <= high for low, side, high in zip(self.smallest, size, self.largest, strict=True)
        )

    def check_some(self, sizes: Sequence[Sequence[int]]) -> None:
        """Refuse images of which not one has the tiles' size."""
        if self.tiled and sizes and not any(map(self.include, sizes)):
            raise CoversetError(
                f"The certificate was made on tiles of {self.largest[0]} x {self.largest[1]} pixels, but these "
                f"are {sizes[0][0]} x {sizes[0][1]}. Cut them to that size, or certify on tiles of this one."
            )
