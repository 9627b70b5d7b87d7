import numpy as np
import pytest
from helpers import COLOURS, tiles
from scipy.ndimage import gaussian_filter
from small_models import nearest_colour

import coverset as cs


def scenes(n, seed):
    rng = np.random.default_rng(seed)
    smooth = gaussian_filter(rng.normal(size=(n, 3, 32, 32)), (0, 0, 2, 2))
    return 0.4 + rng.normal(0, 0.03, (n, 1, 1, 1)) + 0.5 * smooth + rng.normal(0, 0.01, smooth.shape)


def spoiled(fault, size, rows=slice(None)):
    images, rng = scenes(90, 1), np.random.default_rng(2)
    band = images[rows, 1]
    band[:] = {
        "noise": band + rng.normal(0, size, band.shape),
        "offset": band + size,
        "gain": band * np.exp(size),
        "stripes": band + rng.normal(0, size, (len(band), 1, 32)),
    }[fault]
    return images


@pytest.mark.parametrize(
    ("fault", "size"), [("noise", 0.03), ("offset", 0.06), ("gain", 0.3), ("stripes", 0.03)]
)
def test_each_fault_is_found_alone_and_answered(fault, size):
    result = cs.estimate_noise(scenes(90, 0), spoiled(fault, size), image_bands="rgb")
    (found,) = [each for each in result.faults if each.found]
    assert (found.band, found.fault) == ("green", fault) and found.size == pytest.approx(size, rel=0.15)
    if fault == "noise":
        assert result.threat is None and result.noise.sigma == pytest.approx(size, rel=0.15)
    else:
        needed = size * np.sqrt(32) if fault == "stripes" else size
        assert (result.noise, result.threat.kind, result.threat.estimated) == (None, fault, True)
        assert needed < result.threat.radius < 1.5 * needed


def test_clean_images_raise_few_alarms():
    results = [cs.estimate_noise(scenes(30, seed), scenes(30, 100 + seed)) for seed in range(12)]
    assert sum(bool(result.threat or result.noise) for result in results) <= 1


def test_a_fault_of_one_class():
    labels = np.repeat(["a", "b"], 45)
    result = cs.estimate_noise(
        scenes(90, 0), spoiled("offset", 0.1, slice(45)), labels=labels, new_labels=labels
    )
    assert [(each.label, each.fault) for each in result.faults if each.found] == [("a", "offset")]
    assert result.threat.radius["a"] > 0.1 and result.threat.radius["b"] < 0.03


def test_matched_noise_restores_coverage():
    model = cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb")
    (images, labels), (new, truth) = tiles(3000, side=2), tiles(3000, seed=1, side=2)
    noisy = new / 255
    noisy[truth == "Sand", 0] += np.random.default_rng(0).normal(0, 0.6, (1000, 2, 2))
    noise = cs.Noise(bands=["red"], sigma={"Sand": 0.6}, estimated=True)
    plain, matched = (
        cs.calibrate(cs.infer(model, images, labels=labels, **options), by="class", allow_empty=True)
        for options in ({}, {"noise": noise, "seed": 0})
    )
    before, after = (cs.evaluate(each.predict(cs.infer(model, noisy)), truth) for each in (plain, matched))
    assert before.per_class["Sand"].coverage < 0.75
    assert all(each.coverage == pytest.approx(0.9, abs=0.035) for each in after.per_class.values())
    assert matched.guarantee.kind == "estimated"
