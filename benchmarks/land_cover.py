"""The land-cover walk-through against the full reference map, clean and with the fault. Also ten polygons.

Usage: python benchmarks/land_cover.py [REPEATS]. Each repeat splits the points, trains and draws its noise anew.
"""

import os
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
from scipy.ndimage import label

import coverset as cs

DATA = Path(os.environ["COVERSET_DATA"], "north_carolina")
POINTS = DATA / "landsat96_points.shp"
RADIUS = 10
FAULTS = (0, RADIUS, -RADIUS)
PIXEL_HECTARES = 28.5**2 / 10_000


def write_scene(folder, offset):
    folder.mkdir()
    for file in DATA.glob("lsat7_2000_[1-5]0.tif"):
        shutil.copyfile(file, folder / file.name)
    with rasterio.open(folder / "lsat7_2000_30.tif", "r+") as red:
        red.write((red.read(1, masked=True) + offset).filled(red.nodata), 1)
    return folder


def true_classes(model):
    """Each pixel's class in the reference map, or -1."""
    with rasterio.open(DATA / "strata.tif") as strata:
        codes = strata.read(1)
    truth = np.full(codes.shape, -1)
    for index, (code,) in enumerate(model.classes.aliases):
        truth[codes == int(code)] = index
    return truth


def scored(path, truth, classes):
    """The map's coverage, that of its worst class and its mean size; and which pixels have a set."""
    with rasterio.open(path) as raster:
        sizes, _, *kept = raster.read(range(1, len(classes) + 3))
    valid = (sizes != 255) & (truth >= 0)
    held = np.array(kept)[truth[valid], *np.nonzero(valid)]
    by_class = np.bincount(truth[valid], held) / np.bincount(truth[valid])
    return (held.mean(), sizes[valid].mean(), *by_class), valid


def repeat(folder, scenes, seed, figures, areas):
    threat = cs.Threat(kind="offset", bands=["red"], radius=RADIUS)
    options = {"image_bands": "blue,green,red,nir,swir1", "holdout": 0.5, "seed": seed}
    model = cs.train(scenes[0], labels=POINTS, noise=threat.noise(RADIUS), **options)
    truth = true_classes(model)
    job = {"labels": POINTS, "model": model, "threat": threat, "sigma": RADIUS, "seed": seed}
    certified = cs.workflows.certify(scenes[0], by=None, **job).calibration
    methods = {
        "plain": (certified.plain, {"adapt": "none"}),
        "certified": (certified, {"seed": seed}),
        "certified by class": (cs.workflows.certify(scenes[0], **job).calibration, {"seed": seed}),
    }
    path = folder / "map.tif"
    for fault, scene in scenes.items():
        for name, (calibration, options) in methods.items():
            cs.workflows.predict(calibration, scene, model=model, output=path, **options)
            found, valid = scored(path, truth, model.classes)
            figures[name, fault].append(found)
            if name == "certified":
                result = cs.assess(path, POINTS)
                for index, each in enumerate(model.classes):
                    true = np.count_nonzero(truth[valid] == index) * PIXEL_HECTARES
                    estimate = result.hectares[each]
                    counted = result.predicted_shares[each] * valid.sum() * PIXEL_HECTARES
                    areas[each, fault].append(
                        (true, estimate.value, estimate.low <= true <= estimate.high, counted)
                    )
    return model


def ten_polygons(model, scene, rng):
    """Calibrate on ten random patches of the reference map, and test on others: by pixel, and by polygon."""
    from coverset.models.pixelwise import PixelModel

    bands = np.ma.stack([rasterio.open(file).read(1, masked=True) for file in sorted(scene.iterdir())])
    padded = np.pad(bands.filled(np.nan), ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    logits = PixelModel(model, model.trained_scene.record).outputs(padded[None])[0]
    truth = np.where(bands.mask.any(axis=0), -1, true_classes(model))
    patches = []
    for index in range(len(model.classes)):
        numbers, count = label(truth == index)
        patches += [
            rows for each in range(1, count + 1) if len(rows := np.flatnonzero(numbers == each)) >= 20
        ]
    logits = logits.reshape(truth.size, -1)
    found = []
    for _ in range(300):
        order = rng.permutation(len(patches))
        rows = np.concatenate([patches[each] for each in order[:10]])
        polygon = np.repeat(range(10), [len(patches[each]) for each in order[:10]])
        new = [rng.choice(patches[each]) for each in order[10:]]
        calibrations = (
            cs.calibrate(cs.Outputs(logits[rows], signals=signals), truth.ravel()[rows])
            for signals in ({}, {"polygon": polygon})
        )
        found.append(
            [cs.evaluate(each.predict(logits[new]), truth.ravel()[new]).coverage for each in calibrations]
        )
    print(
        "\nTen polygons cover a new one's pixels: counted by pixel {:.3f}, by polygon {:.3f}".format(
            *np.mean(found, 0)
        )
    )


def main(repeats):
    warnings.simplefilter("ignore", cs.CoversetWarning)
    figures, areas = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        scenes = {fault: write_scene(Path(name, str(fault)), fault) for fault in FAULTS}
        for seed in range(1, repeats + 1):
            model = repeat(Path(name), scenes, seed, figures, areas)
        print(f"sets, offset: coverage (standard error), size; coverage of {', '.join(model.classes)}")
        for (method, fault), rows in sorted(figures.items()):
            coverage, size, *by_class = np.mean(rows, axis=0)
            error = np.std(rows, axis=0, ddof=1)[0] / np.sqrt(repeats)
            print(f"{method}, {fault:+}: {coverage:.3f} ({error:.3f}), {size:.2f};", *np.round(by_class, 2))
        print("\nclass, offset: true hectares, assessed, share of intervals that hold, by counting pixels")
        for (each, fault), rows in sorted(areas.items()):
            print("{}, {:+}: {:.0f}, {:.0f}, {:.2f}, {:.0f}".format(each, fault, *np.mean(rows, axis=0)))
        ten_polygons(model, scenes[0], np.random.default_rng(0))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 8)
