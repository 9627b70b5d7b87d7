import numpy as np
import pytest
from helpers import COLOURS, tiles
from known_faults import MODEL, OFFSET, sample
from small_models import nearest_colour
from torch import nn

import coverset as cs


def test_a_sweep_reuses_passes_across_radii():
    class Counting(nn.Module):
        def forward(self, images):
            seen.append(len(images))
            return images

    seen, (images, labels) = [], tiles(240, side=4)
    module = nn.Sequential(Counting(), nearest_colour())
    model = cs.Model(module, classes=list(COLOURS), bands="rgb", device="cpu")  # a GPU pads its batches
    points = cs.sweep(model, images, OFFSET, labels=labels, sigmas=[0.2], radii=[0, 0.2, 0.35], seed=0)
    assert points[0].mean_size < points[1].mean_size < points[2].mean_size
    assert all(point.coverage > 0.89 for point in points)
    assert sum(seen) < 240 * 34


@pytest.mark.parametrize("rho", [1, 3])
def test_a_sweep_gives_the_size_that_certify_does(rho):
    rng = np.random.default_rng(0)
    images, labels = sample(800, rng)
    threat = cs.Threat(kind="offset", bands=["nir"], radius=0.02 * rho)
    (point,) = cs.sweep(
        MODEL, images, threat, labels=labels, sigmas=[0.02], radii=[0.02 * rho], splits=4, seed=0
    )
    certificate = cs.certify(MODEL, images[:600], threat, labels=labels[:600], sigma=0.02, seed=0)
    sizes = certificate.predict(MODEL, sample(800, rng)[0], seed=0).sizes
    assert point.mean_size == pytest.approx(sizes.mean(), abs=0.12)
    assert point.mean_size < 1.8
