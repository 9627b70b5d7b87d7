"""Rasters that hold each pixel's true class."""

from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.io import DatasetReader, MemoryFile

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError

# What GDAL calls the columns of an attribute table that hold a class's name and its code.
_NAME_USAGE = "2"
_CODE_USAGE = "5"


def category_names(raster: DatasetReader) -> dict[int, str]:
    """The name of each code, from the raster's category names or its attribute table."""
    # rasterio shows neither, but a VRT of the raster lists both.
    with MemoryFile(ext=".vrt") as file:
        rasterio.shutil.copy(raster, file.name, driver="VRT")
        description = ElementTree.fromstring(file.read())
    categories = description.iterfind("VRTRasterBand/CategoryNames/Category")
    names = {code: category.text for code, category in enumerate(categories) if category.text}
    table = description.find("VRTRasterBand/GDALRasterAttributeTable")
    return names if names or table is None else _from_table(table)


def _from_table(table: ElementTree.Element) -> dict[int, str]:
    usages = [field.findtext("Usage") for field in table.iterfind("FieldDefn")]
    if _NAME_USAGE not in usages or _CODE_USAGE not in usages:
        return {}
    rows = [[cell.text or "" for cell in row] for row in table.iterfind("Row")]
    return {int(float(row[usages.index(_CODE_USAGE)])): row[usages.index(_NAME_USAGE)] for row in rows}


def encode_codes(codes: np.ndarray, names: dict[int, str], classes: Classes) -> np.ndarray:
    """The class indices of some pixels' codes (n,): by the codes' `names` where the classes have names too."""
    worded = classes.named and not all(name.isdecimal() for name in classes)
    if not (names and worded):
        return classes.encode(codes, len(codes))
    distinct, inverse = np.unique(codes, return_inverse=True)
    if nameless := [code for code in distinct.tolist() if code not in names]:
        raise CoversetError(f"It names its classes, but not the code {nameless[0]:g}.")
    return classes.encode([names[code] for code in distinct.tolist()], len(distinct))[inverse]
