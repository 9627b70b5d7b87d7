import numpy as np
import pandas as pd
import pytest
from helpers import classified

import coverset as cs

NAMES = np.array(["water", "crop", "road"])
LOGITS = classified(300, 3)[0]
TRUTH = LOGITS + np.random.default_rng(1).logistic(size=(300, 3)) > 0
FRAME = pd.DataFrame(LOGITS, columns=NAMES)
EXPECTED = cs.calibrate_multilabel(LOGITS, TRUTH, classes=NAMES)
JOINED = ["|".join(NAMES[own]) for own in TRUTH]


@pytest.mark.parametrize(
    "labels",
    [
        TRUTH.astype(int).tolist(),
        [list(NAMES[own]) for own in TRUTH],
        [set(np.flatnonzero(own).tolist()) for own in TRUTH],
        pd.Series([np.flatnonzero(own) for own in TRUTH]),
        JOINED,
        pd.DataFrame(TRUTH),
        pd.DataFrame(TRUTH, columns=NAMES)[NAMES[::-1]],
        pd.DataFrame(TRUTH, columns=NAMES)[NAMES[[1, 2, 0]]].add_prefix("has_").astype("Int64"),
    ],
)
def test_every_form_of_labels_gives_the_same_calibration(labels):
    assert np.array_equal(cs.calibrate_multilabel(FRAME, labels).scores, EXPECTED.scores)
    assert np.array_equal(EXPECTED.predict(FRAME).true_classes(labels), TRUTH)


def test_columns_are_matched_by_name():
    assert np.array_equal(EXPECTED.predict(FRAME[NAMES[[1, 2, 0]]]).mask, EXPECTED.predict(LOGITS).mask)
    with pytest.raises(cs.CoversetError, match="do not name classes"):
        cs.calibrate_multilabel(FRAME, pd.DataFrame(TRUTH, columns=["water", "crop", "rail"]))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("t.csv", JOINED),
        ("t.parquet", [list(NAMES[own]) for own in TRUTH]),
        ("t.parquet", [np.flatnonzero(own) for own in TRUTH]),
        ("t.parquet", TRUTH.astype(int).tolist()),
    ],
)
def test_labels_in_a_table(tmp_path, name, labels):
    frame = FRAME.assign(label=labels)
    (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name)
    outputs = cs.read_outputs(tmp_path / name)
    calibration = cs.calibrate_multilabel(outputs)
    assert calibration.threshold == EXPECTED.threshold
    assert np.array_equal(outputs.labels, TRUTH)
    with pytest.raises(cs.CoversetError, match="several labels each"):
        cs.calibrate(outputs)


def test_classes_that_exclude_each_other_do_not_hide_the_rest():
    frame = pd.DataFrame({"clear": 1 / (1 + np.exp(-LOGITS[:, 0])), "road": 1 / (1 + np.exp(-LOGITS[:, 2]))})
    frame["cloudy"] = 1 - frame["clear"]
    assert cs.calibrate_multilabel(frame, TRUTH).classes == ("clear", "road", "cloudy")
