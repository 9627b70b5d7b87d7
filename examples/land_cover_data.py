"""Lay out the images of docs/land-cover.md in the current folder, from EuroSAT's 13-band tiles.

Usage: python land_cover_data.py FOLDER, where FOLDER has a folder of GeoTIFFs for each class.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import rasterio

RED, FAULT, TILE, TILES_A_SIDE = 3, 500, 64, 12


def write_faulty(path, pixels, like):
    pixels[RED] += FAULT
    size = {"height": pixels.shape[1], "width": pixels.shape[2]}
    place = {"crs": like.crs, "transform": like.transform}
    with rasterio.open(path, "w", "GTiff", count=len(pixels), dtype=pixels.dtype, **size, **place) as raster:
        raster.write(pixels)


rng, unseen = np.random.default_rng(0), []
for folder in sorted(path for path in Path(sys.argv[1]).iterdir() if path.is_dir()):
    paths = rng.permutation(sorted(folder.glob("*.tif")))[:400]
    calibration, held_out = min(50, round(0.45 * len(paths))), min(50, len(paths) // 5)
    parts = np.split(paths, [calibration, calibration + held_out])
    for name, part in zip(("summer", "checked", "training"), parts, strict=True):
        Path(name, folder.name).mkdir(parents=True)
        for path in part:
            shutil.copyfile(path, Path(name, folder.name, path.name))
    Path("winter", folder.name).mkdir(parents=True)
    unseen.append([])
    for path in parts[1]:
        with rasterio.open(path) as tile:
            unseen[-1].append(tile.read())
            write_faulty(Path("winter", folder.name, path.name), tile.read(), tile)

# The scene is a patchwork of the unseen tiles, in which each takes the class of the nearest of some points.
points = rng.uniform(0, TILES_A_SIDE, (2 * len(unseen), 2))
scene = np.empty((13, TILES_A_SIDE, TILE, TILES_A_SIDE, TILE), dtype=np.uint16)
for row, column in np.ndindex(TILES_A_SIDE, TILES_A_SIDE):
    nearest = np.square(points - (row, column)).sum(axis=1).argmin()
    scene[:, row, :, column] = rng.choice(unseen[nearest % len(unseen)])
write_faulty("scene.tif", scene.reshape(13, TILES_A_SIDE * TILE, -1), tile)
