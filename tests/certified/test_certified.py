"""Certified sets through the public interface, on linear models whose worst fault is known."""

import numpy as np
import pytest
import torch
from helpers import COLOURS, tiles
from small_models import linear, nearest_colour
from torch import nn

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


@pytest.mark.parametrize(
    ("threat", "sigma"),
    [
        (cs.Threat(bands=["red"], radius={"low": 0.5, "high": 0.3}), 0.5),
        (cs.Threat(radius=0.3), 0.3),
        (cs.Threat(radius=[0.3, 0.15]), [0.4, 0.2]),
        (cs.Threat(kind="offset", bands=[0], radius=0.12), 0.12),
        (cs.Threat(kind="gain", bands=["nir"], radius=0.12), 0.12),
        (cs.Threat(kind="stripes", bands=["nir"], radius=0.2), 0.2),
        (cs.Threat(kind="region", region=(0, 1, 2, 2), radius=0.4), 0.4),
    ],
    ids=["by class", "l2", "by band", "offset", "gain", "stripes", "region"],
)
def test_each_class_is_covered_under_the_worst_fault_and_plain_sets_are_not(threat, sigma):
    rng, certified, plain = np.random.default_rng(1), [], []
    for seed in range(25):
        images, labels = sample(400, rng)
        cert = cs.certify(MODEL, images, threat, labels=labels, sigma=sigma, allow_empty=True, seed=seed)
        images, labels = sample(600, rng)
        faulty = worst(images, labels, threat)
        for found, sets in (
            (certified, cert.predict(MODEL, faulty, seed=seed)),
            (plain, cert.plain.predict(cs.infer(MODEL, faulty))),
        ):
            found.append([each.coverage for each in cs.evaluate(sets, labels).per_class.values()])
    coverage, error = np.mean(certified, axis=0), np.std(certified, axis=0) / 5
    assert (coverage > 0.9 - 2.5 * error).all() and (coverage < 0.93).all()
    assert np.max(np.mean(plain, axis=0)) < 0.75
    assert cert.guarantee.kind == "certified"


def test_each_class_averages_at_least_the_target_over_many_calibrations():
    threat, rng, found = (
        cs.Threat(bands=["red"], radius={"low": 0.5, "high": 0.3}),
        np.random.default_rng(2),
        [],
    )
    for seed in range(150):
        images, labels = sample(160, rng)
        cert = cs.certify(MODEL, images, threat, labels=labels, sigma=0.5, allow_empty=True, seed=seed)
        images, labels = sample(400, rng)
        result = cs.evaluate(cert.predict(MODEL, worst(images, labels, threat), seed=seed), labels)
        found.append([each.coverage for each in result.per_class.values()])
    assert all(0.9 <= coverage < 0.93 for coverage in np.mean(found, axis=0))


@pytest.mark.parametrize("kind", ["l2", "offset", "gain", "stripes", "region"])
def test_the_attack_finds_the_worst_fault(kind):
    region = (0, 1, 2, 2) if kind == "region" else None
    threat = cs.Threat(kind=kind, bands=["nir"], region=region, radius={"low": 0.15, "high": 0.1})
    rng = np.random.default_rng(3)
    (images, labels), (new, truth) = sample(400, rng), sample(400, rng)
    cert = cs.certify(MODEL, images, threat, labels=labels, sigma=0.15, allow_empty=True, seed=0)
    result = cs.stress(cert, MODEL, new, labels=truth, steps=4, copies=2, seed=0)
    expected = cs.evaluate(cert.plain.predict(cs.infer(MODEL, worst(new, truth, threat))), truth).coverage
    assert result.plain["attack"].coverage == pytest.approx(expected, abs=0.005)
    assert result.plain["attack"].coverage < result.plain["random"].coverage
    assert 0.85 < result.certified["attack"].coverage < result.certified["clean"].coverage


def test_noise_goes_in_before_resizing_and_normalising():
    class Spread(nn.Module):
        def forward(self, images):
            return torch.stack(
                [images.new_zeros(len(images)), images[:, 1].mean(dim=(1, 2)) + images[:, 0].std(dim=(1, 2))],
                1,
            )

    model = cs.Model(Spread(), size=32, std=[1, 0.5])
    outputs = cs.infer(model, np.zeros((2000, 2, 4, 4)), noise=cs.Noise(sigma=0.2, bands=[1]), seed=0)
    assert outputs.logits[:, 1].std() == pytest.approx(0.2 / 4 / 0.5, rel=0.06)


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


def test_groups_get_their_own_thresholds():
    images, labels = tiles(360)
    groups = np.repeat(["clear", "dim"], 180)
    images[180:] //= 2
    cert = cs.certify(TILE_MODEL, images, OFFSET, labels=labels, sigma=0.15, by=("class", groups), seed=0)
    result = cs.evaluate(cert.predict(TILE_MODEL, images, groups=groups, seed=0), labels)
    assert cert.thresholds.shape == (2, 3) and cert.thresholds[1, 2] > cert.thresholds[0, 2]
    assert min(each.coverage for each in result.per_group.values()) >= 0.9


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("rscp", "estimated"),
        ("rscp-global", "estimated"),
        ("rscp+", "certified"),
        ("bincp", "certified"),
        ("rcp1", "certified"),
    ],
)
def test_each_baseline_states_its_guarantee(method, kind):
    (images, labels), (new, truth) = tiles(450, side=2), tiles(90, seed=1, side=2)
    cert = cs.certify(
        TILE_MODEL, images, OFFSET.scaled(0.1), labels=labels, sigma=0.2, by=None, method=method, seed=0
    )
    result = cs.evaluate(cert.predict(TILE_MODEL, new.clip(2, 254), seed=0), truth)
    assert result.guarantee.kind == kind and result.coverage > 0.85 and result.mean_size < 2
    assert (cert.threat.bands is None) == (method == "rscp-global")


def test_sigma_is_tuned_on_images_that_are_then_left_out():
    images, labels = tiles(400, side=4)
    cert = cs.certify(TILE_MODEL, images, OFFSET, labels=labels, seed=0)
    assert (cert.tuning.images, len(cert.scores)) == (80, 320)
    tried = [trial for trial in cert.tuning.tried if trial.draws == 32]
    assert len(tried) >= 3 and cert.sigma == min(tried, key=lambda trial: trial.mean_size).sigma


def test_a_useless_radius_gets_one_that_would_do():
    images, labels = tiles(300, side=4)
    with pytest.warns(cs.CoversetWarning, match=r"radius 2 is too large.* A radius of 0\.\d+ with sigma"):
        cs.certify(TILE_MODEL, images, cs.Threat(kind="offset", radius=2), labels=labels, sigma=3, seed=0)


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


@pytest.mark.parametrize(
    ("threat", "options", "message"),
    [
        ({"bands": ["B04"]}, {}, "Unknown band 'B04'"),
        ({"bands": [3]}, {}, "Unknown band 3"),
        ({"radius": {"Lake": 1}}, {}, "Unknown class 'Lake'"),
        ({"radius": -1}, {}, "not negative"),
        ({"radius": [1, 2]}, {}, "2 values of radius for 3 bands"),
        ({"kind": "region", "region": (0, 0, 20, 20)}, {}, "does not fit"),
        ({"bands": ["red", "blue"]}, {"sigma": [0.1, 0]}, "Band blue is threatened but gets no noise"),
        ({}, {"method": "rscp", "lead": 3}, "takes no lead"),
        ({}, {"sigma": None}, "too few to set some aside"),
    ],
)
def test_bad_threats_are_refused(threat, options, message):
    images, labels = tiles(30)
    with pytest.raises(cs.CoversetError, match=message):
        cs.certify(
            TILE_MODEL,
            images,
            cs.Threat(**{"radius": 0.1} | threat),
            labels=labels,
            **{"sigma": 0.1} | options,
        )


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Dropout(), nearest_colour()), "training mode"),
        (
            nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), nearest_colour()).eval(),
            "rest of its batch",
        ),
    ],
)
def test_a_model_that_is_no_fixed_function_is_refused(module, message):
    images, labels = tiles(30)
    with pytest.raises(cs.CoversetError, match=message):
        cs.certify(
            cs.Model(module, classes=list(COLOURS)), images, cs.Threat(radius=0.1), labels=labels, sigma=0.1
        )


def test_a_certificate_refuses_another_model_and_adaptation(cert):
    with pytest.raises(cs.CoversetError, match="another model"):
        cert.predict(MODEL, tiles(3)[0])
    with pytest.raises(cs.CoversetError, match="void the certificate"):
        cert.adapt(np.zeros((50, 3)))


def test_a_radius_far_past_sigma_gets_more_draws_or_a_warning():
    images, labels = tiles(90, side=2)
    options = {"labels": labels, "sigma": 0.02, "seed": 0}
    cert = cs.certify(TILE_MODEL, images, OFFSET.scaled(1 / 3), **options)
    assert cert.rule.draws > 32 and np.isfinite(cert.thresholds).all()
    with pytest.warns(cs.CoversetWarning, match="7.5 times sigma|too large for useful"):
        assert np.isinf(cs.certify(TILE_MODEL, images, OFFSET, **options).thresholds).all()
