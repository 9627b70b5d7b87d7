"""A small generated landscape of square fields, with its labels and models of it."""

import numpy as np
import pyogrio
import rasterio
import rasterio.warp
import shapely
import torch
from products import CRS, LEFT, TOP

CODES = {"crop": 40, "forest": 10, "water": 80}
NAMES = np.array(list(CODES))
BANDS = ("blue", "red", "nir")
SPECTRA = np.array([[700, 1100, 2200], [500, 700, 2600], [600, 600, 1500]], dtype=float)
FIELD = 10
TRANSFORM = rasterio.Affine(10, 0, LEFT, 0, -10, TOP)


def landscape(side=300, seed=0):
    """Counts (3, side, side), and each pixel's class. The pixels of a field are much alike."""
    rng = np.random.default_rng(seed)
    fields = rng.integers(0, 3, (side // FIELD,) * 2)
    levels = SPECTRA[fields] + rng.normal(0, 180, (*fields.shape, 3))
    counts = levels.repeat(FIELD, 0).repeat(FIELD, 1).transpose(2, 0, 1) + rng.normal(0, 60, (3, side, side))
    return counts.clip(2, None).astype(np.uint16), fields.repeat(FIELD, 0).repeat(FIELD, 1)


def write_scene(path, values, names=BANDS, transform=TRANSFORM, **options):
    layout = {
        "count": len(values),
        "height": values.shape[1],
        "width": values.shape[2],
        "dtype": values.dtype,
    }
    with rasterio.open(path, "w", "GTiff", transform=transform, **{"crs": CRS} | layout | options) as raster:
        raster.write(values)
        if names:
            raster.descriptions = names
    return path


def write_features(path, shapes, classes, crs="EPSG:4326", transform=TRANSFORM, source=CRS, **options):
    """Shapes in columns and rows, with a name and a code each."""

    def placed(points):
        return np.transpose(rasterio.warp.transform(source, crs or source, *(transform @ tuple(points.T))))

    names = NAMES[classes]
    fields = [names.astype(object), np.array([CODES[name] for name in names])]
    geometry = shapely.to_wkb(shapely.transform(np.array(shapes), placed))
    pyogrio.raw.write(
        str(path), geometry, fields, ["label", "code"], geometry_type="Unknown", crs=crs, **options
    )
    return path


def write_points(path, truth, count, seed=0, **options):
    rows, columns = np.divmod(
        np.random.default_rng(seed).choice(truth.size, count, replace=False), truth.shape[1]
    )
    return write_features(path, shapely.points(columns + 0.5, rows + 0.5), truth[rows, columns], **options)


def write_fields(path, truth, count, seed=0, **options):
    """Polygons just within random fields."""
    across = truth.shape[1] // FIELD
    rows, columns = FIELD * np.array(
        np.divmod(np.random.default_rng(seed).choice(across**2, count, False), across)
    )
    boxes = shapely.box(columns + 2, rows + 2, columns + FIELD - 2, rows + FIELD - 2)
    return write_features(path, boxes, truth[rows, columns], **options)


def nearest_spectrum(side=3):
    """A segmentation network that averages `side` x `side` pixels, and needs no training."""
    spectra = torch.tensor(SPECTRA, dtype=torch.float32)
    layer = torch.nn.Conv2d(3, 3, side, padding=side // 2)
    layer.weight.data = (spectra / 200**2 / side**2)[:, :, None, None].repeat(1, 1, side, side)
    layer.bias.data = -spectra.square().sum(dim=1) / 2 / 200**2
    return layer.eval()


def read_map(path):
    """The bands by name."""
    with rasterio.open(path) as raster:
        return dict(zip(raster.descriptions, raster.read(), strict=True))


def covered(bands, truth, names=NAMES):
    """Whether each pixel that has a set holds its true class."""
    held = np.take_along_axis(np.array([bands[name] for name in names]), truth[None], 0)[0]
    return held[bands["set size"] != 255] == 1
