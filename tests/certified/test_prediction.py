import numpy as np
import pytest
from affine import Affine
from helpers import COLOURS, tiles
from image_files import write_raster
from known_faults import MODEL, OFFSET, TILE_MODEL
from small_models import nearest_colour

import coverset as cs


@pytest.fixture(scope="module")
def cert():
    images, labels = tiles(300)
    return cs.certify(TILE_MODEL, images, OFFSET, labels=labels, sigma=0.15, seed=0)


def test_noise_is_fresh_unless_seeded_and_a_saved_certificate_agrees(cert, tmp_path):
    images = tiles(600, seed=1)[0]
    cs.save(cert, tmp_path / "cert")
    seeded = cert.predict(TILE_MODEL, images, seed=1)
    assert np.array_equal(cs.load(tmp_path / "cert").predict(TILE_MODEL, images, seed=1).mask, seeded.mask)
    assert not np.array_equal(
        cert.predict(TILE_MODEL, images).passes, cert.predict(TILE_MODEL, images).passes
    )
    assert seeded.sizes.min() == 1 and 2 <= seeded.passes.mean() <= 5
    assert (cert.with_alpha(0.05).thresholds > cert.thresholds).all()
    assert len(cert.predict(TILE_MODEL, images[:0])) == 0


def test_a_certificate_refuses_another_model_and_adaptation(cert):
    with pytest.raises(cs.CoversetError, match="another model"):
        cert.predict(MODEL, tiles(3)[0])
    with pytest.raises(cs.CoversetError, match="void the certificate"):
        cert.adapt(np.zeros((50, 3)))


def test_tiles_of_another_size_are_refused(cert):
    with pytest.raises(cs.CoversetError, match="tiles of 16 x 16 pixels, but these are 32 x 32"):
        cert.predict(TILE_MODEL, tiles(5, side=32)[0])


def test_an_odd_tile_among_others_is_not_certified(cert):
    images = [tiles(1, seed, side)[0][0].clip(1, 254) for seed, side in enumerate([16, 12, 16])]
    sets = cert.predict(TILE_MODEL, images)
    assert sets.guarantees.tolist() == ["certified", "estimated", "certified"]
    assert "no calibration image had this size" in list(sets.records())[1].note


def test_another_resolution_is_refused(tmp_path):
    images, labels = tiles(90, side=4)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_raster(tmp_path / "tiles" / label / f"{number}.tif", image)
    certificate = cs.certify(TILE_MODEL, tmp_path / "tiles", OFFSET, sigma=0.15, seed=0)
    coarse = write_raster(tmp_path / "coarse.tif", images[0], transform=Affine(30, 0, 5e5, 0, -30, 5e6))
    with pytest.raises(cs.CoversetError, match="30 m, but the calibration images had 10 m"):
        certificate.predict(TILE_MODEL, [coarse])


def test_the_guarantee_names_the_units_of_the_radius():
    images, labels = tiles(90, side=4)
    model = cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb", scale=2550, offset=-1000)
    counts = images * np.uint16(10) + np.uint16(1000)
    certificate = cs.certify(model, counts, OFFSET, labels=labels, sigma=0.15, seed=0)
    assert "in units of (stored value -1000) / 2550" in str(certificate.guarantee)
