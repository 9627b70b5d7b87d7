import numpy as np
import pytest
import rasterio
from PIL import Image
from raster_files import first_of, flat, levels, read_all, record_of, tagged

import coverset as cs

BARE = {"crs": None, "transform": None}


@pytest.mark.parametrize(("count", "dtype"), [(1, "uint8"), (2, "int16"), (3, "float32"), (6, "uint16")])
def test_alpha_masks_any_number_of_bands(tmp_path, count, dtype):
    values = flat([50] * (count + 1), dtype)
    values[-1, :2] = 0
    image = first_of(
        tagged(tmp_path / "a.tif", values, colours="gray " + "undefined " * (count - 1) + "alpha")
    )
    assert (len(image.values), image.nodata) == (count, 0.25)


def test_a_described_band_is_data_though_it_is_tagged_as_alpha(tmp_path):
    path = tagged(tmp_path / "a.tif", flat([255, 102, 51, 0], "uint8"), ["red", "green", "blue", "nir"])
    assert levels(path, bands="nir,red,green") == pytest.approx([0, 1, 0.4])
    assert levels(path, bands="rgb") == pytest.approx([1, 0.4, 0.2])


def test_true_alpha_is_no_fourth_band_unless_the_user_names_it(tmp_path):
    path = tagged(tmp_path / "a.tif", flat([1, 2, 3, 65_535], "uint16"), colours="red green blue alpha")
    with pytest.raises(cs.CoversetError, match="it has 3 bands, but the model takes 4"):
        levels(path, bands="r,g,b,nir")
    assert levels(path, bands="nir,r", said={"image_bands": "r,g,b,nir"}) == [65_535, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", [{}, BARE])
@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (flat([1], "uint8"), {"nbits": 1}, [1] * 3),
        (flat([3], "uint8"), {"nbits": 4}, [0.2] * 3),
        (flat([51], "uint8"), {"photometric": "MINISWHITE"}, [0.8] * 3),
        (flat([535], "uint16"), {"photometric": "MINISWHITE"}, [65_000] * 3),
        (flat([255, 51, 0], "uint8"), {"compress": "LERC"}, [1, 0.2, 0]),
    ],
)
def test_kinds_of_tiff_read_as_a_viewer_shows_them(tmp_path, place, values, options, expected):
    path = tagged(tmp_path / "a.tif", values, **options, **place)
    assert levels(path, bands="rgb") == pytest.approx(expected)
    assert levels(path.read_bytes(), bands="rgb") == pytest.approx(expected)


def test_pages_are_refused_and_overviews_are_no_pages(tmp_path):
    page = Image.new("L", (8, 8), 9)
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page])
    with rasterio.open(tagged(tmp_path / "pyramid.tif", flat([9], "uint8")), "r+") as raster:
        raster.build_overviews([2, 4])
    with pytest.warns(cs.CoversetWarning, match=r"1 of 2 images: pages.tif \(it has 2 pages"):
        read_all(tmp_path)
    with pytest.raises(cs.CoversetError, match=r"pages\.tif: it has 2 pages"):
        cs.Scene(tmp_path / "pages.tif", 4)


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32632", rasterio.Affine(6, 8, 5e5, 8, -6, 5e6), 10),
        ("EPSG:2264", rasterio.Affine(100, 0, 2e6, 0, -100, 7e5), 30.48),
        ("EPSG:4326", rasterio.Affine(1 / 11_132, 0, 10, 0, -1 / 11_132, 0), 10),
        ("EPSG:4326", rasterio.Affine(2 / 11_132, 0, 10, 0, -1 / 11_132, 60), 10),
        ("EPSG:3857", rasterio.Affine(20, 0, 0, 0, -20, 8_399_738), 10),
        (None, rasterio.Affine(20, 0, 0, 0, -20, 0), None),
    ],
)
def test_resolution_is_in_metres_on_the_ground(tmp_path, crs, transform, metres):
    record = record_of(tagged(tmp_path / "a.tif", flat([1], "uint16"), crs=crs, transform=transform))
    assert record.resolution == (metres and pytest.approx((metres, metres), rel=1e-3))


def pattern(bands, dtype):
    return (np.arange(bands * 64).reshape(bands, 8, 8) ** 2 % 251).astype(dtype)


@pytest.mark.parametrize(
    ("values", "options", "digest"),
    [
        (pattern(1, "uint8"), BARE, -5460932720093625380),
        (pattern(1, "uint8"), {}, -7181274745324133803),
        (pattern(3, "uint8"), {"nodata": 0}, 5007323236885010901),
        (pattern(2, "uint16"), {"scale": 1e-4, "offset": -0.1}, -4107442179937110505),
        (pattern(4, "uint8")[::-1], {"names": ["red", "green", "blue", "nir"]}, 9108282843348517524),
        (pattern(3, "uint16")[::-1], {"colours": "gray undefined alpha"}, 4508641900317072252),
    ],
)
def test_digests_are_those_in_the_weights_files_of_format_1(tmp_path, values, options, digest):
    assert first_of(tagged(tmp_path / "a.tif", values, **options)).digest == digest


def test_real_rasters(data):
    mosaic = data / "geotiffs" / "RGBA.uint16.tif"
    with rasterio.open(mosaic) as raster:
        blue, green, red, alpha = raster.read()
    expected = [band[alpha > 0].mean() for band in (red, green, blue)]
    assert levels(mosaic, bands="rgb") == pytest.approx(expected, rel=1e-3)
    record = record_of(data / "eurosat_ms", scale=10_000)
    assert record.tiled and record.resolution == pytest.approx((10, 10), rel=0.01)
