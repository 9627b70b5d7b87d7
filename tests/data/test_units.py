import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from raster_files import first_of, flat, levels, record_of, tagged

import coverset as cs
from coverset.core.steps import Steps
from coverset.data.pictures import Units
from coverset.data.source import Description
from coverset.data.units import conversion_for

REFLECTANCE = [0.05, 0.3]
RAISED = flat([1500, 4000], "uint16")


@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ({}, {"scale": 10_000, "offset": -1000}),
        ({}, {"scale": 10_000, "said": {"offset": -1000}}),
        ({}, {"scale": 3, "offset": 7, "said": {"scale": 10_000, "offset": -1000}}),
        ({"scale": 1e-4, "offset": -0.1}, {}),
        ({"scale": 1e-4, "offset": -0.1}, {"scale": 10_000}),
        ({"scale": np.float32(1e-4), "offset": np.float32(-0.1)}, {"scale": 10_000, "offset": -1000}),
        ({"scale": 1e-4}, {"scale": 10_000, "said": {"offset": -1000}}),
        ({"offset": -1000}, {"scale": 10_000}),
        ({"scale": 5, "offset": 2}, {"scale": 10_000, "offset": -1000, "use_tags": False}),
    ],
)
def test_each_way_of_saying_the_units_is_applied_once(tmp_path, tags, options):
    assert levels(tagged(tmp_path / "a.tif", RAISED, **tags), **options) == pytest.approx(REFLECTANCE)


def test_tags_give_the_very_values_of_a_file_without_the_offset(tmp_path):
    counts = np.random.default_rng(0).integers(1, 9000, (2, 8, 8)).astype("uint16")
    old = first_of(tagged(tmp_path / "old.tif", counts), scale=10_000)
    new = first_of(tagged(tmp_path / "new.tif", counts + 1000, scale=1e-4, offset=-0.1), scale=10_000)
    np.testing.assert_array_equal(old.values, new.values)


@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ({"scale": 2.75e-5, "offset": -0.2}, {"scale": 10_000}),
        ({"scale": 1e-4, "offset": -0.1}, {"offset": -500}),
        ({"scale": 1e-4, "offset": -0.1}, {"said": {"offset": 0}}),
        ({"scale": 1e-4}, {"scale": 10_000, "offset": -1000}),
        ({"scale": 1e-4}, {"said": {"scale": 1}}),
    ],
)
def test_tags_that_contradict_the_settings_are_refused(tmp_path, tags, options):
    with pytest.raises(cs.CoversetError, match=r"a\.tif: its tags say.*`use_tags=False`"):
        first_of(tagged(tmp_path / "a.tif", RAISED, **tags), **options)


def test_tags_follow_their_bands(tmp_path):
    path = tagged(
        tmp_path / "a.tif", flat([10, 20, 30], "int16"), ["a", "b", "c"], scale=[1, 2, 3], offset=[0, 0, -5]
    )
    image = first_of(path, bands="c,a")
    assert image.values[:, 0, 0] == pytest.approx([85, 10])
    assert image.encoding.as_stored(image.values + 1.2)[:, 0, 0] == pytest.approx([85, 11])


@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}])
def test_tags_on_eight_bits(tmp_path, place):
    path = tagged(tmp_path / "a.tif", flat([200], "uint8"), scale=0.004, offset=-0.08, **place)
    assert levels(path, count=1) == pytest.approx([0.72])
    assert levels(path, count=1, use_tags=False) == pytest.approx([200 / 255])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"scale": 1 / 255}, "std=.*1/255"),
        ({"said": {"scale": 10_000}}, "scale=255"),
        ({"offset": -1000}, "offset=0"),
        ({"value_range": (0, 255)}, "std=.*1/255"),
        ({"said": {"nodata": -9999}}, "uint8, which cannot be -9999"),
    ],
)
def test_a_setting_that_eight_bits_cannot_heed_is_refused(options, remedy):
    with pytest.raises(cs.CoversetError, match=remedy):
        first_of(Image.new("RGB", (4, 4), "red"), **options)


def test_a_scale_of_255_says_what_eight_bits_say():
    assert levels(Image.new("RGB", (4, 4), "red"), scale=10_000, said={"scale": 255}) == [1, 0, 0]


def test_a_calibration_keeps_the_units_that_it_was_made_in(tmp_path):
    path = tagged(tmp_path / "a.tif", RAISED, scale=1e-4, offset=-0.1)
    stored = record_of(path, scale=10_000, use_tags=False)
    applied = record_of(path, scale=10_000)
    assert levels(path, scale=10_000, expected=stored) == pytest.approx([0.15, 0.4])
    with pytest.warns(cs.CoversetWarning, match="earlier version"):
        assert levels(path, scale=10_000, expected=type(stored)()) == pytest.approx([0.15, 0.4])
    with pytest.raises(cs.CoversetError, match="use_tags=False"):
        stored.check_like(applied)
    with pytest.raises(cs.CoversetError, match="use_tags=True"):
        applied.check_like(stored)


@pytest.mark.parametrize(
    ("values", "options", "step", "top"),
    [
        (flat([0, 255], "uint8"), {}, 1 / 255, 1),
        (flat([0, 15], "uint8"), {"nbits": 4}, 1 / 15, 1),
        (flat([0, 4095], "uint16"), {"nbits": 12}, 1, 4095),
        (flat([0, 65_535], "uint16"), {"scale": 1e-4, "offset": -0.1}, 1e-4, 6.4535),
        (np.where(np.eye(8), 9, flat([0, 255], "uint8")).astype("uint8"), {"nodata": 9}, 1 / 255, 1),
    ],
)
def test_the_encoding_rounds_and_clips_as_the_file_does(tmp_path, values, options, step, top):
    image = first_of(tagged(tmp_path / "a.tif", values, **options))
    low, high = image.span
    assert high == pytest.approx(top)
    changed = np.float32([[[low - 3 * step, low + 1.4 * step, high + 3 * step]]])
    assert image.encoding.as_stored(changed)[0, 0] == pytest.approx([low, low + step, high], abs=step / 100)
    ends = np.float32([[low, high - 2 * step], [low + 2 * step, high]])
    assert image.encoding.saturated(ends).tolist() == [[True, False], [False, True]]


@given(st.integers(-32_768, 32_767), st.floats(1e-5, 10), st.sampled_from([-1, 1]), st.floats(-3000, 3000))
def test_a_stored_value_survives_the_encoding(stored, gain, sign, offset):
    tags = [Units(sign / gain, offset)]
    conversion = conversion_for(np.dtype("int16"), None, tags, Description(), Steps())
    values = conversion.apply(np.float32([[[stored]]]), None)
    assert values == pytest.approx(sign * gain * (stored + offset), rel=2e-4, abs=gain / 10)
    assert conversion.encoding.as_stored(values + gain / 4) == pytest.approx(values, abs=gain / 10)
