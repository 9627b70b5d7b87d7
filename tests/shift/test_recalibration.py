from dataclasses import replace

import numpy as np
import pytest
from helpers import softmax
from shifted import coverage, quiet, witnessed, world

import coverset as cs
from coverset.core.learning import RIDGE

pytestmark = quiet
OLD = cs.calibrate(witnessed(600, 0), allow_empty=True)


def refitted_p_values(calibration, new):
    """Full conformal prediction as it is defined: every trial label, and every image left out in turn."""
    learner = calibration.learner
    count = len(learner.labelled)
    parts = [learner._evidence(each, np.arange(len(each)), True, True) for each in (learner.labelled, new)]
    known, unknown = map(learner.prior.start, parts)
    p_values = np.empty(new.logits.shape)
    for row, trial in np.ndindex(p_values.shape):
        features, prior, offsets = (
            np.vstack([old, more[row]]) for old, more in zip(known, unknown, strict=True)
        )
        labels = np.append(calibration.labels, trial)
        residuals = np.eye(8)[labels] - prior
        outputs = []
        for image, label in enumerate(labels):
            others = np.delete(features, image, axis=0)
            moments = others.T @ others + RIDGE * np.eye(others.shape[1])
            fit = np.linalg.solve(moments, others.T @ np.delete(residuals, image, axis=0))
            outputs.append((prior[image] + offsets[image] + features[image] @ fit)[label])
        p_values[row, trial] = np.sum(np.array(outputs) <= outputs[-1]) / (count + 1)
    return p_values


def test_it_agrees_with_a_refit_by_brute_force():
    calibration = cs.recalibrate(OLD, witnessed(19, 1, 0.6, clarity=2))
    new = witnessed(12, 2, 0.6, clarity=2)
    expected = refitted_p_values(calibration, new)
    assert calibration.p_values(new).values == pytest.approx(expected)
    for alpha in (0.1, 0.3):
        assert np.array_equal(calibration.with_alpha(alpha).predict(new).mask, expected > alpha + 1e-9)


@pytest.mark.parametrize("strip", [{}, {"witness": None}, {"witness": None, "signals": {}}])
def test_coverage_is_exact_whatever_the_new_outputs_carry(strip):
    found = []
    for seed in range(1, 151):
        calibration = cs.recalibrate(OLD, witnessed(29, seed, 0.6, clarity=2))
        found.append(coverage(calibration, replace(witnessed(100, 1000 + seed, 0.6, clarity=2), **strip)))
    assert np.mean(found) == pytest.approx(0.9, abs=0.015)


def test_ties_keep_the_coverage():
    def rounded(count, seed):
        outputs = world(count, seed, 0.6)
        return np.eye(8)[outputs.logits.argmax(axis=1)] * 0.92 + 0.01, outputs.labels

    old = cs.calibrate(*rounded(500, 0), allow_empty=True)
    new, truth = rounded(2000, 999)
    found = [
        cs.evaluate(cs.recalibrate(old, *rounded(39, seed)).predict(new), truth) for seed in range(1, 41)
    ]
    assert 0.885 < np.mean([each.coverage for each in found]) < 0.97


def test_the_sets_are_far_smaller_than_those_of_calibrating_anew():
    labelled = witnessed(100, 1, 0.6)
    new = witnessed(1000, 2, 0.6)
    sets = cs.Predictor(cs.recalibrate(OLD, labelled)).predict(new)
    assert sets.guarantee.kind == "exact" and not sets.shift.found
    assert sets.sizes.mean() < 0.3 * cs.calibrate(labelled).predict(new).sizes.mean()
    assert cs.evaluate(sets).accuracy == pytest.approx(sets.estimated_accuracy.value, abs=0.08)
    assert cs.evaluate(sets).accuracy > 0.85


def test_bare_probabilities_teach_what_they_can():
    def swapped(count, seed):
        outputs = world(count, seed)
        return softmax(np.roll(outputs.logits, 1, axis=1)), outputs.labels

    old = cs.calibrate(softmax(world(500, 0).logits), world(500, 0).labels)
    new, truth = swapped(1000, 2)
    learnt = cs.evaluate(cs.recalibrate(old, *swapped(200, 1)).predict(new), truth)
    assert (
        learnt.coverage > 0.85
        and learnt.mean_size < 0.5 * cs.calibrate(*swapped(200, 1)).predict(new).sizes.mean()
    )


def test_the_file_works_like_any_other(tmp_path):
    calibration = cs.recalibrate(OLD, witnessed(100, 1, 0.6))
    cs.save(calibration, tmp_path / "new.cal")
    new = witnessed(300, 2, 0.6)
    sets = cs.Predictor(tmp_path / "new.cal").predict(new)
    assert np.array_equal(sets.mask, calibration.predict(new).mask)
    assert np.array_equal(sets.mask[7:8], calibration.predict(new[7]).mask)
    streaming = cs.Predictor(tmp_path / "new.cal", stream=tmp_path / "live.state")
    streamed = streaming.predict(new)
    assert streaming.stream.update(streamed.ids, new.labels).coverage == cs.evaluate(sets).coverage
    assert not cs.Monitor(calibration, seed=0).observe(new).alarm
    assert cs.Predictor(calibration).predict(witnessed(300, 3)).guarantee.kind == "estimated"
    again = cs.recalibrate(cs.load(tmp_path / "new.cal"), witnessed(100, 4, 0.3))
    assert coverage(again, witnessed(1000, 5, 0.3)) > 0.82
    with pytest.raises(cs.CoversetError, match="Give the model's own outputs"):
        OLD.predict(sets.outputs)


def test_the_old_images_cannot_be_used_again():
    with pytest.warns(cs.CoversetWarning, match="Left out 40 of 90 images that the old"):
        logits = np.vstack([witnessed(600, 0).logits[:40], world(50, 1).logits])
        assert cs.recalibrate(OLD, logits, np.arange(90) % 8).image_count == 50


def test_the_accepted_answer_is_the_models_own():
    calibration = cs.recalibrate(OLD, witnessed(1000, 1), max_error=0.05)
    new = witnessed(2000, 2)
    sets = calibration.predict(new)
    assert np.array_equal(sets.top[sets.accepted], new.logits.argmax(axis=1)[sets.accepted])
    assert np.mean((sets.top == new.labels)[~sets.accepted]) > 0.8
    assert cs.recalibrate(calibration, witnessed(50, 3)).max_error == 0.05
    assert sets.accepted.mean() > 0.5 and cs.evaluate(sets).accepted_error < 0.05


def test_no_images_get_no_sets():
    sets = cs.Predictor(cs.recalibrate(OLD, witnessed(30, 1))).predict(witnessed(5, 2)[:0])
    assert sets.mask.shape == (0, 8) and not list(sets.records())
