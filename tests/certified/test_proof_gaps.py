import numpy as np
import pytest
import torch
from helpers import tiles
from image_files import write_raster
from known_faults import OFFSET, TILE_MODEL
from torch import nn

import coverset as cs


def certificate_for(threat, images, labels, **options):
    return cs.certify(TILE_MODEL, images, threat, labels=labels, sigma=threat.largest, seed=0, **options)


@pytest.mark.parametrize(
    ("kind", "band", "value", "certified"),
    [
        ("offset", 0, 255, False),
        ("offset", 0, 0, False),
        ("offset", 0, 254, True),
        ("offset", 1, 255, True),  # no fault reaches this band
        ("l2", 0, 255, True),  # clipping only shortens such a fault
        ("gain", 0, 255, False),
        ("gain", 0, 0, True),  # no gain makes a value 0
    ],
)
def test_a_row_whose_threatened_band_may_be_clipped_is_not_certified(kind, band, value, certified):
    certificate = certificate_for(cs.Threat(kind=kind, bands=["red"], radius=0.1), *tiles(90, side=4))
    images = tiles(3, seed=1, side=4)[0].clip(1, 254)
    images[1, band, 2, 2] = value
    sets = certificate.predict(TILE_MODEL, images)
    assert sets.guarantees.tolist() == ["certified", "certified" if certified else "estimated", "certified"]
    assert sets.guarantee.kind == ("certified" if certified else "estimated")


def test_only_a_threatened_region_counts():
    threat = cs.Threat(kind="offset", region=(0, 0, 2, 2), radius=0.1)
    certificate = certificate_for(threat, *tiles(90, side=4))
    images = tiles(2, seed=1, side=4)[0].clip(1, 254)
    images[0, 0, 1, 1] = images[1, 0, 3, 3] = 255
    assert certificate.predict(TILE_MODEL, images).guarantees.tolist() == ["estimated", "certified"]


@pytest.mark.filterwarnings("ignore:.*nodata")
@pytest.mark.parametrize("band", [0, 2], ids=["threatened", "another"])
def test_a_fault_that_makes_nodata_loses_the_certificate(tmp_path, band):
    images, labels = tiles(90, side=4)
    certificate = certificate_for(OFFSET, images / np.float32(255), labels)
    new = tiles(2, seed=1, side=4)[0].clip(1, 254) / np.float32(255)
    new[0, band, 0] = -0.05
    paths = [
        write_raster(tmp_path / f"{number}.tif", image, nodata=-0.05) for number, image in enumerate(new)
    ]
    sets = certificate.predict(TILE_MODEL, paths)
    assert sets.guarantees.tolist() == ["estimated", "certified"]
    assert "the image holds nodata" in next(sets.records()).note


@pytest.mark.filterwarnings("ignore:These images have moved")
def test_rows_marked_certified_miss_at_most_alpha_when_a_fault_saturates():
    # Only the texture of a bright band tells the classes apart, and clipping erases it.
    class Texture(nn.Module):
        def forward(self, images):
            contrast = images[:, 0].std(dim=(1, 2))
            return torch.stack([torch.zeros_like(contrast), 200 * (contrast - 0.02)], dim=1)

    def bright(count, rng):
        labels = np.arange(count) % 2
        levels = rng.uniform(170, 235, (count, 1, 1, 1))
        images = levels + rng.normal(size=(count, 1, 4, 4)) * (2 + 7 * labels)[:, None, None, None]
        return images.clip(0, 255).round().astype(np.uint8), labels

    model = cs.Model(Texture().eval())
    rng = np.random.default_rng(0)
    images, labels = bright(600, rng)
    certificate = cs.certify(
        model, images, cs.Threat(kind="offset", radius=0.2), labels=labels, sigma=0.2, seed=0
    )
    new, truth = bright(2000, rng)
    sets = certificate.predict(model, np.minimum(new, 255 - 51) + 51, seed=0)
    missed = ~sets.mask[np.arange(2000), truth][truth == 1]
    marked = (sets.guarantees == "certified")[truth == 1]
    assert missed.mean() > 0.3
    assert (missed & marked).mean() < 0.1 < marked.mean()
