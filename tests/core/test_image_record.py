from dataclasses import replace

import pytest

import coverset as cs
from coverset.core.image_record import ImageRecord

TILES = ImageRecord(
    value_range=(0, 1),
    size=(64, 64),
    tiled=True,
    resolution=(10, 10),
    bands=("B04", "B03", "B02"),
    depth="counts",
    tags="none",
)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"resolution": (15, 15)}, "resolution is 15 m"),
        ({"resolution": (5, 10)}, "resolution is 5 m"),
        ({"size": (48, 64)}, "tiles are 48 x 64"),
        ({"bands": ("B02", "B03", "B04")}, "got the bands"),
        ({"bands": ("blue", "green", "red")}, "got the bands"),
        ({"bands": ("VV", "VH", "HH")}, "got the bands"),
        ({"depth": "8-bit"}, "have 8 bits"),
        ({"value_range": (0, 255)}, "from 0 to 255"),
    ],
)
def test_images_of_another_kind_are_refused(change, cause):
    with pytest.raises(cs.CoversetError, match=cause):
        TILES.check_like(replace(TILES, **change))


@pytest.mark.parametrize(
    "change",
    [
        {"resolution": (8.4, 11)},
        {"size": (65, 63)},
        {"size": (300, 400), "resolution": None},
        {"bands": ("red", "green", "blue")},
        {"bands": ("b4", "b3", "b2")},
        {"bands": None},
        {"depth": "floats"},
        {"depth": "8-bit", "scale_given": True},
        {"value_range": (0, 0.01)},
        {"tags": "applied"},
    ],
)
def test_an_ordinary_difference_passes(change):
    TILES.check_like(replace(TILES, **change))


def test_a_size_binds_only_georeferenced_tiles_of_one_size():
    for change in ({"tiled": False}, {"resolution": None}):
        replace(TILES, **change).check_like(replace(TILES, size=(20, 30)))
