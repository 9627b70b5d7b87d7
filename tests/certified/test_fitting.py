"""Certified sets through the public interface, on linear models whose worst fault is known."""

import numpy as np
import pytest
from helpers import tiles
from known_faults import MODEL, OFFSET, TILE_MODEL, sample, worst

import coverset as cs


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


def test_groups_get_their_own_thresholds():
    images, labels = tiles(360)
    groups = np.repeat(["clear", "dim"], 180)
    images[180:] //= 2
    cert = cs.certify(TILE_MODEL, images, OFFSET, labels=labels, sigma=0.15, by=("class", groups), seed=0)
    new = tiles(360, seed=1)[0]
    new[180:] //= 2
    result = cs.evaluate(cert.predict(TILE_MODEL, new, groups=groups, seed=0), labels)
    assert cert.thresholds.shape == (2, 3) and cert.thresholds[1, 2] > cert.thresholds[0, 2]
    assert min(each.coverage for each in result.per_group.values()) >= 0.87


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


def test_a_radius_far_past_sigma_gets_more_draws_or_a_warning():
    images, labels = tiles(90, side=2)
    options = {"labels": labels, "sigma": 0.02, "seed": 0}
    cert = cs.certify(TILE_MODEL, images, OFFSET.scaled(1 / 3), **options)
    assert cert.rule.draws > 32 and np.isfinite(cert.thresholds).all()
    with pytest.warns(cs.CoversetWarning, match="7.5 times sigma|too large for useful"):
        assert np.isinf(cs.certify(TILE_MODEL, images, OFFSET, **options).thresholds).all()
