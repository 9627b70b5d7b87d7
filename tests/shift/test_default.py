import numpy as np
import pytest
from helpers import classified, softmax
from hypothesis import given, settings
from hypothesis import strategies as st
from shifted import coverage, quiet, world

import coverset as cs


@pytest.mark.parametrize("by", [None, "class"])
@pytest.mark.parametrize("score", ["lac", "aps", "raps", "saps", "margin"])
def test_the_default_restores_most_of_the_coverage(score, by):
    calibration, new = (
        cs.calibrate(world(1500, 0), score=score, by=by, allow_empty=True),
        world(1500, 1, 0.45, 0.4),
    )
    adapted = calibration.adapt(new)
    assert coverage(calibration, new) < 0.8 and 0.85 < coverage(adapted, new) < 0.985
    assert adapted.guarantee.kind == "estimated" and "embedding" in adapted.adaptation.diagnostics["moved"]
    assert adapted.adaptation.diagnostics["plain_coverage"] == pytest.approx(
        coverage(calibration, new), abs=0.2
    )


@quiet
@settings(max_examples=15)
@given(
    st.sampled_from(["lac", "aps", "topk"]),
    st.sampled_from([None, "class"]),
    st.floats(0.05, 2),
    st.floats(0, 2),
    st.integers(1, 200),
)
def test_the_default_never_shrinks_a_set(score, by, fade, drift, n):
    calibration, new = (
        cs.calibrate(world(300, 0), score=score, by=by, allow_empty=True),
        world(n, 1, fade, drift),
    )
    assert (calibration.adapt(new).predict(new).mask >= calibration.predict(new).mask).all()


def test_a_batch_of_one_class_is_not_taken_for_damage():
    calibration, new = cs.calibrate(world(2000, 0)), world(500, 1, mix=np.eye(8)[3])
    adapted = calibration.adapt(new)
    assert adapted.adaptation.diagnostics["verdict"] == "class mix or slight shift"
    assert adapted.predict(new).sizes.mean() < 1.2 * calibration.predict(new).sizes.mean()


def test_a_shift_beyond_rehearsal_asks_for_labels():
    calibration, new = cs.calibrate(world(500, 0)), world(300, 1, 0.02, 9)
    with pytest.warns(cs.CoversetWarning, match="Labels are needed"):
        assert coverage(calibration.adapt(new), new) > 0.7


def test_the_order_of_the_rows_does_not_matter():
    calibration, new = cs.calibrate(world(500, 0)), world(600, 1, 0.5, 0.3)
    first, second = (calibration.adapt(each).thresholds for each in (new, new[np.argsort(new.labels)]))
    assert first == pytest.approx(second, rel=1e-3)


def test_label_smoothing_does_not_blow_the_sets_up():
    def smoothed(n, seed, signal):
        logits, labels = classified(n, 400, seed, spread=signal)
        return np.log(0.9 * softmax(logits) + 0.1 / 400), labels

    calibration, (new, truth) = cs.calibrate(*smoothed(1000, 0, 12)), smoothed(1000, 1, 7)
    new[:, :200] += 0.3  # a common bias, as a real shift gives
    adapted = calibration.adapt(new)
    found = cs.evaluate(adapted.predict(new), truth)
    assert adapted.adaptation.diagnostics["verdict"] == "shift"
    assert 0.88 < found.coverage < 0.99 and found.mean_size < 20


def test_without_a_shift_the_sets_stay_exact():
    calibration = cs.calibrate(world(500, 0))
    adapted = calibration.adapt(world(500, 1))
    assert adapted.adaptation.diagnostics["verdict"] == "no shift"
    assert adapted.guarantee == calibration.guarantee


@quiet
@pytest.mark.parametrize("count", [5, 12, 19])
def test_a_small_shifted_batch_is_widened_too(count):
    calibration = cs.calibrate(world(1500, 0), allow_empty=True)
    batches = [world(count, seed, 0.45, 0.4) for seed in range(1, 41)]
    assert np.mean([coverage(calibration, batch) for batch in batches]) < 0.76
    assert 0.85 < np.mean([coverage(calibration.adapt(batch), batch) for batch in batches]) < 0.99


def test_an_own_adapter_moves_the_thresholds_and_gives_estimates():
    def wider(calibration, new):
        return cs.Adaptation("wider", offset=len(new) / 100)

    calibration = cs.calibrate(world(500, 0))
    adapted = calibration.adapt(world(150, 1), method=wider)
    assert adapted.thresholds == pytest.approx(calibration.thresholds + 1.5)
    assert adapted.guarantee.kind == "estimated"
    with pytest.raises(cs.CoversetError, match="must return a cs.Adaptation, not float"):
        calibration.adapt(world(150, 1), method=lambda calibration, new: 1.5)
