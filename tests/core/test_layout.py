import numpy as np
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core import layout
from coverset.core.rows import Rows

ROWS = 140
SCORES = [cs.Score(name) for name in ("lac", "aps", "raps", "naive", "saps", "topk", "margin", "logit")]
SCORES += [cs.Score("aps", temperature=1.7), cs.Score.of(lambda p: p.sum(axis=1, keepdims=True) - p)]
WIDTHS = st.integers(2, 26) | st.integers(27, 135)


def part_of_planes(values):
    """The same values, as a block of a larger array whose classes come first."""
    return np.asfortranarray(np.vstack([values, values]))[: len(values)]


@given(WIDTHS, st.booleans(), st.sampled_from([np.asfortranarray, part_of_planes]), st.integers(0, 99))
def test_planes_give_the_bits_that_numpy_gives_for_rows(classes, ties, arrange, seed):
    values, labels = classified(ROWS, classes, seed)
    values = (values / 4).round() if ties else values  # rounding leaves both 0.0 and -0.0
    planes = layout.arranged(arrange(values))
    top, peak = layout.row_maxima(planes)
    assert np.array_equal(top, values.argmax(axis=1))
    assert peak.tobytes() == values[np.arange(ROWS), top].tobytes()
    assert np.array_equal(layout.row_sums(planes), values.sum(axis=1))
    assert np.array_equal(layout.picked(planes, labels), values[np.arange(ROWS), labels])
    assert np.array_equal(layout.row_counts(planes > 0), (values > 0).sum(axis=1))
    assert np.array_equal(layout.largest(planes, 2), -np.sort(-values, axis=1)[:, :2])
    assert np.array_equal(layout.largest(planes, classes), -np.sort(-values, axis=1))
    assert np.array_equal(layout.sums_before(planes.round()), values.round().cumsum(axis=1) - values.round())


@given(st.sampled_from(SCORES), WIDTHS, st.booleans(), st.booleans(), st.booleans(), st.integers(0, 99))
def test_scores_and_sets_are_the_same_in_any_layout_and_batch(
    score, classes, ties, probabilities, by_class, seed
):
    logits, labels = classified(ROWS, classes, seed)
    logits = logits.round() if ties else logits
    values = softmax(logits) if probabilities else logits
    by = "class" if by_class and score.calibrated and classes < 8 else None
    calibration = cs.calibrate(values, labels, score=score, by=by, alpha=0.3)
    # A few rows at a time are worked on row by row.
    parts = [cs.Outputs(part, kind=calibration.kind) for part in np.split(values, [1, 70])]
    scores = np.vstack([calibration.all_scores(part) for part in parts])
    mask = np.vstack([calibration.predict(part).mask for part in parts])
    assert np.array_equal(calibration.scores, scores[np.arange(ROWS), labels])
    for given_values in (values, part_of_planes(values)):
        sets = calibration.predict(given_values)
        assert np.array_equal(calibration.all_scores(cs.Outputs(given_values)), scores)
        assert np.array_equal(sets.mask, mask)
        assert np.array_equal(sets.sizes, mask.sum(axis=1))
        assert np.array_equal(sets.top, values.argmax(axis=1))


def test_planes_are_not_copied_and_give_a_mask_of_planes():
    logits, labels = classified(1000)
    planes = part_of_planes(softmax(logits).astype(np.float32))
    assert np.shares_memory(cs.Score().rows(planes, "probabilities").values, planes)
    assert cs.calibrate(planes, labels).predict(cs.Outputs(planes)).mask.T.flags.c_contiguous


@pytest.mark.parametrize("classes", [3, 200])
@pytest.mark.parametrize("any_layout", [False, True])
@pytest.mark.parametrize(
    ("start", "message"),
    [
        ([0.5, np.nan, 0.5], "Row 1130 .* NaN"),
        ([0.5, -np.nan, 0.5], "Row 1130 .* NaN"),
        ([0, np.inf, 0], "Row 1130 .* NaN or .inf"),
        ([0.6, 0.5, -0.1], "row 1130 .* least value is -0.1"),
        ([0.5, 0.3123, 0], "row 1130 sums to 0.8123"),
        ([0.7, 0.4123, 0], "row 1130 sums to 1.112"),
    ],
)
def test_a_bad_row_is_named_in_either_layout(classes, any_layout, start, message):
    values = softmax(classified(ROWS, classes)[0])
    values[130] = 0
    values[130, :3] = start
    with pytest.raises(cs.CoversetError, match=message):
        Rows(values, "probabilities", 1000, any_layout=any_layout)


@pytest.mark.parametrize("classes", [3, 200])
def test_a_negative_zero_is_a_probability_and_never_the_top(classes):
    values = softmax(classified(ROWS, classes)[0])
    values[130] = 0
    values[130, :3] = [-0.0, 0.4, 0.6]
    assert np.array_equal(Rows(values, "probabilities", any_layout=True).top, values.argmax(axis=1))


def test_a_block_is_transposed_whole():
    values, _ = classified(9001, 11)
    planes = layout.arranged(values.astype(np.float64))
    assert layout.in_planes(planes)
    assert np.array_equal(planes, values)
