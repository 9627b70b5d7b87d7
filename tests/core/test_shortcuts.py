"""The quick ways to a set must give what comparing each score with its limit gives."""

from dataclasses import replace

import numpy as np
from helpers import classified, softmax
from hypothesis import example, given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.rows import Rows


@given(
    st.sampled_from(["aps", "raps", "saps", "topk"]),
    st.integers(60, 300),
    st.sampled_from(["logits", "probabilities"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_limits_by_class_keep_the_classes_whose_scores_are_within_them(name, classes, kind, ties, seed):
    logits, _ = classified(30, classes, seed)
    logits[:, :3] = -np.inf
    logits = logits.round() if ties else logits
    score = cs.Score(name)
    rows = score.rows(logits if kind == "logits" else softmax(logits), kind)
    scores = score.formula.of_all(rows, seed)
    rng = np.random.default_rng(seed)
    # Limits that are scores themselves try the edges.
    limits = scores[rng.integers(30, size=classes), np.arange(classes)][None]
    limits[0, rng.integers(classes, size=seed % 5)] = np.inf
    limits[0, rng.integers(classes, size=seed % 3)] = -1
    mask = np.empty(scores.shape, dtype=bool)
    score.formula.within(rows, limits, seed, mask)
    assert np.array_equal(mask, scores <= limits)


@given(st.floats(-1, 110, width=32))
@example(0.0)
@example(np.inf)
@example(-np.inf)
def test_one_limit_keeps_the_probabilities_whose_logarithms_are_within_it(limit):
    edge = np.float32(np.exp(-max(limit, 0))).view(np.int32)
    near = (edge + np.arange(-6000, 6000, dtype=np.int32)).clip(min=0).view(np.float32).clip(max=1)
    rows = Rows(np.column_stack([near, 1 - near]), "probabilities", any_layout=True)
    mask = np.empty(rows.values.shape, dtype=bool)
    rows.neg_log_prob_within(np.array([[limit]]), mask)
    assert np.array_equal(mask, rows.neg_log_prob(rows.values) <= np.float32(limit))


def test_a_calibration_neither_shares_nor_freezes_the_labels_that_it_is_given():
    logits, labels = classified(50)
    outputs = cs.Outputs(logits, labels=labels)
    assert not np.shares_memory(cs.calibrate(logits, labels).labels, labels)
    assert not np.shares_memory(cs.calibrate(outputs).labels, outputs.labels)
    assert labels.flags.writeable
    assert outputs.labels.flags.writeable


@given(st.booleans(), st.sampled_from([0, 0.5]), st.booleans(), st.booleans(), st.booleans())
def test_an_adapted_copy_takes_over_only_what_is_unchanged(changes_sets, offset, moved, weighted, again):
    calibration = cs.calibrate(*classified(100))
    if again:
        calibration = calibration.with_adaptation(cs.Adaptation("earlier", offset=2))
    adaptation = cs.Adaptation(
        "own",
        changes_sets=changes_sets,
        offset=offset,
        thresholds=np.array([[1.0]]) if moved else None,
        weights=np.arange(100.0) ** 4 if weighted else None,
    )
    adapted = calibration.with_adaptation(adaptation)
    afresh = replace(calibration, adaptation=adaptation)
    assert np.array_equal(adapted.thresholds, afresh.thresholds)
    assert adapted.guarantee == afresh.guarantee
