import numpy as np
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.acceptance import fit_acceptance

NEW = classified(100_000, seed=999, spread=6)[0]
ERROR_RATES = 1 - softmax(NEW).max(axis=1)


@pytest.mark.parametrize(("count", "least_share"), [(600, 0.3), (5000, 0.8)])
def test_the_limit_is_kept_at_its_confidence_and_much_is_accepted(count, least_share):
    order = np.argsort(ERROR_RATES)
    risks = np.cumsum(ERROR_RATES[order]) / np.arange(1, len(NEW) + 1)
    possible = np.mean(risks <= 0.03)
    shares = []
    for seed in range(200):
        rule = cs.calibrate(*classified(count, seed=seed, spread=6), max_error=0.03).acceptance
        shares.append(rule.accepts(-np.log1p(-ERROR_RATES)).mean())
    assert 0.01 < np.mean(np.array(shares) > possible) < 0.14
    assert np.mean(shares) > least_share * possible


def test_a_model_that_is_just_too_often_wrong_seldom_passes():
    rng = np.random.default_rng(0)
    passed = [
        fit_acceptance(rng.random(2000), rng.random(2000) < 0.0201, 0.02, 0.9, 0).limit for _ in range(400)
    ]
    assert 0.02 < np.mean([limit is not None for limit in passed]) < 0.12


@given(st.integers(1, 400), st.sampled_from([0.0, 1e-9, 0.3, 5.0]), st.floats(0.005, 0.5))
def test_flawless_tied_answers_are_accepted_once_there_are_enough(count, value, max_error):
    rule = fit_acceptance(np.full(count, value), np.zeros(count, dtype=bool), max_error, 0.9, 0)
    if (1 - max_error) ** count > 0.1:
        assert rule.limit is None and rule.labels_needed > count
    if (1 - max_error) ** (0.9 * count - 1) < 0.1:
        assert rule.share == 1


def test_the_labels_that_are_asked_for_are_about_enough():
    few = cs.calibrate(*classified(80, spread=6), max_error=0.02).acceptance
    assert few.limit is None and f"About {few.labels_needed:,} labelled images" in str(few)
    enough = [
        cs.calibrate(*classified(2 * few.labels_needed, seed=s, spread=6), max_error=0.02) for s in range(20)
    ]
    assert few.labels_needed < 1000 and np.mean([each.acceptance.limit is not None for each in enough]) > 0.5
    assert "unlikely to help" in str(cs.calibrate(*classified(500, spread=0.7), max_error=0.01).acceptance)


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
def test_under_a_shift_nothing_is_accepted(tmp_path):
    cs.save(cs.calibrate(*classified(3000, spread=6), max_error=0.03), tmp_path / "a.cal")
    calibration = cs.load(tmp_path / "a.cal")
    assert cs.Predictor(calibration).predict(NEW[:500]).accepted.mean() > 0.4
    shifted = NEW[:500] + np.float32([4, 0, 0, 0, 0])
    assert calibration.predict(shifted).accepted.any()  # it tests nothing
    assert not calibration.adapt(shifted).predict(shifted[:100]).accepted.any()
    for options in ({}, {"adapt": "none"}, {"adapt": "qtc"}, {"stream": tmp_path / "live.state"}):
        sets = cs.Predictor(calibration, **options).predict(shifted)
        assert {record.decision for record in sets.records()} == {"review"}


def test_weights_void_the_proof():
    with pytest.raises(cs.CoversetError, match="simple random sample"):
        cs.calibrate(*classified(100), weights=np.arange(100), max_error=0.1)
