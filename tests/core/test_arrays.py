import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs

LOGITS, LABELS = classified(400)
NAMES = ["water", "crop", "urban", "forest", "bare"]


def test_import_loads_nothing_heavy():
    code = "import sys, coverset, coverset.cli; print({'torch', 'scipy', 'pyarrow', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_too_few_images_overall():
    with pytest.warns(cs.CoversetWarning, match="has 8 and needs 9"):
        calibration = cs.calibrate(LOGITS[:8], LABELS[:8])
    assert calibration.predict(LOGITS).mask.all()


def test_too_few_images_in_a_class():
    rows = np.concatenate([np.flatnonzero(LABELS != 2), np.flatnonzero(LABELS == 2)[:3]])
    with pytest.warns(cs.CoversetWarning, match="class urban has 3 and needs 9"):
        calibration = cs.calibrate(LOGITS[rows], LABELS[rows], by="class", classes=NAMES)
    assert list(calibration.predict(LOGITS).mask.all(axis=0)) == [False, False, True, False, False]


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_ties_are_kept(score):
    rows = np.tile([0.3, 0.7], (50, 1))
    calibration = cs.calibrate(rows, [1] * 50, score=score, allow_empty=True)
    assert calibration.predict(rows).mask.tolist() == [[False, True]] * 50


def test_sets_are_never_empty_by_default():
    rows = np.tile([9.0, 0, 0, 0, 0], (500, 1)) + np.random.default_rng(0).normal(0, 0.01, (500, 5))
    assert cs.calibrate(rows, [0] * 500, score="aps").predict(rows).mask[:, 0].all()
    assert (cs.calibrate(rows, [0] * 500, score="aps", allow_empty=True).predict(rows).sizes == 0).any()


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda z: z.astype(np.float16),
        lambda z: z.astype(np.float64),
        lambda z: z.tolist(),
        lambda z: pd.DataFrame(z).astype("Float64"),
        pd.DataFrame,
        lambda z: pa.table(dict(zip(NAMES, z.T, strict=True))),
        np.asfortranarray,
    ],
)
def test_any_container_gives_the_same_sets(convert, score):
    values = LOGITS.astype(np.float16).astype(np.float32)
    expected = cs.calibrate(values, LABELS, score=score)
    found = cs.calibrate(convert(values), pd.Series(LABELS), score=score)
    assert np.array_equal(found.scores, expected.scores)
    assert np.array_equal(found.predict(convert(values)).mask, expected.predict(values).mask)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_output_an_image_is_binary(shape):
    pair, labels = classified(300, 2)
    single = pair[:, 1] - pair[:, 0]
    expected = cs.calibrate(pair - pair[:, :1], labels).predict(pair - pair[:, :1]).mask
    for values in (single, 1 / (1 + np.exp(-single))):
        calibration = cs.calibrate(values.reshape(shape), labels)
        assert np.array_equal(calibration.predict(values.reshape(shape)).mask, expected)
    assert len(cs.calibrate(single, labels).predict([0.5])) == 1


def test_string_labels_in_any_order_and_case():
    expected = cs.calibrate(LOGITS, LABELS, by="class").thresholds
    for labels in (np.array(NAMES)[LABELS], pd.Series(np.char.upper(NAMES)[LABELS], dtype="category")):
        calibration = cs.calibrate(LOGITS, labels, classes=NAMES, by="class")
        assert np.array_equal(calibration.thresholds, expected)
    assert calibration.predict([[0, 0, 20, 0, 0]])[0] == ["urban"]


def test_numbered_classes():
    calibration = cs.calibrate(LOGITS, LABELS + 1, classes=range(1, 6))
    assert np.array_equal(calibration.labels, LABELS)
    assert cs.evaluate(calibration.predict([[20, 0, 0, 0, 0]]), [1]).coverage == 1
    with pytest.raises(cs.CoversetError, match="names or positions"):
        cs.calibrate(LOGITS, LABELS, classes=list("01342"))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + 1, "count from 1"),
        (np.where(np.arange(400) == 7, -1, LABELS), "row 7 has -1"),
        (np.where(np.arange(400) == 7, 255, LABELS).astype(np.uint8), "row 7 has 255"),
        (np.where(np.arange(400) == 7, np.nan, LABELS), "row 7 has nan"),
        ([1], "1 labels for 400 images"),
        (3, "1 labels for 400 images"),
        (np.eye(5)[LABELS], "one-hot"),
        (np.array(NAMES)[LABELS], "Give the class names"),
        (None, "Labels are needed"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(cs.CoversetError, match=message):
        cs.calibrate(LOGITS, labels)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("probabilities", [False, True])
def test_a_bad_row_is_named(value, probabilities):
    logits, labels = classified(3000, 400)
    good = softmax(logits) if probabilities else logits
    bad = good.copy()
    bad[[2345, 2900], 3] = value
    with pytest.raises(cs.CoversetError, match="Row 2345"):
        cs.calibrate(bad, labels)
    with pytest.raises(cs.CoversetError, match="Row 2345"):
        cs.calibrate(good, labels).predict(bad)


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_minus_infinity_is_an_impossible_class(score):
    logits = np.hstack([LOGITS, np.full((400, 1), -np.inf)])
    assert not cs.calibrate(logits, LABELS, score=score).predict(logits).mask[:, 5].any()


def test_another_kind_count_or_class_is_named():
    calibration = cs.calibrate(pd.DataFrame(softmax(LOGITS), columns=NAMES), LABELS)
    with pytest.raises(cs.CoversetError, match="made on probabilities, but these outputs look like logits"):
        calibration.predict(LOGITS)
    with pytest.raises(cs.CoversetError, match="made on logits, but these outputs look like probabilities"):
        cs.calibrate(LOGITS, LABELS).predict(softmax(LOGITS))
    with pytest.raises(cs.CoversetError, match="has 5 classes, but these outputs have 4"):
        calibration.predict(softmax(LOGITS[:, :4]))
    with pytest.raises(cs.CoversetError, match="Only the calibration has bare. Only these outputs have sand"):
        calibration.predict(pd.DataFrame(softmax(LOGITS), columns=[*NAMES[:4], "sand"]))


@pytest.mark.parametrize("nothing", [[], np.empty((0, 5))])
def test_no_rows_give_no_sets(nothing):
    calibration = cs.calibrate(softmax(LOGITS), LABELS, by=LABELS % 2, weights=np.ones(400))
    assert calibration.predict(nothing).mask.shape == (0, 5)


def test_metrics_leave_absent_classes_out():
    sets = cs.calibrate(LOGITS, LABELS, classes=NAMES).predict(20 * np.eye(5)[[0, 0, 1, 2]])
    result = cs.evaluate(sets, [0, 0, 1, 1], groups=list("aabb"))
    assert {name: each.coverage for name, each in result.per_class.items()} == {"water": 1, "crop": 0.5}
    assert (result.coverage, result.mean_size, result.worst_class_coverage) == (0.75, 1, 0.5)
    assert result.per_group["b"].coverage == 0.5


def test_groups_and_weights_are_needed_at_both_stages_or_neither():
    groups, weights = LABELS % 2, np.ones(400)
    for before, after, message in [
        ({"by": groups}, {}, "groups="),
        ({}, {"groups": groups}, "has no groups"),
        ({"weights": weights}, {}, "weights="),
        ({}, {"weights": weights}, "has no weights"),
        ({"weights": weights}, {"weights": -weights}, "row 0 has -1"),
    ]:
        with pytest.raises(cs.CoversetError, match=message):
            cs.calibrate(LOGITS, LABELS, **before).predict(LOGITS, **after)


def test_a_new_group_keeps_every_class():
    calibration = cs.calibrate(LOGITS, LABELS, by=np.arange(400) % 2)
    with pytest.warns(cs.CoversetWarning, match="group 7"):
        sets = calibration.predict(20 * np.eye(5)[:2], groups=[1.0, 7.0])
    assert list(sets.sizes) == [1, 5]


@given(
    st.sampled_from(["lac", "aps", "raps"]),
    st.sampled_from([None, "class"]),
    st.integers(5, 50),
    st.integers(0, 99),
)
def test_sets_are_nested_in_alpha_and_equal_weights_change_nothing(score, by, percent, seed):
    logits, labels = classified(400, 4, seed)
    calibration = cs.calibrate(logits, labels, score=score, by=by, alpha=percent / 100, allow_empty=True)
    mask = calibration.predict(logits).mask
    assert (calibration.with_alpha(0.04).predict(logits).mask >= mask).all()
    weights = np.full(400, 0.3)
    weighted = cs.calibrate(
        logits, labels, score=score, by=by, alpha=percent / 100, allow_empty=True, weights=weights
    )
    assert np.array_equal(weighted.predict(logits, weights=weights).mask, mask)


def test_a_calibration_does_not_follow_the_callers_arrays():
    labels, weights = LABELS.copy(), np.ones(400)
    calibration = cs.calibrate(LOGITS, labels, by="class", weights=weights)
    labels[:], weights[:] = 0, 0
    assert np.array_equal(calibration.thresholds, cs.calibrate(LOGITS, LABELS, by="class").thresholds)


@pytest.mark.parametrize("shape", [(2, 2_000_000), (10**8, 1000)])
def test_input_past_the_limits_is_refused_before_it_is_read(shape):
    with pytest.raises(cs.CoversetError, match="at most 1,000,000 classes|pass the limit"):
        cs.calibrate(np.broadcast_to(np.float32(0), shape), [0, 1])
