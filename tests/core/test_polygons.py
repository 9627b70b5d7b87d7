import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.polygons import one_of_each, pooled_rows


def fields(count, rng, pixels=30):
    """Outputs of polygons whose pixels are nearly the same."""
    logits = 2 * rng.normal(size=(count, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    values = logits.repeat(pixels, 0) + 0.3 * rng.normal(size=(count * pixels, 4))
    return cs.Outputs(
        values, labels=labels.repeat(pixels), signals={"polygon": np.arange(count).repeat(pixels)}
    )


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
@pytest.mark.parametrize(("count", "by", "most"), [(10, None, 0.97), (60, None, 0.925), (120, "class", 0.94)])
def test_a_new_polygons_pixels_are_covered_at_the_rate(count, by, most):
    rng = np.random.default_rng(count)
    coverages = []
    for _ in range(150):
        new = fields(400, rng, 1)
        sets = cs.calibrate(fields(count, rng), by=by, allow_empty=True).predict(new)
        coverages.append(sets.mask[np.arange(400), new.labels].mean())
    assert 0.89 <= np.mean(coverages) <= most


def test_polygons_are_counted_and_not_their_pixels():
    rng = np.random.default_rng(0)
    calibration = cs.calibrate(fields(50, rng))
    assert calibration.image_count == 50
    assert "the unit is the polygon" in str(calibration.guarantee)
    result = cs.evaluate(calibration.predict(fields(10, rng, 1000)))
    assert (result.images, result.unit) == (10, "polygon")
    assert result.interval[1] - result.interval[0] > 0.3
    with pytest.warns(cs.CoversetWarning, match="has 5 and needs 9"):
        cs.calibrate(fields(5, rng, 1000))


def test_a_large_polygon_weighs_no_more_than_a_small_one():
    calibration = cs.calibrate([[0.9, 0.1], [0.1, 0.9]] * 10, [0, 1] * 10)
    new = cs.Outputs([[0.9, 0.1]] * 100, labels=[0] * 99 + [1], signals={"polygon": np.array([0] * 99 + [1])})
    assert cs.evaluate(calibration.predict(new)).coverage == pytest.approx(0.5)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=200), st.integers(0, 99))
def test_the_rows_that_stand_for_a_polygon_are_its_own(numbers, seed):
    polygons = np.array(numbers)
    chosen = polygons[one_of_each(polygons, seed)]
    assert sorted(chosen) == sorted(set(numbers))
    assert (polygons[pooled_rows(polygons, chosen, seed)] == chosen[:, None]).all()


def test_compare_keeps_each_polygon_on_one_side():
    # Tested on the polygons that calibrated it, a method would cover the same share in every split.
    (row,) = cs.compare(fields(60, np.random.default_rng(0)), methods=["lac"], splits=60, allow_empty=True)
    assert 0.87 < row.coverage < 0.94
    assert row.coverage_spread > 0.04
    with pytest.raises(cs.CoversetError, match="two labelled images, or polygons"):
        cs.compare(fields(1, np.random.default_rng(0)))
