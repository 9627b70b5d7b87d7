import numpy as np
import pytest
from helpers import classified

import coverset as cs

LOGITS, LABELS = classified(4000)


def test_strata_and_the_interval():
    sets = cs.calibrate(LOGITS, LABELS).predict(np.repeat([[20, 0, 0, 0, 0], [9, 9, 0, 0, 0]], 10, axis=0))
    result = cs.evaluate(sets, [0] * 5 + [1] * 15, severity=np.arange(20))
    assert {size: each.coverage for size, each in result.by_size.items()} == {"1": 0.5, "2-3": 1}
    assert [each.coverage for each in result.by_severity.values()] == [1, 0, 1, 1]
    assert result.interval == pytest.approx((0.509, 0.913), abs=1e-3)
    assert result.class_gap == pytest.approx((0.1 + 0.9 - 2 / 3) / 2)


def test_the_worst_slab_finds_a_weak_region_and_invents_none():
    features = np.random.default_rng(1).normal(size=(4000, 2))
    sets = cs.calibrate(*classified(4000, seed=1000)).predict(LOGITS)
    assert cs.evaluate(sets, LABELS, features=features).worst_slab_coverage > 0.86
    assert (
        cs.evaluate(sets, np.where(features[:, 0] > 0.8, 0, LABELS), features=features).worst_slab_coverage
        < 0.55
    )
