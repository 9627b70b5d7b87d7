"""Write rasters with tags, and see what a model gets of them."""

import warnings

import numpy as np
import rasterio
from image_files import write_raster
from rasterio.enums import ColorInterp

from coverset.core.steps import Steps, in_own_units
from coverset.data.sources import open_source
from coverset.execution.reading import Reader


def flat(levels, dtype, side=8):
    """An image with one level in each band."""
    return np.tile(np.array(levels, dtype=dtype)[:, None, None], (side, side))


def tagged(path, values, names=None, *, colours=None, scale=None, offset=None, **options):
    write_raster(path, values, names, **options)
    with warnings.catch_warnings(action="ignore"), rasterio.open(path, "r+") as raster:
        if colours:
            raster.colorinterp = [ColorInterp[name] for name in colours.split()]
        if scale is not None:
            raster.scales = np.broadcast_to(scale, len(values)).tolist()
        if offset is not None:
            raster.offsets = np.broadcast_to(offset, len(values)).tolist()
    return path


def read_all(images, *, said=None, expected=None, count=None, **steps):
    """The finished reader of a model with these `steps`, and its images."""
    settings = Steps(**steps)
    source = open_source(images, **said or {}).expecting(expected)
    reader = Reader(source, settings, count or settings.band_count)
    loaded = list(reader.read(range(len(source))))
    reader.finish(np.zeros(0))
    return reader, loaded


def first_of(images, **options):
    return read_all(images, **options)[1][0]


def levels(images, **options):
    """The mean of each band that the model gets of the first image."""
    return np.nanmean(in_own_units(first_of(images, **options).values), axis=(1, 2)).tolist()


def record_of(images, **options):
    return read_all(images, **options)[0].image_record


def write_vrt(path, source, bands=1, side=8):
    parts = [
        f'<VRTRasterBand dataType="UInt16" band="{band}"><SimpleSource><SourceFilename relativeToVRT="1">{source}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band in range(1, bands + 1)
    ]
    path.write_text(f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{"".join(parts)}</VRTDataset>')
    return path
