"""Small generated data and models."""

import warnings

import numpy as np
import rasterio
import torch
from PIL import Image

import coverset as cs

COLOURS = {"Forest": (40, 130, 50), "River": (50, 90, 170), "Sand": (190, 170, 110)}


def classified(n, classes=5, seed=0, spread=2.0):
    """Logits, and labels drawn from the probabilities that they give."""
    rng = np.random.default_rng(seed)
    logits = (spread * rng.normal(size=(n, classes))).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def tiles(n, seed=0, side=16):
    """uint8 images (n, 3, side, side) whose colour hints at their class, and the class names."""
    rng = np.random.default_rng(seed)
    labels = np.resize(list(COLOURS), n)
    colours = np.array([COLOURS[label] for label in labels]) + rng.normal(0, 30, (n, 3))
    images = colours[:, :, None, None] + rng.normal(0, 8, (n, 3, side, side))
    return images.clip(0, 255).astype(np.uint8), labels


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


class BandMeans(torch.nn.Module):
    """Its outputs are the bands' means, which shows what reached it."""

    def forward(self, images):
        return images.mean(dim=(2, 3))


def linear(weights):
    """A linear classifier with `weights` (classes, bands, h, w)."""
    layer = torch.nn.Linear(weights[0].size, len(weights), bias=False)
    layer.weight.data = torch.tensor(weights.reshape(len(weights), -1), dtype=torch.float32)
    return torch.nn.Sequential(torch.nn.Flatten(), layer).eval()


def nearest_colour():
    """A classifier of `tiles` that needs no training."""
    colours = torch.tensor(list(COLOURS.values())) / 255
    head = torch.nn.Linear(3, 3)
    head.weight.data, head.bias.data = 60 * colours, -30 * colours.square().sum(dim=1)
    return torch.nn.Sequential(BandMeans(), head).eval()


def tile_model():
    return cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb")
