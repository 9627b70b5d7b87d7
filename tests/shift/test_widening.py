from dataclasses import replace

import numpy as np
import pytest
from helpers import classified, softmax
from shifted import quiet, world

import coverset as cs
from coverset.shift.widening import plain_coverage, widened


@pytest.mark.parametrize("columns", [1, 5])
def test_true_probabilities_give_the_target_coverage(columns):
    logits, labels = classified(20_000)
    scores = np.random.default_rng(1).normal(size=logits.shape) - logits
    mask = scores <= widened(scores, softmax(logits), np.full(columns, -100.0), 0.1, np.full(5, 0.2))
    covered = mask[np.arange(len(labels)), labels]
    assert [covered[labels % columns == each].mean() for each in range(columns)] == pytest.approx(
        [0.9] * columns, abs=0.015
    )


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_the_forecast_of_plain_coverage_follows_the_score(score):
    calibration = cs.calibrate(*classified(1000, spread=4), score=score)
    logits, labels = classified(10_000, seed=1, spread=1)
    scores = calibration.all_scores(cs.Outputs(4 * logits))
    expected = plain_coverage(
        calibration, scores, softmax(logits), np.zeros(10_000, int), logits.argmax(axis=1)
    )
    assert expected == pytest.approx(cs.evaluate(calibration.predict(4 * logits), labels).coverage, abs=0.015)


@quiet
def test_one_drifting_group_is_widened_and_the_others_are_not():
    groups = np.arange(2000) % 5
    calibration = cs.calibrate(world(2000, 0), by=groups, allow_empty=True)
    clean = world(2000, 1)
    faded = world(2000, 1, 0.45, 0.4)
    drifts = (groups == 2)[:, None]
    embedding = np.where(drifts, faded.signals.embedding, clean.signals.embedding)
    new = replace(
        clean, logits=np.where(drifts, faded.logits, clean.logits), signals={"embedding": embedding}
    )
    plain = cs.evaluate(calibration.predict(new, groups=groups)).per_group
    sets = cs.Predictor(calibration).predict(new, groups=groups)
    assert min(sets.shift.group_accuracy, key=sets.shift.group_accuracy.get) == "2"
    adapted = cs.evaluate(sets).per_group
    assert plain["2"].coverage < 0.75 and 0.86 < adapted["2"].coverage < 0.98
    assert all(adapted[name].mean_size < 1.15 * plain[name].mean_size for name in "0134")


def test_classes_that_are_absent_keep_their_own_thresholds():
    calibration = cs.calibrate(world(2000, 0), by="class")
    new = world(600, 1, mix=[0.5, 0.5, 0, 0, 0, 0, 0, 0])
    sets = cs.Predictor(calibration).predict(new)
    assert sets.shift.found and sets.sizes.mean() < 1.05 * calibration.predict(new).sizes.mean()
