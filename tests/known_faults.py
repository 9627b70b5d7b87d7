"""Linear models, whose worst fault within a threat is known."""

import numpy as np
from helpers import COLOURS
from small_models import linear, nearest_colour

import coverset as cs

SHAPE = (2, 3, 3)


WEIGHTS = np.random.default_rng(0).uniform(0.5, 1.5, SHAPE)


MODEL = cs.Model(linear(np.stack([-WEIGHTS, WEIGHTS]) / 8), classes=["low", "high"], bands=["red", "nir"])


TILE_MODEL = cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb")


OFFSET = cs.Threat(kind="offset", bands=["red"], radius=0.15)


def sample(n, rng):
    """Positive images, brighter in the nir band for one class and darker for the other."""
    labels = np.arange(n) % 2
    images = 1 + rng.normal(0, 0.2, (n, *SHAPE))
    images[:, 0] *= -WEIGHTS[1].sum() / WEIGHTS[0].sum()
    images[:, 1] += 0.2 * (2 * labels[:, None, None] - 1)
    return images.astype(np.float32), labels


def worst(images, labels, threat):
    """The fault that lowers the true class's logit most."""
    bands = threat.indices(MODEL.bands, 2)
    push = (
        threat.radii(len(bands), MODEL.classes)[labels, :, None, None] * (1 - 2 * labels)[:, None, None, None]
    )
    slope, faulty = WEIGHTS[bands].copy(), images.copy()
    if threat.kind == "gain":
        faulty[:, bands] *= np.exp(push)
        return faulty
    if threat.kind == "region":
        slope[:, 2:], slope[:, :, :1] = 0, 0
    slope = slope.sum(axis={"offset": (1, 2), "stripes": (1,)}.get(threat.kind, ()), keepdims=True)
    faulty[:, bands] += (
        push * slope / np.sqrt((slope**2).sum(axis=(1, 2) if threat.per_band else None, keepdims=True))
    )
    return faulty
