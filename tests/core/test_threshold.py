import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.threshold import images_needed, rank


def oracle(scores, alpha, weights, test_weight):
    total = sum(weights) + test_weight
    for value in sorted(scores):
        mass = sum(weight for score, weight in zip(scores, weights, strict=True) if score <= value)
        if total and mass >= (1 - alpha) * total:
            return value
    return math.inf


def test_nineteen_scores_give_the_eighteenth():
    assert cs.threshold(np.random.default_rng(0).permutation(19) + 1, 0.1) == 18


@pytest.mark.parametrize(
    ("n", "alpha"), [(9, 0.1), (19, 0.05), (9, 1 - 0.9), (2, 1 / 3), (9, np.float32(0.1))]
)
def test_just_enough_scores_give_the_largest(n, alpha):
    assert cs.threshold(range(n), alpha) == n - 1
    assert cs.threshold(range(n - 1), alpha) == math.inf


@pytest.mark.parametrize(("n", "expected"), [(9, 3), (19, 6), (99, 30), (999, 300)])
def test_rank_is_exact(n, expected):
    assert cs.threshold(range(1, n + 1), 0.7) == expected
    assert cs.threshold(range(1, n + 1), 0.7, weights=[0.1] * n, test_weight=0.1) == expected


def test_weighted_example():
    assert cs.threshold([0.1, 0.2, 0.3], 0.3, weights=[8, 1, 1], test_weight=1) == 0.1


def test_more_scores_than_float32_can_count():
    assert cs.threshold(np.arange(2**24 + 1), 0.1) == 15_099_496


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 7)), max_size=40),
    st.integers(1, 99),
    st.integers(0, 7),
)
def test_agrees_with_fractions(pairs, percent, own):
    scores, weights = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    alpha = Fraction(percent, 100)
    assert cs.threshold(scores, percent / 100) == oracle(scores, alpha, [1] * len(scores), 1)
    found = cs.threshold(scores, percent / 100, weights=np.divide(weights, 10), test_weight=own / 10)
    assert found == oracle(scores, alpha, weights, own)


@given(st.integers(1, 9999))
def test_images_needed_is_the_least(parts):
    n = images_needed(parts / 10_000)
    assert rank(n, parts / 10_000) <= n
    assert rank(n - 1, parts / 10_000) > n - 1


@pytest.mark.parametrize("alpha", [0, 1, 90, -0.1, math.nan, None, True])
def test_bad_alpha(alpha):
    with pytest.raises(cs.CoversetError, match="between 0 and 1"):
        cs.threshold([1, 2], alpha)
