"""Sentinel-2 SAFE products. GDAL's driver reads their XML, and says which file holds each band."""

import re
from pathlib import Path

from rasterio.errors import RasterioError

from coverset.core.bands import PRESETS, find_band
from coverset.core.errors import CoversetError
from coverset.data.file_names import is_remote
from coverset.data.products.listing import files_in, is_collection
from coverset.data.products.product import Band, Product
from coverset.data.raster_files import gdal_name, suffix_of
from coverset.data.rasters import open_raster

_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml")
_BAND_FILE = re.compile(r"_(B\d\d|B8A|SCL)(_\d+m)?\.jp2$")
_BANDS = PRESETS["sentinel2-l1c"]


def sentinel2_name(name: str) -> str | None:
    """What GDAL's driver opens, if this is a SAFE folder, its XML, or an archive of it."""
    path = Path(name)
    if _METADATA.fullmatch(path.name):
        return gdal_name(name)
    if path.is_dir():
        # Unzipping may have put the product into a folder of its own name.
        found = [
            str(file.absolute()) for file in (*path.glob("MTD_MSIL*.xml"), *path.glob("*.SAFE/MTD_MSIL*.xml"))
        ]
    elif is_collection(name):
        found = [file.path for file in files_in(name) if _METADATA.fullmatch(file.name)]
    elif is_remote(name) and (level := re.match(r"S2._MSIL(1C|2A)_", path.name)):
        folder = f"/vsizip/{gdal_name(name).removeprefix('/vsizip/')}/{path.stem.removesuffix('.SAFE')}.SAFE"
        inside = {".zip": folder, ".safe": gdal_name(name).rstrip("/")}.get(suffix_of(name))
        found = [f"{inside}/MTD_MSIL{level[1]}.xml"] if inside else []
    else:
        found = []
    if len(found) > 1:
        raise CoversetError(f"{name} holds {len(found)} Sentinel-2 products. Give one at a time.")
    return found[0] if found else None


def sentinel2(metadata: str) -> Product:
    """The bands that have files, as reflectances whatever the product's baseline."""
    files: dict[str, str] = {}
    offsets: dict[str, float] = {}
    try:
        with open_raster(metadata, "SENTINEL2") as product:
            tags = product.tags()
            parts = [name for name in product.subdatasets if ":TCI:" not in name]
        for part in parts:  # the finest come first
            with open_raster(part, "SENTINEL2") as raster:
                files = {
                    match[1]: file for file in raster.files if (match := _BAND_FILE.search(file))
                } | files
                offsets |= _offsets([raster.tags(index) for index in raster.indexes])
    except RasterioError as error:
        raise CoversetError(f"It is no whole Sentinel-2 product ({error}). Download it again.") from None
    scale = 1 / float(tags.get("BOA_QUANTIFICATION_VALUE") or tags["QUANTIFICATION_VALUE"])
    bands = [
        Band(name, files[name], scale=scale, offset=offsets.get(name, 0) * scale, nodata=0)
        for name in _BANDS
        if name in files
    ]
    if not bands:
        raise CoversetError("It holds a Sentinel-2 product's XML, but none of its images.")
    corrected = "2A" in tags["PRODUCT_TYPE"]
    return Product(
        bands=tuple(bands),
        quality=Band("SCL", files["SCL"]) if "SCL" in files else None,
        lacks="SCL" if corrected and "SCL" not in files else None,
        level=f"Sentinel-2 {'L2A' if corrected else 'L1C'}",
    )


def _offsets(band_tags: list[dict[str, str]]) -> dict[str, float]:
    """What is added to each band's counts: -1000 in products since 2022, and nothing before."""
    return {
        _BANDS[place]: float(tags.get("BOA_ADD_OFFSET") or tags.get("RADIO_ADD_OFFSET") or 0)
        for tags in band_tags
        if (place := find_band(tags.get("BANDNAME", ""), _BANDS)) is not None
    }
