import functools
import http.server
import shutil
import tarfile
import threading

import numpy as np
import pytest
import rasterio
import shapely
from landscapes import TRANSFORM, write_features, write_scene
from products import BANDS, write_safe
from raster_files import read_all

import coverset as cs
from coverset.data.imagery import Imagery

pytestmark = pytest.mark.filterwarnings("ignore:.*(have nodata|few or no valid):coverset.CoversetWarning")


def whole(scene, **options):
    """The values (bands, h, w) that a model gets of all the scene, and their names."""
    imagery = Imagery(scene, **options)
    _, (image,) = read_all(cs.Scene(imagery, imagery.grid.shape, min_valid=0))
    return image.values, image.storage.bands


def counts_of(band):
    values = np.random.default_rng(BANDS.index(band)).integers(1, 5000, (120, 120))
    values[:, :7] = 0
    return values


@pytest.fixture
def safes(data, tmp_path):
    """L1C, and L2A after and before the offset."""
    scl = np.full((120, 120), 4, np.uint8)
    scl[:12, 60:] = 9
    return [
        write_safe(each, tmp_path, counts_of, scl) for each in sorted((data / "sentinel2_metadata").iterdir())
    ]


@pytest.mark.real_data
@pytest.mark.parametrize("resolution", [None, 20, 30])
def test_products_before_and_after_the_offset_give_the_same_values(safes, resolution):
    (after, names), (before, _) = (whole(safe, resolution=resolution) for safe in safes[1:])
    assert names == tuple(band for band in BANDS if band != "B10")
    assert after.shape[1:] == (1200 // (resolution or 10),) * 2
    np.testing.assert_array_equal(after, before)


@pytest.mark.real_data
def test_a_sentinel_product_gives_reflectances_without_its_clouds(safes):
    values, names = whole(safes[1], bands=["red", "B11"])
    expected = np.array([counts_of("B04"), counts_of("B11")[::2, ::2].repeat(2, 0).repeat(2, 1)]) / 10_000
    expected[expected == 0] = expected[:, :12, 60:] = np.nan
    assert names == ("red", "B11")
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    assert not np.isnan(whole(safes[1], bands=["red"], mask="none")[0][:, :, 7:]).any()
    assert len(whole(safes[0])[0]) == 13


@pytest.mark.real_data
def test_a_zip_and_the_xml_are_read_as_the_folder_is(safes):
    safe = safes[1]
    archive = shutil.make_archive(safe.parent / "download", "zip", safe.parent, safe.name)
    for name in (archive, safe / "MTD_MSIL2A.xml", f"/vsizip/{archive}/{safe.name}"):
        np.testing.assert_array_equal(whole(name)[0], whole(safe)[0])


@pytest.mark.real_data
def test_a_missing_band_is_named_and_never_read_as_zeros(safes):
    for file in [*safes[1].rglob("*_B11_*"), *safes[2].rglob("*_SCL_*")]:
        file.unlink()
    with pytest.raises(cs.CoversetError, match="lacks the band B11"):
        Imagery(safes[1], bands=["B04", "B11"])
    with pytest.raises(cs.CoversetError, match="lacks its SCL band"):
        Imagery(safes[2])


@pytest.mark.real_data
def test_a_landsat_product_has_its_level_2_scale_and_no_clouds(data, tmp_path):
    (folder,) = (data / "landsat8").iterdir()
    with (
        rasterio.open(next(folder.glob("*_B4.TIF"))) as red,
        rasterio.open(next(folder.glob("*QA_PIXEL*"))) as quality,
    ):
        expected = np.where(
            (red.read(1) == 0) | (quality.read(1) & 31 > 0), np.nan, red.read(1) * 2.75e-5 - 0.2
        )
    with tarfile.open(tmp_path / "scene.tar", "w") as archive:
        for file in folder.iterdir():
            archive.add(file, file.name)
    for scene in (folder, folder.parent, tmp_path / "scene.tar"):
        np.testing.assert_allclose(whole(scene, bands=["red"])[0][0], expected, atol=1e-6)
    assert Imagery(folder).record.product == "Landsat 8-9 Level-2"


def write_bands(folder, names, side=12):
    folder.mkdir(exist_ok=True)
    for level, name in enumerate(names, start=1):
        write_scene(folder / f"{name}.tif", np.full((1, side, side), level, np.uint16), None)
    return folder


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["T33_B02", "T33_B08_10m", "T33_B8A", "T33_B11"], ("B02", "B08", "B8A", "B11")),
        (["band1", "Band_2", "band10"], ("B1", "B2", "B10")),
        (["2020-blue", "2020-nir", "2020-red"], ("blue", "nir", "red")),
        (["lsat7_2000_10", "lsat7_2000_20", "lsat7_2000_70"], ("10", "20", "70")),
    ],
)
def test_band_files_are_called_what_their_files_are_and_a_map_beside_them_is_no_band(tmp_path, files, names):
    folder = write_bands(tmp_path / "scene", [*files, "truth"])
    with pytest.warns(cs.CoversetWarning, match=r"and not truth\.tif"):
        values, found = whole(folder)
    assert found == names
    assert values[:, 0, 0].tolist() == list(range(1, len(files) + 1))


def test_bands_of_several_resolutions_keep_their_place(tmp_path):
    fine = np.arange(1, 145, dtype=np.uint16).reshape(1, 12, 12)
    write_scene(tmp_path / "B04.tif", fine, None)
    write_scene(tmp_path / "B11.tif", fine[:, :6, :6], None, TRANSFORM @ rasterio.Affine.scale(2))
    np.testing.assert_array_equal(whole(tmp_path)[0], [fine[0], fine[0, :6, :6].repeat(2, 0).repeat(2, 1)])
    np.testing.assert_allclose(
        whole(tmp_path, resolution=20)[0][0], fine.reshape(6, 2, 6, 2).mean((1, 3)), atol=0.5
    )
    with pytest.raises(cs.CoversetError, match="10 m, too coarse for a model of 2 m"):
        Imagery(tmp_path, resolution=2)


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        (["may_B04", "june_B04"], "could each be band B04"),
        (["a", "b"], "do not tell"),
        (["t1_1", "t2_2"], "several numbers"),
    ],
)
def test_files_that_are_not_one_scenes_bands_are_refused(tmp_path, files, fault):
    with pytest.raises(cs.CoversetError, match=fault):
        Imagery(write_bands(tmp_path, files))


def test_a_mask_may_be_a_raster_on_another_grid_or_polygons(tmp_path):
    scene = write_scene(tmp_path / "scene.tif", np.ones((3, 12, 12), np.uint16))
    clouds = np.zeros((1, 6, 6), np.uint8)
    clouds[0, :2, 3:] = 1
    coarse = write_scene(tmp_path / "clouds.tif", clouds, None, TRANSFORM @ rasterio.Affine.scale(2))
    drawn = write_features(tmp_path / "clouds.gpkg", [shapely.box(6, 0, 12, 4)], [0])
    for mask in (coarse, drawn):
        np.testing.assert_array_equal(
            np.isnan(whole(scene, mask=mask)[0][0]), clouds[0].repeat(2, 0).repeat(2, 1)
        )
    elsewhere = write_scene(
        tmp_path / "far.tif", clouds, None, TRANSFORM @ rasterio.Affine.translation(99, 0)
    )
    with pytest.raises(cs.CoversetError, match="outside the scene"):
        Imagery(scene, mask=elsewhere)


class Ranges(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        try:
            content = open(self.translate_path(self.path), "rb").read()  # noqa: PTH123, SIM115
        except OSError:
            return self.send_error(404)
        first, last = map(int, self.headers.get("Range", f"=0-{len(content)}").partition("=")[2].split("-"))
        part = content[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)

    def log_message(self, *_):
        pass


def test_a_scene_may_be_a_url_or_in_an_archive(tmp_path):
    values = np.random.default_rng(0).integers(1, 999, (3, 12, 12)).astype(np.uint16)
    write_scene(tmp_path / "scene.tif", values)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "scene.tif")
    np.testing.assert_array_equal(whole(f"/vsizip/{archive}/scene.tif")[0], values)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Ranges, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with rasterio.Env(GDAL_HTTP_TIMEOUT=10):
                found, _ = whole(f"http://127.0.0.1:{server.server_port}/scene.tif?key=1")
        finally:
            server.shutdown()
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize(
    ("clear", "cloud", "nodata"), [(0, 255, 255), (255, 1, 255), (0, 1, 0), (0, 1, None)]
)
def test_a_masks_nodata_is_clear_only_where_it_has_no_zeros(tmp_path, clear, cloud, nodata):
    scene = write_scene(tmp_path / "scene.tif", np.ones((3, 12, 12), np.uint16))
    clouds = np.full((1, 12, 12), clear, np.uint8)
    clouds[0, :3] = cloud
    mask = write_scene(tmp_path / "clouds.tif", clouds, None, nodata=nodata)
    np.testing.assert_array_equal(np.isnan(whole(scene, mask=mask)[0][0]), clouds[0] == cloud)


def test_a_finer_mask_hides_a_pixel_of_which_it_hides_any_part(tmp_path):
    scene = write_scene(tmp_path / "scene.tif", np.ones((3, 12, 12), np.uint16))
    clouds = np.zeros((1, 36, 36), np.uint8)
    clouds[0, 3, 6] = 1
    mask = write_scene(tmp_path / "clouds.tif", clouds, None, TRANSFORM @ rasterio.Affine.scale(1 / 3))
    assert np.argwhere(np.isnan(whole(scene, mask=mask)[0][0])).tolist() == [[1, 2]]


def test_colours_and_sentinels_numbers_name_the_same_bands(tmp_path):
    numbered = write_bands(tmp_path / "numbered", ["B02", "B04", "B11"])
    worded = write_bands(tmp_path / "worded", ["blue", "red", "swir16"])
    assert whole(numbered, bands=["swir1", "blue"])[0][:, 0, 0].tolist() == [3, 1]
    assert whole(worded, bands=["B11", "B02"])[0][:, 0, 0].tolist() == [3, 1]
    with pytest.raises(cs.CoversetError, match="lacks the band red"):
        Imagery(write_bands(tmp_path / "landsat", ["B3", "B4"]), bands=["red"])


def test_an_array_is_read_north_up_and_by_its_pixels_centres(tmp_path):
    import rioxarray

    values = np.random.default_rng(0).integers(1, 999, (3, 12, 12)).astype(np.uint16)
    with rioxarray.open_rasterio(write_scene(tmp_path / "scene.tif", values)) as opened:
        array = opened.load()
    by_corners = array.assign_coords(x=array.x - 5, y=array.y + 5).assign_attrs(transform=TRANSFORM)
    for scene in (array.sortby("y"), by_corners, array.assign_attrs(transform=TRANSFORM)):
        assert Imagery(scene).grid.transform == TRANSFORM
        np.testing.assert_array_equal(whole(scene)[0], values)
