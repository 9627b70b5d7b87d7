import numpy as np
import pytest
from helpers import tiles
from known_faults import MODEL, OFFSET, TILE_MODEL, sample, worst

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
