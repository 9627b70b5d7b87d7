"""Write images as files."""

import warnings

import rasterio
from PIL import Image


def write_folder(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(root / label / f"{number}.png")
    return root


def write_raster(path, values, names=None, driver="GTiff", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    if driver == "GTiff":
        options = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)} | options
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", driver, width, height, count, dtype=values.dtype, **options) as raster,
    ):
        raster.write(values)
        if names:
            raster.descriptions = names
    return path
