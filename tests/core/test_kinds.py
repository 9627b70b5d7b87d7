import numpy as np
import pytest
from helpers import classified, softmax

import coverset as cs

LOGITS, LABELS = classified(1000, 100, spread=4)
P = softmax(LOGITS.astype(np.float64))
TOP_5 = np.where(np.sort(P, axis=1)[:, -5:-4] > P, 0, P)
CLEAN = cs.calibrate(P, LABELS)


def test_percentages_are_probabilities_at_both_stages():
    calibration = cs.calibrate(100 * P, LABELS)
    assert calibration.kind == "probabilities"
    assert calibration.scores == pytest.approx(CLEAN.scores, rel=1e-4, abs=1e-6)
    for rows in (slice(500, 501), slice(500, 600)):
        assert np.array_equal(CLEAN.predict(100 * P[rows]).mask, CLEAN.predict(P[rows]).mask)


@pytest.mark.parametrize("values", [P.round(2), P.round(3), (100 * P).round()])
def test_rounded_probabilities_cover_with_about_the_same_sets(values):
    sets = cs.calibrate(values[:500], LABELS[:500]).predict(values[500:])
    clean = cs.calibrate(P[:500], LABELS[:500]).predict(P[500:])
    assert (sets.mask != clean.mask).sum() < 0.25 * clean.mask.sum()
    assert cs.evaluate(sets, LABELS[500:]).coverage > 0.86


@pytest.mark.parametrize("values", [TOP_5, 100 * TOP_5, P.round(1), softmax(LOGITS / 4).round(1)])
def test_missing_probability_is_named(values):
    for call in (lambda: cs.calibrate(values, LABELS), lambda: CLEAN.predict(values)):
        with pytest.raises(cs.CoversetError, match="missing"):
            call()


@pytest.mark.parametrize("values", [100 * P, TOP_5, (255 * P).round()])
def test_no_kind_of_shares_passes_for_logits(values):
    with pytest.raises(cs.CoversetError, match="look like probabilities"):
        cs.calibrate(LOGITS, LABELS).predict(values)


def test_another_scale_is_refused_unless_the_kind_is_given():
    counts = (10_000 * P).round()
    with pytest.raises(cs.CoversetError, match='shares of.*kind="logits"'):
        cs.calibrate(counts, LABELS)
    assert cs.calibrate(cs.Outputs(counts, kind="logits"), LABELS).kind == "logits"


def test_positive_logits_that_sum_to_about_100_stay_logits():
    logits, labels = classified(500, 4, spread=0.5)
    calibration = cs.calibrate(logits + 25, labels)
    assert calibration.kind == "logits"
    assert all(len(calibration.predict(rows + 25)) == 5 for rows in np.split(logits, 100))
