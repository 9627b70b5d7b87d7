"""Satellite products as they are delivered: a file for each band, and metadata beside them."""

import os

from coverset.core.errors import naming
from coverset.core.paths import PathLike
from coverset.data.products.band_files import band_files
from coverset.data.products.landsat import landsat
from coverset.data.products.listing import files_in, is_collection
from coverset.data.products.product import Band, Product
from coverset.data.products.sentinel2 import sentinel2, sentinel2_name

__all__ = ["Band", "Product", "open_product"]


def open_product(path: PathLike) -> Product | None:
    """The bands of a product, or of a folder, an archive or a pattern of band files. None for a single raster.

    Raises:
        CoversetError: it is damaged, or its files are not the bands of one scene.
    """
    name = os.path.expanduser(path)  # noqa: PTH111, since a Path would spoil a URL
    with naming(path):
        if metadata := sentinel2_name(name):
            return sentinel2(metadata)
        if not is_collection(name):
            return None
        files = files_in(name)
        return landsat(files) or band_files(files)
