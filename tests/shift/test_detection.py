import numpy as np
import pytest
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st
from shifted import world

import coverset as cs
from coverset.shift.detection import shift_of


def test_a_large_batch_is_tested_on_a_sample_from_all_of_it(monkeypatch):
    monkeypatch.setattr("coverset.shift.detection.MOST_TESTED", 200)
    calibration, new = cs.calibrate(*classified(1000)), classified(2000, seed=1)[0]
    assert calibration.adapt(new).adaptation.diagnostics["verdict"] == "no shift"
    new[1000:] *= 0.3
    assert "confidence" in calibration.adapt(new).adaptation.diagnostics["moved"]


@pytest.mark.parametrize("count", [1, 7, 40])
def test_false_alarms_come_at_their_rate(count):
    shifts = [shift_of(cs.calibrate(world(150, seed)), world(count, 1000 + seed)) for seed in range(400)]
    p_values = np.array([shift.p_value for shift in shifts])
    assert np.mean(p_values <= 0.01) <= 0.025
    assert 0.05 < np.mean(p_values <= 0.1) < 0.145


@pytest.mark.parametrize(("count", "fade", "least_found"), [(1, 0.1, 0.8), (3, 0.25, 0.9), (10, 0.5, 0.9)])
def test_a_gross_shift_is_found_in_a_few_images(count, fade, least_found):
    calibration = cs.calibrate(world(1000, 0))
    found = [shift_of(calibration, world(count, seed, fade, 0.4)).found for seed in range(1, 41)]
    assert np.mean(found) >= least_found


def with_loss(loss, seed):
    logits, labels = classified(len(loss), seed=seed)
    return cs.Outputs(logits, labels=labels, signals={"reconstruction": loss})


def test_a_change_in_spread_alone_is_found():
    rng = np.random.default_rng(0)
    calibration = cs.calibrate(with_loss(rng.normal(10, 1, 1000), 0))
    for spread in (0.6, 1.5):
        shift = shift_of(calibration, with_loss(rng.normal(10, spread, 300), 1))
        assert shift.moved["spread of the reconstruction loss"] == pytest.approx(spread - 1, abs=0.15)


def test_a_few_outliers_among_many_are_found():
    rng = np.random.default_rng(0)
    calibration = cs.calibrate(with_loss(rng.normal(10, 1, 2000), 0))
    loss = rng.normal(10, 1, 300)
    loss[:25] = rng.normal(15, 1, 25)
    assert shift_of(calibration, with_loss(loss, 1)).found


def test_too_few_images_for_any_alarm_say_so():
    shift = shift_of(cs.calibrate(world(30, 0)), world(1, 1, 0.1, 3))
    assert shift.verdict is cs.Verdict.TOO_FEW_IMAGES
    assert str(shift) == "not tested: too few images"


def test_a_shift_that_the_weights_describe_passes_and_another_does_not():
    def draw(count, seed, centre, sharpness=1.0):
        feature = np.random.default_rng([seed, 1]).normal(centre, 1, count)
        logits, labels = classified(count, seed=seed, spread=sharpness * np.exp(1 - 0.4 * feature)[:, None])
        return cs.Outputs(logits, labels=labels, signals={"weight": np.exp(feature - 0.5)})

    described = []
    for seed in range(40):
        old = draw(800, seed, 0)
        calibration = cs.calibrate(old, weights=old.signals.weight)
        described.append(shift_of(calibration, draw(800, 100 + seed, 1)).found)
    assert sum(described) <= 2
    assert shift_of(calibration, draw(800, 200, 1, sharpness=0.5)).found
    assert shift_of(cs.calibrate(old.logits, old.labels), draw(800, 200, 1)).found


def test_a_multilabel_calibration_is_tested():
    logits = classified(1500)[0]
    truth = logits + np.random.default_rng(1).logistic(size=logits.shape) > 0
    predictor = cs.Predictor(cs.calibrate_multilabel(logits[:1000], truth[:1000]))
    assert predictor.predict(logits[1000:]).guarantee.kind == "exact"
    assert predictor.predict(logits[1000:] - 1).guarantee.kind == "estimated"


def test_false_alarms_keep_their_rate_when_images_change_sides_in_blocks(monkeypatch):
    monkeypatch.setattr("coverset.shift.detection._BLOCKS_A_SIDE", 20)
    shifts = [shift_of(cs.calibrate(world(203, seed)), world(107, 1000 + seed)) for seed in range(300)]
    assert 0.05 < np.mean([shift.p_value <= 0.1 for shift in shifts]) < 0.15
    assert shift_of(cs.calibrate(world(203, 0)), world(107, 1, 0.6)).found


def test_one_image_raises_false_alarms_at_their_rate_though_the_calibration_is_in_order():
    p_values = []
    for seed in range(60):
        old = world(450, seed)
        calibration = cs.calibrate(old[np.lexsort([old.logits.max(axis=1), old.labels])])
        new = world(40, 1000 + seed)
        p_values += [shift_of(calibration, new[row]).p_value for row in range(len(new))]
    assert 0.004 < np.mean(np.array(p_values) <= 0.01) < 0.018
    assert 0.05 < np.mean(np.array(p_values) <= 0.1) < 0.12  # images of one class may tie


@given(st.integers(200, 900), st.floats(6, 50), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_one_image_far_out_in_a_signal_names_it_with_its_change(count, spreads, side, seed):
    loss = np.random.default_rng(seed).uniform(-1, 1, count) * 3**0.5 + 100
    calibration = cs.calibrate(with_loss(loss, seed))
    shift = shift_of(calibration, with_loss(np.array([100 + side * spreads]), seed))
    assert shift.found
    assert shift.moved["reconstruction loss"] == pytest.approx(side * spreads, rel=0.25)


def test_one_image_with_nodata_stands_out_where_no_calibration_image_had_any():
    logits, labels = classified(300)
    calibration = cs.calibrate(cs.Outputs(logits, labels=labels, signals={"nodata": np.zeros(300)}))
    assert not shift_of(calibration, cs.Outputs(logits[:1], signals={"nodata": [0.0]})).found
    assert not shift_of(calibration, cs.Outputs(logits[:1])).found
    shift = shift_of(calibration, cs.Outputs(logits[:1], signals={"nodata": [0.2]}))
    assert list(shift.moved) == ["share of nodata"]
