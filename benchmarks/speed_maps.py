"""The rows of benchmarks/speed.py on maps: of probabilities, of a wide scene, and of a whole Sentinel-2 product."""

import sys
from pathlib import Path

import numpy as np
import rasterio
from common import CACHE, best_times, data
from scipy.special import softmax
from speed_memory import predict
from speed_rows import at_most, faster, megabytes, under

import coverset as cs
from coverset.data.pictures import Wanted

sys.path.append(str(Path(__file__).parents[1] / "tests"))
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
PRODUCT_SIDE = 10_980


def write_probabilities(side, classes):
    """Fields of 32 pixels, with noise in each pixel."""
    path = CACHE / f"probabilities-{side}-{classes}.tif"
    if path.exists():
        return path
    rng = np.random.default_rng(side)
    with rasterio.open(
        path, "w", "GTiff", side, side, classes, dtype="float32", tiled=True, interleave="band", **PLACE
    ) as raster:
        for top in range(0, side, 256):
            fields = 3 * rng.standard_normal((classes, 8, side // 32), np.float32).repeat(32, 1).repeat(32, 2)
            raster.write(
                softmax(fields + rng.standard_normal(fields.shape, np.float32), 0),
                window=((top, top + 256), (0, side)),
            )
    return path


def plain_loop(path, least, **compression):
    """The same bands, block by block, with no checks and no overviews."""
    with rasterio.open(path) as source:
        layout = source.profile | {
            "count": source.count + 2,
            "dtype": "uint8",
            "compress": "deflate",
            **compression,
        }
        with rasterio.open(CACHE / "loop.tif", "w", **layout) as written:
            for _, window in source.block_windows(1):
                values = source.read(window=window)
                kept = values >= least
                written.write(np.array([kept.sum(0), values.argmax(0), *kept], dtype=np.uint8), window=window)


def pixel_maps():
    for side, classes in ((4096, 10), (1024, 20), (6144, 4)):
        path = write_probabilities(side, classes)
        with rasterio.open(path) as raster:
            some = raster.read(out_shape=(classes, 70, 70)).reshape(classes, -1).T
        labels = (np.log(some) + np.random.default_rng(0).gumbel(size=some.shape)).argmax(axis=1)
        calibration = cs.calibrate(some, labels)
        least = np.float32(np.exp(-calibration.thresholds.item()))
        ours, usual, quickest = best_times(
            lambda: cs.map_pixels(calibration, path, CACHE / "pixel-sets.tif"),
            lambda: plain_loop(path, least),
            lambda: plain_loop(path, least, zlevel=1),
        )
        what = f"a map of {side:,} x {side:,} x {classes} probabilities"
        yield faster(what, ours, "a rasterio loop", usual, 2)
        yield faster(what, ours, "that loop at deflate's quickest level", quickest, 2)


def wide_scene():
    """Two rows of 1,024-pixel blocks across a Sentinel-2 scene, in windows of 64."""
    path = CACHE / "wide.tif"
    layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "compress": "deflate", "zlevel": 1}
    if not path.exists():
        with rasterio.open(
            path, "w", "GTiff", PRODUCT_SIDE, 2048, 13, dtype="uint16", **layout, **PLACE
        ) as raster:
            raster.write(
                np.random.default_rng(0).integers(1000, 1256, (13, 2048, PRODUCT_SIDE), dtype=np.uint16)
            )

    def by_window():
        scene = cs.Scene(path, 64).for_job()
        for index in range(len(scene)):
            scene.read(index, Wanted())
        scene.close()

    def by_block():
        with rasterio.open(path) as raster:
            for _, window in raster.block_windows(1):
                raster.read(window=window)

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    ours, blocks = best_times(by_window, by_block, repeats=1)
    size = path.stat().st_size
    yield at_most("reading a full-width scene by window", ours, "by block:", blocks, 3)
    yield at_most(
        "the bytes that it reads",
        (bytes_read() - before - size) / 1e6,
        "the file:",
        size / 1e6,
        1.05,
        megabytes,
    )


def product():
    """A whole L2A product, in the fields of the tests' landscape and with a band of cloud, by a pixel model."""
    import landscapes
    from products import write_safe

    counts, truth = landscapes.landscape(1830)
    metadata = next(data("sentinel2_metadata").glob("S2A_MSIL2A*"))
    small, whole = (CACHE / name / metadata.name for name in ("small-product", "whole-product"))
    model, calibration = CACHE / "product.safetensors", CACHE / "product.cal"

    def band_of(repeats, side):
        return lambda band: np.tile(counts[{"B02": 0, "B04": 1}.get(band, 2)], (repeats, repeats))[
            :side, :side
        ]

    if not calibration.exists():
        clouds = np.full((PRODUCT_SIDE, PRODUCT_SIDE), 4, np.uint8)
        clouds[5000:6000] = 9
        write_safe(metadata, whole.parent, band_of(6, PRODUCT_SIDE), clouds)
        write_safe(metadata, small.parent, band_of(1, 120))
        points = landscapes.write_points(CACHE / "product.gpkg", truth, 2000)
        cs.train(whole, labels=points, holdout=0.5, output=model)
        cs.workflows.calibrate(whole, labels=points, model=model, output=calibration)
    idle = predict(calibration, small, "-o", CACHE / "small-product.tif")[1]
    seconds, peak = predict(calibration, whole, "-o", CACHE / "whole-product.tif")
    yield under("`predict` on an L2A product of 10,980 x 10,980 x 12, by pixel", seconds)
    yield under("its memory above that for a tiny product", peak - idle, 1500, megabytes)
