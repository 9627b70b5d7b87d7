"""Coverage from both sides, against its Beta-binomial law."""

import numpy as np
import pytest
from helpers import classified
from scipy.stats import betabinom

import coverset as cs

REPEATS = 120


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_marginal_coverage_follows_its_law(score):
    law, covered = betabinom(200, 45, 5), []
    for seed in range(400):
        logits, labels = classified(249, 8, seed)
        sets = cs.calibrate(logits[:49], labels[:49], score=score, allow_empty=True).predict(logits[49:])
        covered.append(200 * cs.evaluate(sets, labels[49:]).coverage)
    assert np.mean(covered) == pytest.approx(law.mean(), abs=3.5 * law.std() / 20)
    assert np.std(covered) == pytest.approx(law.std(), rel=0.15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("by_group", [False, True])
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_every_cell_covers(score, by_class, by_group, weighted):
    hits, counts = np.zeros((2, 3)), np.zeros((2, 3))
    for seed in range(REPEATS):
        rng = np.random.default_rng([seed, 1])
        logits, labels = classified(2400, 3, seed)
        groups, hard = (
            rng.integers(2, size=2400),
            rng.random(2400) < np.repeat([0.3, 0.6 if weighted else 0.3], 1200),
        )
        # Cells differ in difficulty, and new images are more often hard, so a rule that ignored either would fail.
        logits[:, 0] -= 1.5
        logits[hard] += rng.normal(0, 3, (hard.sum(), 3))
        logits *= 1 + groups[:, None]
        weights = np.where(hard, 0.6 / 0.3, 0.4 / 0.7)
        old, new = (
            ({"groups": groups[part]} if by_group else {}) | ({"weights": weights[part]} if weighted else {})
            for part in (slice(1200), slice(1200, None))
        )
        by = "class" if by_class else None
        calibration = cs.calibrate(logits[:1200], labels[:1200], score=score, by=by, allow_empty=True, **old)
        covered = calibration.predict(logits[1200:], **new).mask[np.arange(1200), labels[1200:]]
        cells = (groups[1200:] * by_group, labels[1200:] * by_class)
        np.add.at(hits, cells, covered)
        np.add.at(counts, cells, 1)
    coverage = hits[counts > 0] / counts[counts > 0]
    assert coverage.min() > 0.892 and coverage.max() < 0.92


def test_one_row_a_call_covers_as_a_batch_does():
    logits, labels = classified(3000)
    calibration = cs.calibrate(logits[:2000], labels[:2000], score="aps", allow_empty=True)
    alone = np.vstack([calibration.predict(row).mask for row in logits[2000:]])
    assert np.array_equal(alone, calibration.predict(logits[2000:]).mask)
    assert alone[np.arange(1000), labels[2000:]].mean() == pytest.approx(0.9, abs=0.03)


def test_one_hot_rows_that_are_often_wrong():
    rows, labels = np.tile([1.0, 0, 0], (1000, 1)), np.resize([0, 0, 0, 0, 0, 0, 0, 0, 1, 2], 1000)
    sets = cs.calibrate(rows, labels, score="aps", allow_empty=True).predict(rows)
    assert cs.evaluate(sets, labels).coverage >= 0.9
