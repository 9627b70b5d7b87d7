import numpy as np
import pytest
from shifted import quiet, witnessed, world

import coverset as cs

pytestmark = quiet
CALIBRATION = cs.calibrate(witnessed(800, 0), allow_empty=True)


def follow(predict, outputs, size):
    parts = [predict(outputs[start : start + size]) for start in range(0, len(outputs), size)]
    mask = np.vstack([part.mask for part in parts])
    return mask[np.arange(len(mask)), outputs.labels], mask.sum(axis=1), parts


@pytest.mark.parametrize("size", [1, 10])
def test_small_batches_are_adapted_as_one_large_one_and_recover(size):
    predictor = cs.Predictor(CALIBRATION, stream=cs.Stream(CALIBRATION))
    follow(predictor.predict, witnessed(300, 1), size)
    shifted = witnessed(400, 2, 0.5)
    covered, sizes, parts = follow(predictor.predict, shifted, size)
    at_once = cs.Predictor(CALIBRATION).predict(shifted)
    assert covered[50:].mean() == pytest.approx(0.9, abs=0.04)
    assert sizes[50:].mean() == pytest.approx(at_once.sizes.mean(), rel=0.15)
    assert parts[-1].shift.images > 200 and parts[-1].guarantee.kind == "long-run"
    assert parts[-1].estimated_accuracy.value == pytest.approx(at_once.estimated_accuracy.value, abs=0.05)
    clean = witnessed(150, 3)
    _, sizes, _ = follow(predictor.predict, clean, size)
    assert sizes[50:].mean() < 1.05 * CALIBRATION.predict(clean[50:]).sizes.mean()


def test_the_pool_is_kept_in_the_file_and_counts_an_image_once(tmp_path):
    def predict(day):
        batch = witnessed(4, day, 0.5)
        return cs.Predictor(CALIBRATION, stream=tmp_path / "live.state").predict(batch, id_prefix=f"{day}/")

    for day in range(1, 14):
        last = predict(day)
    for _ in range(5):
        again = predict(13)
    assert again.shift == last.shift and 40 < last.shift.images <= 52 and last.shift.witness_share == 1
    assert np.array_equal(again.mask, last.mask)


def test_labels_take_over_from_a_forecast_that_is_too_wide():
    calibration = cs.calibrate(world(1000, 0).logits, world(1000, 0).labels, allow_empty=True, score="aps")
    coverages = {}
    for labelled in (False, True):
        predictor = cs.Predictor(calibration, stream=cs.Stream(calibration))
        covered = []
        for day in range(1, 31):
            batch = world(100, day)
            sets = predictor.predict(batch.logits / 4)  # less sure, and no less right
            covered.append(sets.mask[np.arange(100), batch.labels].mean())
            if labelled:
                predictor.stream.update(sets.ids, batch.labels)
        coverages[labelled] = np.mean(covered[15:])
    assert coverages[False] > 0.98 and coverages[True] < 0.95


def test_calls_may_differ_in_what_they_carry():
    predictor = cs.Predictor(CALIBRATION, stream=cs.Stream(CALIBRATION))
    for day in range(1, 9):
        batch = world(7, day, 0.4, 0.5)
        sets = predictor.predict(batch.logits if day % 3 == 0 else batch)
    assert sets.shift.found and sets.shift.tested == ("confidence", "class mix")


def test_a_monitor_reports_harm_from_its_alarm_on():
    monitor = cs.Monitor(CALIBRATION, seed=0)
    assert monitor.observe(witnessed(200, 1)).estimated_accuracy is None
    new = witnessed(400, 2, 0.5)
    for start in range(0, 400, 20):
        status = monitor.observe(new[start : start + 20])
    truth = np.mean(new.logits.argmax(axis=1) == new.labels)
    assert status.alarm and status.estimated_accuracy.value == pytest.approx(truth, abs=0.06)


def test_a_pool_in_memory_is_as_one_in_a_file_even_after_calls_that_fail(tmp_path):
    batches = [witnessed(3, day, 0.5) for day in range(1, 12)]
    results = []
    for path in (None, tmp_path / "live.state"):
        predictor = cs.Predictor(CALIBRATION, stream=cs.Stream(CALIBRATION, path))
        results.append([])
        for day, batch in enumerate(batches):
            results[-1].append(predictor.predict(batch, id_prefix=f"{day}/"))
            with pytest.raises(cs.CoversetError, match="already used"):
                predictor.predict(witnessed(12, 99), id_prefix=f"{day}/")
    for held, stored in zip(*results, strict=True):
        assert held.shift == stored.shift
        assert np.array_equal(held.mask, stored.mask)
