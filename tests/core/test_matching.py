"""Classes are matched by name on every route."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.classes import Classes
from coverset.core.conform import as_outputs, check_same_classes

NAMES = np.array(["Forest", "River", "Sea lake", "Urban"])
LOGITS, LABELS = classified(400, 4)
CALIBRATION = cs.calibrate(LOGITS, LABELS, classes=NAMES, by="class")
MASK = CALIBRATION.predict(LOGITS).mask
ROTATED = [1, 2, 3, 0]


@given(
    st.permutations(range(4)),
    st.sampled_from(["{}", "p_{}", "logit.{}", "{}_score", "P({})", "resnet_{}"]),
    st.sampled_from([str, str.upper, lambda name: name.replace(" ", "_")]),
    st.sampled_from([pd.DataFrame, pa.table]),
)
def test_a_frame_in_any_order_and_spelling(order, pattern, spell, container):
    frame = container({pattern.format(spell(str(NAMES[place]))): LOGITS[:, place] for place in order})
    assert np.array_equal(CALIBRATION.predict(frame).mask, MASK)


@given(st.permutations(range(4)))
def test_outputs_are_reordered_with_their_labels(order):
    outputs = cs.Outputs(LOGITS[:, order], classes=NAMES[order], labels=NAMES[LABELS])
    sets = CALIBRATION.predict(outputs)
    assert np.array_equal(sets.mask, MASK)
    assert np.array_equal(sets.labels, LABELS)
    assert np.array_equal(as_outputs(outputs, NAMES).logits, LOGITS)


def test_a_frame_keeps_its_names_inside_outputs_and_as_one_row():
    frame = pd.DataFrame(LOGITS, columns=NAMES)[NAMES[ROTATED]]
    assert np.array_equal(CALIBRATION.predict(cs.Outputs(frame)).mask, MASK)
    assert np.array_equal(CALIBRATION.predict(cs.Outputs(frame, classes=NAMES)).mask, MASK)
    for row in range(20):
        assert np.array_equal(CALIBRATION.predict(frame.iloc[row]).mask[0], MASK[row])


@pytest.mark.parametrize("codes", [[10, 20, 30, 40], [1.0, 2.0, 3.0, 4.0], [3, 1, 0, 2]])
@pytest.mark.parametrize("convert", [int, float, str, "p_{}".format])
def test_numbers_as_names(codes, convert):
    calibration = cs.calibrate(pd.DataFrame(LOGITS, columns=codes), np.array(codes)[LABELS], by="class")
    assert calibration.classes == tuple(str(int(code)) for code in codes)
    frame = pd.DataFrame(LOGITS[:, ROTATED], columns=[convert(codes[place]) for place in ROTATED])
    assert np.array_equal(calibration.predict(frame).mask, MASK)


def test_shuffled_positions_are_put_in_order():
    assert np.array_equal(CALIBRATION.predict(pd.DataFrame(LOGITS)[ROTATED]).mask, MASK)


@pytest.mark.parametrize("names", [["Forest", "River", "Sea lake", "Town"], [10, 20, 30, 40], [4, 3, 2, 1]])
def test_other_names_are_refused(names):
    for outputs in (pd.DataFrame(LOGITS, columns=names), cs.Outputs(LOGITS, classes=names)):
        with pytest.raises(cs.CoversetError, match="The classes differ"):
            CALIBRATION.predict(outputs)


def test_aliases_and_marks_on_either_side():
    with_wnids = Classes(["tench", "goldfish"], [["n01"], ["n02"]])
    pair = LOGITS[:, :2]
    for expected, found in [(with_wnids, ["n02", "n01"]), (["p_tench", "p_goldfish"], ["goldfish", "tench"])]:
        assert np.array_equal(as_outputs(cs.Outputs(pair, classes=found), expected).logits, pair[:, ::-1])
    with pytest.raises(cs.CoversetError, match="another order"):
        check_same_classes(with_wnids, Classes(["goldfish", "tench"]))


def test_a_one_hot_frame_may_lack_classes_and_have_any_order():
    some = LABELS != 1
    dummies = pd.get_dummies(pd.DataFrame({"label": NAMES[LABELS[some]]})).iloc[:, ::-1]
    assert np.array_equal(cs.calibrate(LOGITS[some], dummies, classes=NAMES).labels, LABELS[some])


def test_labels_that_a_spreadsheet_respelt():
    assert Classes(["02", "01"]).encode_texts(["1", "2.0"]).tolist() == [1, 0]
    assert Classes([True, False]).encode([True, False], 2).tolist() == [0, 1]
    assert Classes(["12", "x"]).find("1-2") is None
    with pytest.raises(cs.CoversetError, match="fit two classes"):
        cs.calibrate(LOGITS, LABELS > 1)


@pytest.mark.parametrize("of_logits", [False, True])
@pytest.mark.parametrize("calibrated_on", ["cat", "dog"])
@pytest.mark.parametrize("predicted_on", ["cat", "p_dog", "cat_prob"])
def test_one_column_belongs_to_the_class_that_it_is_named_after(of_logits, calibrated_on, predicted_on):
    pair, labels = classified(300, 2)
    values = pair - pair[:, ::-1] if of_logits else softmax(pair)
    frame = pd.DataFrame({calibrated_on: values[:, int(calibrated_on == "dog")]})
    calibration = cs.calibrate(frame, labels, classes=["cat", "dog"])
    assert calibration.accuracy == np.mean(pair.argmax(axis=1) == labels)
    new = pd.DataFrame({predicted_on: values[:, int("dog" in predicted_on)]})
    for given_as in (new, new[predicted_on], as_outputs(new)):
        assert np.array_equal(calibration.predict(given_as).top, pair.argmax(axis=1))
