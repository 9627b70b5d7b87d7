import warnings

import numpy as np
import pytest
from helpers import tiles
from known_faults import MODEL, OFFSET, TILE_MODEL, sample, worst
from small_models import linear

import coverset as cs

THREATS = {
    "l2": cs.Threat(bands=["nir"], radius=0.4),
    "offset": cs.Threat(kind="offset", bands=["nir"], radius=0.12),
    "gain": cs.Threat(kind="gain", bands=["nir"], radius=0.12),
    "stripes": cs.Threat(kind="stripes", bands=["nir"], radius=0.2),
}


def certificate_for(kind, rng, by="class"):
    images, labels = sample(200, rng)
    threat = THREATS[kind]
    return cs.certify(MODEL, images, threat, labels=labels, sigma=threat.largest, by=by, seed=0)


@pytest.mark.parametrize("kind", THREATS)
def test_the_largest_allowed_fault_raises_no_alarm(kind):
    rng = np.random.default_rng(0)
    for _ in range(8):
        certificate = certificate_for(kind, rng, by=None)
        all_darker = np.ones(300, dtype=int)
        sets = certificate.predict(MODEL, worst(sample(300, rng)[0], all_darker, THREATS[kind]), seed=0)
        assert sets.shift.verdict is cs.Verdict.NO_SHIFT
        assert sets.guarantee.kind == "certified"


@pytest.mark.parametrize("kind", THREATS)
@pytest.mark.parametrize(("band", "offset", "count"), [(1, 0.7, 100), (0, 0.2, 100), (1, 2, 5)])
def test_a_larger_fault_or_one_on_another_band_ends_the_certificate(kind, band, offset, count):
    rng = np.random.default_rng(0)
    certificate = certificate_for(kind, rng)
    images = sample(count, rng)[0]
    images[:, band] += offset
    with pytest.warns(cs.CoversetWarning, match=f"further than the threat allows.*{MODEL.bands[band]}"):
        sets = certificate.predict(MODEL, images, seed=0)
    assert sets.shift.verdict is cs.Verdict.BEYOND_THREAT
    assert set(sets.guarantees) == {"estimated"}


def test_a_batch_of_one_class_keeps_a_certificate_by_class():
    images, labels = tiles(300, side=4)
    certificate = cs.certify(TILE_MODEL, images, OFFSET, labels=labels, sigma=0.15, seed=0)
    new, truth = tiles(600, seed=1, side=4)
    sets = certificate.predict(TILE_MODEL, new[truth == "River"].clip(2, 254), seed=0)
    assert sets.shift.verdict is cs.Verdict.CLASS_MIX
    assert sets.guarantee.kind == "certified"


def test_one_image_that_is_far_out_is_not_certified_and_others_seldom_alarm():
    rng = np.random.default_rng(0)
    certificate = certificate_for("offset", rng)
    images = worst(*sample(150, rng), THREATS["offset"])
    with warnings.catch_warnings(action="ignore"):
        assert sum(certificate.predict(MODEL, [image]).shift.found for image in images) <= 4
        assert certificate.predict(MODEL, [images[0] + 2]).guarantee.kind == "estimated"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda images: images[:, [0, 2, 1]],
        lambda images: np.where(np.arange(300)[:, None, None, None] % 4 == 0, images + 1.5, images),
    ],
    ids=["two bands swapped", "a quarter in other units"],
)
def test_what_no_class_mix_explains_ends_a_certificate_by_class(spoil):
    def scenes(seed):
        """They vary much in brightness, and little in colour."""
        rng = np.random.default_rng(seed)
        labels = np.arange(300) % 2
        colours = np.array([[0.0, 0.1, 0.0], [0.4, 0.1, 0.0]])[labels] + rng.uniform(1, 2, (300, 1))
        return rng.normal(colours[:, :, None, None], 0.03, (300, 3, 4, 4)).astype(np.float32), labels

    weights = np.array([1.0, -1, 0])[:, None, None] * np.ones((4, 4))
    model = cs.Model(linear(np.stack([-weights, weights])))
    images, labels = scenes(0)
    certificate = cs.certify(
        model, images, cs.Threat(kind="offset", bands=[0], radius=0.02), labels=labels, sigma=0.02, seed=0
    )
    assert certificate.predict(model, scenes(1)[0], seed=0).guarantee.kind == "certified"
    with pytest.warns(cs.CoversetWarning, match="further than the threat allows"):
        assert certificate.predict(model, spoil(scenes(1)[0]), seed=0).guarantee.kind == "estimated"
