"""Where a raster says that it holds no data."""

import numpy as np
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from coverset.data.pictures import either, is_nodata


class RasterMasks:
    """The masks of the bands at `indexes`. `alpha` is the band of transparency, if there is one.

    Attributes:
        exist: whether the raster marks nodata in any way.
        gdal_heeds_alpha: GDAL does so only after one or three other bands, of at most 16 bits.
    """

    def __init__(self, raster: DatasetReader, indexes: list[int], alpha: int | None) -> None:
        flags = raster.mask_flag_enums
        self._raster = raster
        self._alpha = alpha
        self._nodata: dict[int, float] = {}
        self._masked: dict[int, int] = {}
        for place, index in enumerate(indexes):
            own = set(flags[index - 1])
            if own == {MaskFlags.nodata}:  # GDAL would read the band again for its mask
                self._nodata[place] = raster.nodatavals[index - 1]
            elif not own & {MaskFlags.all_valid, MaskFlags.alpha}:
                self._masked[place] = index
        self.exist = bool(self._nodata or self._masked or alpha)
        self.gdal_heeds_alpha = MaskFlags.alpha in flags[0]

    def marked(self, stored: np.ndarray, window: Window | None) -> np.ndarray | None:
        """Which values (bands, h, w) the nodata tag or a mask leaves out, if any."""
        if not (self._nodata or self._masked):
            return None
        marked = np.zeros(stored.shape, dtype=bool)
        for place, nodata in self._nodata.items():
            marked[place] = is_nodata(stored[place], nodata)
        for place, index in self._masked.items():
            marked[place] = self._raster.read_masks(index, window=window) == 0
        return either(None, marked)

    def transparent(self, stored: np.ndarray, window: Window | None) -> np.ndarray | None:
        """Which values (bands, h, w) the alpha band leaves out."""
        if self._alpha is None:
            return None
        return np.broadcast_to(self._raster.read(self._alpha, window=window) == 0, stored.shape)
