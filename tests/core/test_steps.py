from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.steps import Steps


@pytest.mark.parametrize(
    "setting",
    [
        {"mean": ["n/a", 1]},
        {"std": [np.nan]},
        {"std": 0},
        {"size": [1, 2, 3]},
        {"size": 6.5},
        {"size": True},
        {"crop": "x"},
        {"crop": 1e-9, "size": 224},
        {"scale": 0},
        {"offset": np.inf},
        {"nodata": "none"},
        {"use_tags": "no"},
        {"bands": 3},
        {"bands": {"red": 0}},
        {"value_range": [1, 0]},
        {"resize_to": 256},
        {"resize_to": 256, "size": 224, "crop": 0.5},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(cs.CoversetError, match=next(iter(setting))):
        Steps(**setting)


def test_the_line_states_bands_units_size_and_normalisation():
    steps = Steps(bands="rgb", size=224, crop=0.875, mean=0.5, std=0.25, nodata=0, reverse_bands=True)
    assert str(steps) == (
        "bands red, green, blue, given in reverse; values as stored, or 8-bit / 255, or by the file's scale "
        "and offset tags, with nodata 0; resized to cover 256 x 256 and cropped to 224 x 224 (bilinear); "
        "mean 0.5 and std 0.25"
    )


@pytest.mark.parametrize("change", [{"mean": 0.501}, {"crop_rounding": "down"}, {"reverse_bands": True}])
def test_steps_that_give_other_pixels_differ(change):
    steps = Steps(size=8, mean=0.5)
    steps.check_same(replace(steps, mean=0.5000001, offset=-1000))
    with pytest.raises(cs.CoversetError, match=f"{next(iter(change))} was .* calibrate again"):
        steps.check_same(replace(steps, **change))


@given(st.integers(60, 900), st.integers(60, 900))
def test_the_shorter_side_is_resized_as_torchvision_does(height, width):
    _, target = Steps(size=256).plan(np.empty((height, width), dtype=bool))
    assert sorted(target) == [256, int(256 * max(height, width) / min(height, width))]
