"""The rows of benchmarks/speed.py that run `coverset predict` as a process, and watch its memory. Linux only."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from common import CACHE, files
from speed_images import folder_of, load
from speed_rows import at_most, megabytes, under

import coverset as cs


def predict(*arguments):
    """The seconds that the command takes, and its most megabytes, apart from files that are mapped."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "coverset", "predict", *arguments], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        held = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()
        peak = max(peak, int(held[0]) / 1000 if held else 0)
        time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


def many_images():
    outputs = cs.infer(load("ResNet-18 at 64 px"), folder_of("eurosat_rgb", 3000))
    cs.save(cs.calibrate(outputs, outputs.logits.argmax(axis=1)), saved := CACHE / "speed.cal")
    many, few = (
        predict(saved, folder_of("eurosat_rgb", n), "-o", CACHE / "speed.csv") for n in (100_000, 10_000)
    )
    yield at_most("`predict` on 100,000 images", many[0], "a tenth:", few[0], 11)
    yield at_most("its memory, with 1,000 classes", many[1], "a tenth:", few[1], 1.5, megabytes)


def scene(side=10_980):
    """A Sentinel-2-sized scene of EuroSAT tiles, in patches of one class, with a corner of nodata."""
    paths, labels = files("eurosat_ms")
    model, calibration, path = (CACHE / f"scene.{suffix}" for suffix in ("safetensors", "cal", "tif"))
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 499_980, 0, -10, 5_400_000)}
    if not path.exists():
        trained = cs.train(
            paths[:130],
            labels=labels[:130],
            image_bands="eurosat",
            epochs=20,
            batch_size=16,
            augment="overhead",
            output=model,
        )
        cs.save(cs.calibrate(cs.infer(trained, paths[130:215], labels=labels[130:215])), calibration)
        rng, cells = np.random.default_rng(0), -(-side // 64)
        tiles = [
            [rasterio.open(p).read() for p, own in zip(paths[215:], labels[215:], strict=True) if own == name]
            for name in np.unique(labels)
        ]
        centres = rng.uniform(0, cells, (60, 2))
        layout = {
            "dtype": "uint16",
            "nodata": 0,
            "tiled": True,
            "blockxsize": 512,
            "blockysize": 512,
            "bigtiff": "yes",
        }
        with rasterio.open(path, "w", "GTiff", side, side, 13, **place, **layout) as raster:
            for row in range(cells):
                kinds = [
                    np.square(centres - (row, column)).sum(axis=1).argmin() % len(tiles)
                    for column in range(cells)
                ]
                strip = np.concatenate(
                    [tiles[kind][rng.integers(len(tiles[kind]))] for kind in kinds], axis=2
                )
                strip = np.maximum(strip[:, : side - 64 * row, :side], 1)
                strip[:, :, : max(0, 3000 - 64 * row)] = 0
                raster.write(strip, window=((64 * row, 64 * row + strip.shape[1]), (0, side)))
    idle = predict(calibration, paths[-1], "-o", CACHE / "one-tile.csv")[1]
    seconds, peak = predict(calibration, path, "-o", CACHE / "scene-sets.tif")
    with rasterio.open(CACHE / "scene-sets.tif") as raster:
        assert (raster.crs, raster.transform) == (
            place["crs"],
            place["transform"] * rasterio.Affine.scale(64),
        )
    yield under("`predict` on a scene of 10,980 x 10,980 x 13", seconds)
    yield under("its memory above that for one tile", peak - idle, 1500, megabytes)
