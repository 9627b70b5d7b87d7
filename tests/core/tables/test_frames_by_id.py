"""Frames and series beside them are matched by their index."""

import numpy as np
import pandas as pd
import pytest
from helpers import classified, softmax

import coverset as cs

LOGITS, LABELS = classified(600, 3)
FRAME = pd.DataFrame(LOGITS, columns=["a", "b", "c"], index=[f"tile{row}" for row in range(600)])
CALIBRATION = cs.calibrate(*classified(600, 3, seed=1), classes=["a", "b", "c"])


def shuffled(values, index=FRAME.index):
    return pd.Series(values, index=index).sample(frac=1, random_state=0)


def test_a_shuffled_frames_index_gives_the_ids_of_a_stream():
    frame = FRAME.reset_index(drop=True).sample(frac=1, random_state=0)
    stream = cs.Stream(CALIBRATION)
    sets = stream.predict(frame)
    assert sets.ids.tolist() == frame.index.astype(str).tolist()
    covered = cs.evaluate(CALIBRATION.predict(LOGITS), LABELS).coverage
    assert stream.update(frame.index, LABELS[frame.index]).coverage == pytest.approx(covered)


def test_labels_groups_and_weights_in_another_order_go_by_id():
    groups = np.arange(600) // 200
    weights = np.linspace(1, 5, 600)
    expected = cs.calibrate(LOGITS, LABELS, groups=groups, weights=weights)
    for options in ({"groups": shuffled(groups)}, {"by": shuffled(groups)}):
        found = cs.calibrate(FRAME, shuffled(LABELS), weights=shuffled(weights), **options)
        assert np.array_equal(found.thresholds, expected.thresholds)
    sets = found.predict(FRAME, groups=shuffled(groups), weights=shuffled(weights))
    assert np.array_equal(sets.mask, expected.predict(LOGITS, groups=groups, weights=weights).mask)
    assert np.array_equal(sets.true_classes(shuffled(LABELS)), LABELS)


def test_a_series_that_could_go_by_index_or_by_position_is_refused():
    frame = FRAME.reset_index(drop=True).sample(frac=1, random_state=0)
    with pytest.raises(cs.CoversetError, match="by index or by position"):
        cs.calibrate(frame, pd.Series(LABELS))


def test_a_fresh_frame_takes_a_split_series_by_position():
    labels = pd.Series(LABELS, index=np.random.default_rng(0).permutation(600))
    assert np.array_equal(cs.calibrate(FRAME.reset_index(drop=True), labels).labels, LABELS)


def test_a_frame_with_two_label_columns_is_settled_by_read_outputs():
    frame = FRAME.assign(label=LABELS[::-1], true_label=LABELS)
    with pytest.raises(cs.CoversetError, match="option of cs.read_outputs"):
        cs.calibrate(frame)
    assert np.array_equal(cs.read_outputs(frame, label_column="true_label").labels, LABELS)


@pytest.mark.parametrize("name", ["p_bird", "is_cat", "P(y=cat)"])
def test_one_column_that_names_neither_class_is_refused(name):
    logits, labels = classified(200, 2)
    dog = softmax(logits)[:, 1]
    calibration = cs.calibrate(pd.DataFrame({"p_dog": dog, "label": np.array(["cat", "dog"])[labels]}))
    assert np.array_equal(
        calibration.predict(pd.DataFrame({"score": dog})).mask, calibration.predict(dog).mask
    )
    with pytest.raises(cs.CoversetError, match="names neither of its classes"):
        calibration.predict(pd.DataFrame({name: 1 - dog}))


def test_numbered_columns_in_the_alphabets_order_are_refused():
    logits, labels = classified(200, 12)
    calibration = cs.calibrate(logits, labels)
    frame = pd.DataFrame(logits, columns=[f"V{column}" for column in range(12)])
    assert np.array_equal(calibration.predict(frame).mask, calibration.predict(logits).mask)
    with pytest.raises(cs.CoversetError, match="V0, V1, V10"):
        calibration.predict(frame[sorted(frame)])
