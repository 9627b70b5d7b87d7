import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.assessment.planning import allocation, labels_for
from coverset.assessment.survey import Survey


@given(st.lists(st.integers(0, 500), min_size=1, max_size=8).filter(any), st.integers(16, 600))
def test_an_allocation_spends_the_labels_and_leaves_no_class_out(sizes, count):
    sizes = np.array(sizes)
    counts = allocation(count, sizes / sizes.sum(), sizes)
    assert counts.sum() == min(count, sizes.sum())
    assert np.all(counts <= sizes) and np.all(counts >= np.minimum(sizes, 2))


def test_too_few_labels_for_the_classes_are_refused():
    with pytest.raises(cs.CoversetError, match="Draw at least 20"):
        allocation(15, np.full(10, 0.1), np.full(10, 50))


def test_the_planned_count_gives_the_margin():
    shares = np.array([0.8, 0.15, 0.05])
    counts = allocation(labels_for(0.03, 0.8, shares), shares, np.full(3, 10**6))
    right = np.concatenate([np.arange(count) < 0.8 * count for count in counts])
    found = Survey(np.arange(3).repeat(counts), shares).share(right)
    assert 1.96 * found.standard_error == pytest.approx(0.03, rel=0.03)
