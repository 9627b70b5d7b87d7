import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from raster_files import first_of, flat, levels, read_all, record_of, tagged

import coverset as cs
from coverset.core.bands import PRESETS, match_bands

COUNTS = flat([1, 2, 3], "uint16")
PHOTO = Image.new("RGB", (4, 4), (255, 51, 0))


@given(st.permutations(PRESETS["eurosat"]), st.permutations(PRESETS["eurosat"]), st.integers(1, 13))
def test_named_bands_are_found_in_any_order(own, wanted, count):
    places = match_bands(tuple(wanted[:count]), tuple(own))
    assert [own[place] for place in places] == wanted[:count]


def test_colour_tags_are_names(tmp_path):
    path = tagged(tmp_path / "a.tif", flat([1, 2, 3, 4], "uint16"), colours="blue green red undefined")
    assert levels(path, bands="rgb") == [3, 2, 1]
    assert levels(path, bands="blue,green,red,nir") == [1, 2, 3, 4]
    with pytest.raises(cs.CoversetError, match="its bands are blue, green, red, unnamed"):
        levels(path, bands="red,green,blue,nir")


@pytest.mark.parametrize("bands", ["B02,B03,B04", "nir,red,green", "red,green,nir"])
def test_a_photo_is_not_taken_for_other_colours(bands):
    with pytest.raises(cs.CoversetError, match="image_bands="):
        levels(PHOTO, bands=bands)
    assert levels(PHOTO, bands=bands, said={"image_bands": bands}) == pytest.approx([1, 0.2, 0])


@pytest.mark.parametrize("bands", ["B04,B03,B02", "x,y,z"])
def test_a_photo_keeps_its_order_where_no_name_speaks_against_it(bands):
    assert levels(PHOTO, bands=bands) == pytest.approx([1, 0.2, 0])


def test_only_descriptions_that_count_the_bands_are_no_names(tmp_path):
    counting = tagged(tmp_path / "a.tif", COUNTS, ["Band 1", "Band 2", "Band 3"])
    assert levels(counting, bands="x,y,z") == [1, 2, 3]
    turned = tagged(tmp_path / "b.tif", COUNTS, ["Band 4", "Band 3", "Band 2"])
    assert levels(turned, bands="Band 2,Band 3,Band 4") == [3, 2, 1]


def test_given_names_may_replace_descriptions_but_not_reorder_them(tmp_path):
    path = tagged(tmp_path / "a.tif", COUNTS, ["x", "y", "z"])
    assert levels(path, bands="rgb", said={"image_bands": "b,g,r"}) == [3, 2, 1]
    with pytest.raises(cs.CoversetError, match="in another order"):
        levels(path, bands="x,y,z", said={"image_bands": "z,y,x"})


def test_a_model_without_names_gets_one_order(tmp_path):
    first = tagged(tmp_path / "a.tif", COUNTS, ["x", "y", "z"])
    turned = tagged(tmp_path / "b.tif", COUNTS[[2, 0, 1]], ["z", "x", "y"])
    reader, images = read_all(tmp_path)
    assert [image.values[:, 0, 0].tolist() for image in images] == [[1, 2, 3]] * 2
    assert reader.image_record.bands == reader.found_bands == ("x", "y", "z")
    assert levels(turned, expected=record_of(first)) == [1, 2, 3]
    with pytest.raises(cs.CoversetError, match="got the bands z, x, y, but at calibration it got x, y, z"):
        record_of(first).check_like(record_of(turned))
    with pytest.raises(cs.CoversetError, match=r"Image .*b\.tif has the bands z, x, y"):
        read_all([tagged(tmp_path / "bare.tif", COUNTS), first, turned])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "I;16"])
@pytest.mark.parametrize("name", ["a.png", "a.tif", None])
def test_grey_is_decided_by_the_mode(tmp_path, mode, name):
    image = Image.new("L", (4, 4), 255).convert(mode)
    if name:
        image.save(tmp_path / name)
    loaded = first_of(tmp_path if name else image, bands="rgb")
    assert loaded.grey and len(loaded.values) == 3
    assert not first_of(tmp_path if name else image, bands="pan").grey


def test_a_colour_file_of_grey_pixels_is_not_grey():
    assert not first_of(Image.new("RGB", (4, 4), "grey"), bands="rgb").grey
    assert not first_of(np.ones((1, 3, 4, 4), "uint8"), bands="rgb").grey


def test_one_band_file_does_not_stand_for_three_spectral_bands(tmp_path):
    path = tagged(tmp_path / "B04.tif", COUNTS[:1])
    assert first_of(path, bands="rgb").grey
    with pytest.raises(cs.CoversetError, match="it has 1 bands, but the model takes 3"):
        first_of(path, bands="B04,B03,B02")
