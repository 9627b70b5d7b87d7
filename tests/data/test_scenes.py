import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
from raster_files import flat, read_all, tagged, write_vrt
from rasterio.env import get_gdal_config
from rasterio.rpc import RPC
from small_models import BandMeans

import coverset as cs
from coverset.data import rasters
from coverset.data.raster_files import raster_files
from coverset.data.sources import open_source

MODEL = cs.Model(BandMeans(), precision="float32")
COUNTS = flat([100, 200], "uint16")


def test_a_vrt_lists_its_sources_at_any_depth(tmp_path):
    tile = tagged(tmp_path / "tiles" / "a.tif", COUNTS)
    inner = write_vrt(tmp_path / "inner.vrt", "tiles/a.tif")
    outer = write_vrt(tmp_path / "outer.vrt", "inner.vrt")
    assert cs.Scene(outer, 4).files() == raster_files(outer) == [outer, inner, tile]


def test_a_changed_file_behind_a_vrt_changes_the_stamp(tmp_path):
    tagged(tmp_path / "a.tif", COUNTS)
    write_vrt(tmp_path / "inner.vrt", "a.tif")
    scene = cs.Scene(write_vrt(tmp_path / "outer.vrt", "inner.vrt"), 4)
    before = scene.for_job().stamp([0])
    assert scene.for_job().stamp([0]) == before
    tagged(tmp_path / "a.tif", COUNTS + 1, compress="lzw")
    assert scene.for_job().stamp([0]) != before


@pytest.mark.skipif(sys.platform != "linux", reason="it lists the open files as Linux does")
def test_jobs_in_threads_leave_no_file_open_and_the_cache_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "CACHE_BYTES", 1 << 20)
    path = tagged(tmp_path / "a.tif", flat([100, 200], "uint16", side=64))
    scene = cs.Scene(path, 4)
    before = get_gdal_config("GDAL_CACHEMAX")
    with rasters.limited_cache():
        assert get_gdal_config("GDAL_CACHEMAX") == 1 << 20
    with ThreadPoolExecutor(4) as pool:
        readers = list(pool.map(lambda _: read_all(scene)[0], range(4)))
    assert all(reader.value_range == (100, 200) for reader in readers)
    assert get_gdal_config("GDAL_CACHEMAX") == before
    assert path not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]


def test_a_raster_without_a_place_needs_no_warning_filter(tmp_path):
    path = tagged(tmp_path / "a.tif", COUNTS, crs=None, transform=None)
    script = (
        "import sys, warnings, coverset.data.scenes as scenes; warnings.simplefilter('error'); "
        "before = list(warnings.filters); scenes.Scene(sys.argv[1], 4); assert warnings.filters == before"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_reader_with_an_open_scene_can_go_to_another_process(tmp_path):
    reader = read_all(cs.Scene(tagged(tmp_path / "a.tif", COUNTS), 4))[0]
    list(reader.read([1]))
    assert len(list(pickle.loads(pickle.dumps(reader)).read([2, 3]))) == 2


def test_a_scene_keeps_its_rpcs_and_stays_a_scene_with_labels(tmp_path):
    terms = np.eye(20).tolist()
    rpcs = RPC(0, 100, 45, 0.1, terms[0], terms[2], 4, 4, 9, 0.1, terms[0], terms[1], 4, 4)
    scene = cs.Scene(tagged(tmp_path / "a.tif", COUNTS, crs=None, transform=None, rpcs=rpcs), 4)
    assert open_source(scene, list("abab"), scale=10).rpcs.lat_off == 45
    assert scene.description.scale is None


@pytest.mark.parametrize(
    "name", ["https://example.org/a.tif", Path("s3://bucket/a.tif"), "/vsizip/a.zip/a.tif"]
)
def test_urls_and_virtual_paths_are_refused_as_images(name):
    with pytest.raises(cs.CoversetError, match="not supported"):
        open_source(name)


def test_a_scene_at_another_resolution_is_refused_before_the_model_runs(tmp_path):
    record = cs.infer(MODEL, tagged(tmp_path / "tile.tif", COUNTS)).image_record
    coarse = tagged(tmp_path / "coarse.tif", COUNTS, transform=rasterio.Affine(20, 0, 5e5, 0, -20, 5e6))
    broken = cs.Model(BandMeans(), classes=list("abcde"))
    with pytest.raises(cs.CoversetError, match=r"coarse\.tif, window 0_0: The resolution is 20 m.* had 10 m"):
        cs.infer(broken, cs.Scene(coarse, 8).expecting(record))
    with pytest.raises(cs.CoversetError, match="tiles are 4 x 4 pixels, but the calibration's were 8 x 8"):
        cs.infer(broken, cs.Scene(tmp_path / "tile.tif", 4).expecting(record))


def test_each_block_of_a_wide_scene_is_decoded_once(tmp_path, monkeypatch):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    monkeypatch.setattr(rasters, "CACHE_BYTES", 1 << 20)
    values = np.random.default_rng(0).integers(100, 200, (2, 512, 4096), dtype=np.uint16)
    path = tagged(
        tmp_path / "wide.tif", values, tiled=True, blockxsize=256, blockysize=256, compress="deflate"
    )
    cs.infer(MODEL, cs.Scene(path, 512))
    before = bytes_read()
    with rasters.limited_cache():  # as while a map is written
        cs.infer(MODEL, cs.Scene(path, 48))
    assert 0.9 < (bytes_read() - before) / path.stat().st_size < 1.3
