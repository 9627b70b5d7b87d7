import tracemalloc

import numpy as np
import pytest

import coverset as cs
from coverset.execution import spool


@pytest.mark.parametrize("room", [1, 100, 10**6])
def test_parts_come_back_whole_and_writable_from_memory_or_disk(monkeypatch, room):
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", room)
    whole = {"index": np.arange(9), "mask": np.eye(9, dtype=bool), "bands": np.arange(54.0).reshape(9, 3, 2)}
    parts = [
        {name: column[rows] for name, column in whole.items()} for rows in np.split(np.arange(9), [1, 5])
    ]
    found = spool.joined([{}, parts[0], {}, *parts[1:]])
    np.testing.assert_equal(found, whole)
    assert all(found[name].dtype == whole[name].dtype and found[name].flags.writeable for name in whole)


def test_a_long_column_is_not_held_in_memory():
    tracemalloc.start()
    found = spool.joined({"logits": np.full((1000, 250), part, np.float32)} for part in range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["logits"].nbytes == 100e6 > 3 * peak
    np.testing.assert_array_equal(found["logits"][::1000, 0], np.arange(100))


def test_parts_that_do_not_fit_together_are_refused():
    with pytest.raises(cs.CoversetError, match="differ in their bands"):
        spool.joined([{"bands": np.zeros((2, 3))}, {"bands": np.zeros((2, 4))}])
