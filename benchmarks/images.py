"""Speed from a folder of images to sets, and a whole scene's memory: python benchmarks/images.py [speed] [scene]"""

import json
import subprocess
import sys
import time

import numpy as np
import rasterio
import timm
import torch
from common import CACHE, best_time, files, print_table
from PIL import Image

import coverset as cs


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def speed():
    rows = []
    for name, folder, count, settings in (
        ("resnet18.a1_in1k", "eurosat_rgb", 2000, {"size": 64, "crop": 1.0}),
        ("resnet50.a1_in1k", "imagenet_val", 128, {}),
        ("vit_small_patch16_224.augreg_in21k_ft_in1k", "imagenet_val", 128, {}),
    ):
        model, paths = cs.load_model(f"timm:{name}", **settings), files(folder)[0][:count]
        config = timm.data.resolve_model_data_config(model.module) | (
            {"input_size": 64, "crop_pct": 1.0} if settings else {}
        )
        loader = torch.utils.data.DataLoader(
            Photos(paths, timm.data.create_transform(**config)), 32, num_workers=2
        )
        logits = cs.infer(model, paths[:64]).logits
        calibration = cs.calibrate(logits, logits.argmax(axis=1))

        def plain_loop():
            with torch.inference_mode():
                return torch.cat([model.module(batch).softmax(1) > 0.1 for batch in loader])

        ours, theirs = (
            best_time(lambda: calibration.predict(cs.infer(model, paths)), 2),
            best_time(plain_loop, 1),
        )
        rows.append(
            [
                name,
                model.preprocessing.size[0],
                f"{count / ours:.0f}",
                f"{count / theirs:.0f}",
                f"{theirs / ours:.1f}",
            ]
        )
    print_table(
        "Images a second", ["model", "pixels", "coverset", "float32 DataLoader loop", "times as fast"], rows
    )


def peak_megabytes(*arguments):
    """Run a command, and return its figures and its peak memory."""
    code = (
        "import sys, coverset.cli as c; status = c.main(sys.argv[1:]); "
        "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments), "--json"],
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout), int(done.stderr.split("VmHWM:")[1].split()[0]) / 1024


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
    _, idle = peak_megabytes("predict", calibration, paths[-1], "-o", CACHE / "one-tile.csv")
    start = time.perf_counter()
    figures, peak = peak_megabytes("predict", calibration, path, "-o", CACHE / "scene-sets.tif")
    seconds = time.perf_counter() - start
    with rasterio.open(CACHE / "scene-sets.tif") as raster:
        placed = raster.crs == place["crs"] and raster.transform == place[
            "transform"
        ] * rasterio.Affine.scale(64)
    header = ["windows", "seconds", "MB for one tile", "MB more for the scene", "georeferencing reads back"]
    print_table(
        "A 10,980 x 10,980 scene of 13 bands",
        header,
        [[figures["images"], f"{seconds:.0f}", f"{idle:.0f}", f"{peak - idle:.0f}", placed]],
    )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("speed", "scene"):
        {"speed": speed, "scene": scene}[chosen]()
