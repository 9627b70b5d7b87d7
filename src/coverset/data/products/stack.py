"""A product's bands as one VRT, on one grid and with their names and units."""

from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import Resampling

from coverset.core.errors import CoversetError, naming, rounded
from coverset.core.image_record import RESOLUTION_TOLERANCE
from coverset.data.grids import Grid, warped
from coverset.data.products.product import Band
from coverset.data.raster_files import open_scene
from coverset.data.rasters import block_row_bytes, open_raster

# Pixels whose sides differ by less than this share are of one resolution.
_ALIKE = 0.02
_LEAST_OVERLAP = 0.5


class Stack(NamedTuple):
    """`xml` opens as a raster. `row_bytes` is what a row of its files' blocks takes when it is decoded."""

    xml: str
    row_bytes: int


class _Layer(NamedTuple):
    """A band, with what its file says filled in."""

    band: Band
    grid: Grid
    dtype: str
    row_bytes: int


def stacked(bands: tuple[Band, ...], resolution: float | None, every_band: tuple[Band, ...]) -> Stack:
    """At `resolution` in metres, or else at that of the finest band. None is finer than `every_band` allows."""
    layers = [_layer(band, sum(other.file == band.file for other in every_band) == 1) for band in bands]
    grid = _finest(layers)
    own = grid.resolution
    if resolution and own and abs(resolution / own - 1) > _ALIKE:
        finest = _finest([_layer(band, False) for band in every_band]).resolution or own
        if finest > resolution * RESOLUTION_TOLERANCE:
            raise CoversetError(
                f"Its pixels are {rounded(finest)} m, too coarse for a model of {rounded(resolution)} m."
            )
        grid = grid.coarser(resolution / own)
    root = _dataset(grid)
    for layer in layers:
        with naming(layer.band.file):
            _check_overlap(layer.grid, grid)
            _add_band(root, layer, grid)
    return Stack(tostring(root, "unicode"), sum(layer.row_bytes for layer in layers))


def on_grid(band: Band, grid: Grid, resampling: Resampling) -> str:
    """The XML of one band of codes on `grid`. They are 0 where it does not reach."""
    root = _dataset(grid)
    _add_band(root, _layer(replace(band, nodata=0), False), grid, resampling)
    return tostring(root, "unicode")


def _finest(layers: list[_Layer]) -> Grid:
    return min((layer.grid for layer in layers), key=lambda grid: grid.resolution or 1 / grid.shape[1])


def _layer(band: Band, alone: bool) -> _Layer:
    with open_scene(band.file) as raster:
        if alone and raster.count > 1:
            raise CoversetError(f"{band.file} has {raster.count} bands, so it is not the file of one band.")
        place = band.index - 1
        own = {
            "scale": raster.scales[place],
            "offset": raster.offsets[place],
            "nodata": raster.nodatavals[place],
        }
        filled = replace(band, **{name: value for name, value in own.items() if getattr(band, name) is None})
        return _Layer(filled, Grid.of(raster), raster.dtypes[place], block_row_bytes(raster, band.index))


def _dataset(grid: Grid) -> Element:
    root = Element("VRTDataset", rasterXSize=str(grid.shape[1]), rasterYSize=str(grid.shape[0]))
    if grid.crs:
        SubElement(root, "SRS").text = grid.crs.to_wkt()
    if not grid.transform.is_identity:
        SubElement(root, "GeoTransform").text = ",".join(map(repr, map(float, grid.transform.to_gdal())))
    return root


def _add_band(root: Element, layer: _Layer, grid: Grid, resampling: Resampling = Resampling.average) -> None:
    band = layer.band
    number = len(root.findall("VRTRasterBand")) + 1
    element = SubElement(
        root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[layer.dtype]], band=str(number)
    )
    said = {"Description": band.name, "NoDataValue": band.nodata, "Scale": band.scale, "Offset": band.offset}
    for tag, value in said.items():
        if value is not None:
            SubElement(element, tag).text = str(value)
    source = SubElement(element, "SimpleSource")
    name, index = band.file, band.index
    inner = ~grid.transform @ layer.grid.transform
    height, width = layer.grid.shape
    if layer.grid.crs != grid.crs or not inner.is_rectilinear or min(inner.a, inner.e) < 1 - 1e-6:
        name, index = _warped(layer, grid, resampling), 1
    else:  # a coarser band repeats its pixels, which is quicker without warping
        SubElement(source, "SrcRect", _rectangle(0, 0, width, height))
        SubElement(source, "DstRect", _rectangle(inner.c, inner.f, inner.a * width, inner.e * height))
    SubElement(source, "SourceFilename", relativeToVRT="0", shared="0").text = name
    SubElement(source, "SourceBand").text = str(index)


def _warped(layer: _Layer, grid: Grid, resampling: Resampling) -> str:
    """The band by itself comes first, so that GDAL knows its nodata and leaves that out of an average."""
    alone = _dataset(layer.grid)
    # Whole numbers would be rounded from a sum's last bits, and so differently under another offset.
    _add_band(alone, layer._replace(dtype="float32") if layer.dtype.endswith("int16") else layer, layer.grid)
    with open_raster(tostring(alone, "unicode"), "VRT") as raster:
        return warped(raster, grid, resampling)


def _rectangle(left: float, top: float, width: float, height: float) -> dict[str, str]:
    sides = {"xOff": left, "yOff": top, "xSize": width, "ySize": height}
    return {name: str(round(side, 6)) for name, side in sides.items()}


def _check_overlap(own: Grid, grid: Grid) -> None:
    if own.share_of(grid) < _LEAST_OVERLAP:
        raise CoversetError(
            "It shows other ground than the other bands, so these may be tiles. Mosaic tiles in a VRT."
        )
