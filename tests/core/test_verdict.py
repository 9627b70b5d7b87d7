import numpy as np
import pytest
from helpers import classified
from scipy import stats

import coverset as cs
from coverset.core.verdict import _chances_of_hits

LOGITS, LABELS = classified(4000)


def test_the_verdict_allows_for_a_small_calibration_and_sees_a_real_failure():
    verdicts = []
    for seed in range(100):
        logits, labels = classified(2040, seed=seed)
        sets = cs.calibrate(logits[:40], labels[:40], allow_empty=True).predict(logits[40:])
        verdicts.append(cs.evaluate(sets, labels[40:]).verdict)
    assert verdicts.count("on target") >= 94
    sets = cs.calibrate(*classified(4000, seed=1000)).predict(LOGITS)
    assert cs.evaluate(sets, np.where(np.arange(4000) < 400, 0, LABELS)).verdict == "below target"
    assert cs.evaluate(sets, LOGITS.argmax(axis=1)).verdict == "above target"


def wrong_share(verdicts):
    return np.mean([verdict != "on target" for verdict in verdicts])


def test_the_risk_holds_on_one_group_of_ten():
    groups = np.arange(400) % 10
    verdicts = []
    for seed in range(300):
        logits, labels = classified(1400, seed=seed)
        calibration = cs.calibrate(logits[:400], labels[:400], groups=groups, allow_empty=True)
        sets = calibration.predict(logits[400:], groups=np.zeros(1000, dtype=int))
        verdicts.append(cs.evaluate(sets, labels[400:]).verdict)
    assert wrong_share(verdicts) <= 0.04


def test_the_risk_holds_with_weights():
    def draw(count, seed, centre):
        """The model errs more where the feature is large, and its weight is the true likelihood ratio."""
        rng = np.random.default_rng([seed, 1])
        logits, labels = classified(count, seed=seed, spread=4)
        feature = rng.normal(centre, 1, count)
        noise = np.exp(0.3 * feature)[:, None] * rng.normal(size=logits.shape)
        return logits + noise, labels, np.exp(feature - 0.5)

    verdicts = []
    for seed in range(300):
        logits, labels, weights = draw(600, seed, 0)
        calibration = cs.calibrate(logits, labels, weights=weights, allow_empty=True)
        logits, labels, weights = draw(1500, 1000 + seed, 1)
        verdicts.append(cs.evaluate(calibration.predict(logits, weights=weights), labels).verdict)
    assert verdicts.count("below target") <= 7


def test_a_real_failure_in_one_group_is_seen():
    calibration = cs.calibrate(LOGITS, LABELS, groups=np.arange(4000) % 10)
    logits, labels = classified(1000, seed=1)
    sets = calibration.predict(logits, groups=np.zeros(1000, dtype=int))
    assert cs.evaluate(sets, np.where(np.arange(1000) < 150, 0, labels)).verdict == "below target"


@pytest.mark.parametrize("images", [1, 40, 200_000])
def test_the_law_of_hits_is_scipys(images):
    hits = np.arange(images + 1)
    assert _chances_of_hits(images, 0.9, 0) == pytest.approx(stats.binom.pmf(hits, images, 0.9), abs=1e-9)
    drawn = stats.betabinom.pmf(hits, images, 91, 10)
    assert _chances_of_hits(images, 91 / 101, 1 / 102) == pytest.approx(drawn, abs=1e-9)
