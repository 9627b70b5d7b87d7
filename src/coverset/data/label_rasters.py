"""Rasters that hold each pixel's true class."""

import math
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.io import DatasetReader, MemoryFile

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError

# What GDAL calls the columns of an attribute table that hold a class's name and its code.
_NAME_USAGE = "2"
_CODE_USAGE = "5"
# Labels on more of a raster than this are a map of it, whatever their gaps.
_NEARLY_ALL = 0.8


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


def drawn_patches(cells: np.ndarray, valid: int, kept_share: float) -> np.ndarray | None:
    """The patch of each labelled pixel, if they were drawn in patches. None if they are scattered, or all one.

    Args:
        cells: (n, 2), the rows and columns of a random `kept_share` of the labelled pixels.
        valid: how many pixels could have had a label.

    >>> drawn_patches(np.array([[0, 0], [0, 1], [0, 2], [7, 4], [7, 5], [7, 6]]), 100, 1.0).tolist()
    [0, 0, 0, 1, 1, 1]
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not len(cells):
        return None
    width = cells[:, 1].max() + 3
    flat = cells[:, 0] * width + cells[:, 1]
    beside_another = max(np.isin(flat + step, flat).mean() for step in (1, width))
    by_chance = len(cells) / valid
    # Half way from what chance gives scattered pixels to what it gives those within a patch.
    if by_chance > _NEARLY_ALL * kept_share or beside_another < (by_chance + kept_share) / 2:
        return None
    # Thinning has left holes, so what touches is judged on squares that are sure to hold some pixels.
    side = 1 if kept_share == 1 else math.ceil(2 / math.sqrt(kept_share))
    squares, which = np.unique(cells[:, 0] // side * width + cells[:, 1] // side, return_inverse=True)
    neighbours = (squares[:, None] + [1, width - 1, width, width + 1]).ravel()
    touching = np.flatnonzero(np.isin(neighbours, squares))
    edges = (touching // 4, np.searchsorted(squares, neighbours[touching]))
    count, patches = connected_components(
        coo_array((np.ones(len(touching)), edges), (len(squares),) * 2), False
    )
    return patches[which] if count > 1 else None
