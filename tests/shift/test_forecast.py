from dataclasses import replace

import numpy as np
import pytest
from shifted import quiet, witnessed, world

import coverset as cs

pytestmark = quiet


def accuracy(outputs):
    return np.mean(outputs.logits.argmax(axis=1) == outputs.labels)


@pytest.mark.parametrize("fooled", [0.2, 0.5, 0.8])
def test_a_witness_sees_a_model_that_is_confidently_wrong(fooled):
    predictor = cs.Predictor(cs.calibrate(witnessed(800, 0), allow_empty=True))
    new = witnessed(800, 1, fooled)
    alone = predictor.predict(new, witness="none")
    assert cs.evaluate(alone).coverage < 0.8 and alone.shift.witness_share == 0
    sets = predictor.predict(new)
    assert cs.evaluate(sets).coverage == pytest.approx(0.9, abs=0.04)
    assert sets.estimated_accuracy.value == pytest.approx(accuracy(new), abs=0.04)
    assert "with a witness" in str(sets.shift)


def test_a_witness_counts_only_as_far_as_it_earns():
    shares = []
    for clarity in (0, 1.6, 4):
        predictor = cs.Predictor(cs.calibrate(witnessed(800, 0, clarity=clarity)))
        shares.append(predictor.predict(witnessed(300, 1, 0.5, clarity)).shift.witness_share)
    assert shares[0] == 0 < shares[1] < shares[2] == 1


@pytest.mark.parametrize("change", [{"name": "timm:other"}, {"bands": (2, 1, 0)}])
def test_the_view_of_another_witness_is_not_used(change):
    new = witnessed(300, 1, 0.5)
    new = replace(new, witness=replace(new.witness, **change))
    assert cs.Predictor(cs.calibrate(witnessed(800, 0))).predict(new).shift.witness_share == 0


def test_a_view_follows_its_images_through_a_split_and_a_file(tmp_path):
    outputs = witnessed(1600, 0)
    some = np.arange(0, 1600, 2)
    half_seen = replace(outputs.witness, rows=some, embedding=outputs.witness.embedding[some])
    shuffled = replace(outputs, witness=half_seen)[np.random.default_rng(0).permutation(1600)[:900]]
    cs.save(cs.calibrate(shuffled, score="auto"), tmp_path / "a.cal")
    cs.save(witnessed(500, 1, 0.5), tmp_path / "new.out")
    sets = cs.Predictor(tmp_path / "a.cal").predict(tmp_path / "new.out")
    assert sets.shift.witness_share == 1 and cs.evaluate(sets).coverage == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("count", [10, 300])
def test_without_a_shift_the_range_holds_the_accuracy_and_is_no_wider_than_it_must_be(count):
    held = []
    for seed in range(150):
        new = world(count, 1000 + seed)
        found = cs.Predictor(cs.calibrate(world(300, seed))).predict(new).estimated_accuracy
        held.append(found.low <= accuracy(new) <= found.high)
    assert 0.9 <= np.mean(held) < 1


def test_the_range_widens_with_the_fall_and_holds_it():
    predictor = cs.Predictor(cs.calibrate(world(1000, 0)))
    widths = []
    for fade in (0.8, 0.6, 0.4):
        new = world(600, 1, fade, 0.3)
        found = predictor.predict(new, adapt="none").estimated_accuracy
        assert found.low < accuracy(new) < found.high < 0.95
        widths.append(found.high - found.low)
    assert 1.3 * widths[0] < widths[-1] < 0.7


def test_there_is_no_cliff_in_the_number_of_classes():
    def draw(classes, seed, signal):
        rng = np.random.default_rng(seed)
        labels = rng.integers(classes, size=1500)
        logits = 3 * (signal * np.eye(classes)[labels] + rng.normal(size=(1500, classes)))
        probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        return cs.Outputs(np.log(0.9 * probabilities + 0.1 / classes), labels=labels)

    def coverage(classes, seed):
        predictor = cs.Predictor(cs.calibrate(draw(classes, seed, 4)))
        return cs.evaluate(predictor.predict(draw(classes, 10 + seed, 2.3))).coverage

    found = [np.mean([coverage(classes, seed) for seed in range(5)]) for classes in (49, 50)]
    assert min(found) > 0.72 and np.ptp(found) < 0.05  # the plain sets cover a half


def test_from_logits_alone_one_predicted_class_may_be_a_collapse():
    old = world(2000, 0)
    new = world(500, 1, mix=np.eye(8)[3])
    assert cs.Predictor(cs.calibrate(old)).predict(new).estimated_accuracy.low > 0.75
    with pytest.warns(cs.CoversetWarning, match="or a model that has failed"):
        found = cs.Predictor(cs.calibrate(old.logits, old.labels)).predict(new.logits).estimated_accuracy
    assert found.low < 0.3 and found.value == pytest.approx(accuracy(new), abs=0.05)
