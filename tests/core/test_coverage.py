"""Coverage from both sides, against its Beta-binomial law."""

import numpy as np
import pytest
from helpers import classified
from scipy.stats import betabinom

import coverset as cs

REPEATS = 60
SCORES = [
    "lac",
    "aps",
    "raps",
    "saps",
    "margin",
    "prior",
    cs.Score("topk", randomize=True),
    lambda p: 1 - np.sqrt(p),
]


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
@pytest.mark.parametrize("by", [None, "class", "cluster", "rc3p"])
@pytest.mark.parametrize("score", SCORES, ids=lambda score: cs.Score.of(score).name)
def test_every_cell_covers(score, by, by_group, weighted):
    by_class = by in ("class", "rc3p")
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
        calibration = cs.calibrate(logits[:1200], labels[:1200], score=score, by=by, allow_empty=True, **old)
        covered = calibration.predict(logits[1200:], **new).mask[np.arange(1200), labels[1200:]]
        cells = (groups[1200:] * by_group, labels[1200:] * by_class)
        np.add.at(hits, cells, covered)
        np.add.at(counts, cells, 1)
    coverage = hits[counts > 0] / counts[counts > 0]
    assert coverage.min() > 0.885 and coverage.max() < 0.93


def test_one_row_a_call_covers_as_a_batch_does():
    logits, labels = classified(3000)
    calibration = cs.calibrate(logits[:2000], labels[:2000], score="aps", allow_empty=True)
    alone = np.vstack([calibration.predict(row).mask for row in logits[2000:]])
    assert np.array_equal(alone, calibration.predict(logits[2000:]).mask)
    assert alone[np.arange(1000), labels[2000:]].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.filterwarnings("ignore:The model does no better than chance")
def test_one_hot_rows_that_are_often_wrong():
    rows, labels = np.tile([1.0, 0, 0], (1000, 1)), np.resize([0, 0, 0, 0, 0, 0, 0, 0, 1, 2], 1000)
    sets = cs.calibrate(rows, labels, score="aps", allow_empty=True).predict(rows)
    assert cs.evaluate(sets, labels).coverage >= 0.9


def test_delta_holds_the_level_in_all_but_that_share_of_calibrations():
    rng = np.random.default_rng(0)
    # The true class's probability is uniform, so a threshold's true coverage can be read off it.
    limits = [cs.calibrate(rng.random(400), [1] * 400, delta=0.1).thresholds[0, 0] for _ in range(1500)]
    assert 0.05 < np.mean(1 - np.exp(-np.array(limits)) < 0.9) < 0.115
    with pytest.warns(cs.CoversetWarning, match="has 21 and needs 22"):
        cs.calibrate(rng.random(21), [1] * 21, delta=0.1)


def test_the_images_needed_for_a_precision():
    n, rng = cs.images_for(0.03), np.random.default_rng(0)
    coverages = np.array([cs.threshold(rng.random(n)) for _ in range(2000)])
    assert 0.89 < np.mean(np.abs(coverages - 0.9) <= 0.03) < 0.94


def test_each_cluster_covers_where_classes_are_too_small():
    hard, found = np.arange(60) < 30, []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        labels = rng.integers(60, size=2400)
        logits = rng.normal(size=(2400, 60)) + np.eye(60)[labels] * np.where(hard[labels], 2, 5)[:, None]
        options = [{"by": "cluster", "seed": seed}, {}]
        masks = [
            cs.calibrate(logits[:900], labels[:900], allow_empty=True, **o).predict(logits[900:]).mask
            for o in options
        ]
        found.append([mask[np.arange(1500), labels[900:]][hard[labels[900:]]].mean() for mask in masks])
    clustered, marginal = np.mean(found, axis=0)
    assert marginal < 0.82 and 0.86 < clustered < 0.92


def test_auto_finds_smaller_sets_on_images_that_it_then_leaves_out():
    logits, labels = classified(6000, 30, spread=3)
    logits *= np.random.default_rng(1).choice([0.2, 6], (6000, 1))  # confidence that means nothing
    auto, plain = (cs.calibrate(logits[:3000], labels[:3000], score=score) for score in ("auto", "lac"))
    after, before = (cs.evaluate(each.predict(logits[3000:]), labels[3000:]) for each in (auto, plain))
    assert len(auto.scores) == 2250 and after.coverage == pytest.approx(0.9, abs=0.02)
    assert after.mean_size < 0.8 * before.mean_size


def test_the_temperature_is_recovered():
    logits, labels = classified(8000)
    fitted = cs.calibrate(3 * logits, labels, score=cs.Score(temperature="auto"))
    assert fitted.score.temperature == pytest.approx(3, rel=0.1)


def test_the_false_negative_rate_is_controlled_tightly():
    found = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        logits = rng.normal(-1.5, 2, (300, 6))
        truth = logits + rng.logistic(size=logits.shape) > 0
        sets = cs.calibrate_multilabel(logits[:100], truth[:100], allow_empty=True).predict(logits[100:])
        found.append(cs.evaluate(sets, truth[100:]).coverage)
    assert 0.9 <= np.mean(found) < 0.92
