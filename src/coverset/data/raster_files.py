"""Open a large raster by what the user calls it: a file, a URL, or one of GDAL's virtual paths."""

import os
import re
from contextlib import suppress
from pathlib import Path

from rasterio.errors import RasterioError

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike, existing_file
from coverset.data.file_names import is_remote, is_unicode, printable
from coverset.data.rasters import Raster, open_raster

_DRIVERS = {".vrt": "VRT", ".jp2": "JP2OpenJPEG"}
_ARCHIVE_PREFIX = re.compile(r"^(/vsi(zip|tar|gzip|7z)/)+")


def gdal_name(path: PathLike) -> str:
    """What GDAL calls a file that exists, a URL or a virtual path."""
    name = os.fspath(path)
    if is_remote(name):
        # A Path has made one slash of two.
        name = re.sub(r"(https?|ftp):/(?!/)", r"\1://", name, count=1)
        name = re.sub(r"^(s3|gs|az)://?", r"/vsi\1/", name)
        return name if name.startswith("/vsi") else f"/vsicurl/{name}"
    file = existing_file(path).absolute()
    if not is_unicode(file):
        raise CoversetError(f"{printable(name)} has a name that is no UTF-8, which GDAL needs. Rename it.")
    return str(file)


def suffix_of(name: str) -> str:
    """Without a URL's query."""
    return Path(name.partition("?")[0] if is_remote(name) else name).suffix.lower()


def driver_of(name: str) -> str:
    return "VRT" if name.startswith("<VRTDataset") else _DRIVERS.get(suffix_of(name), "GTiff")


def open_scene(path: PathLike) -> Raster:
    """Open a GeoTIFF, COG, JPEG 2000 or VRT. The caller closes it."""
    name = gdal_name(path)
    try:
        return open_raster(name, driver_of(name))
    except RasterioError as error:
        raise CoversetError(f"{path} is no GeoTIFF or VRT that can be read ({error}).") from None


def raster_files(path: PathLike) -> list[Path]:
    """The files that reading a raster opens: itself, its side files, and a VRT's sources at any depth."""
    found = [on_disk(gdal_name(path))]
    seen = set(found)
    for file in found:  # it grows as VRTs are opened
        if file is not found[0] and file.suffix.lower() != ".vrt":
            continue
        with suppress(CoversetError), open_scene(file) as raster:  # reported when it is read
            new = [each for each in dict.fromkeys(map(on_disk, raster.files)) if each not in seen]
            seen.update(new)
            found += new
    return found


def on_disk(name: str) -> Path:
    """The file that GDAL calls `name`, or the archive that holds it."""
    path = Path(_ARCHIVE_PREFIX.sub("", name))
    return next((each for each in (path, *path.parents) if each.is_file()), path).resolve()
