import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import COLOURS, classified, softmax, tiles
from image_files import write_folder, write_raster
from small_models import nearest_colour

import coverset as cs

FACTORY = "py:small_models:tile_model"
MODEL = cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb")


def mosaic(rows, columns):
    images = np.maximum(tiles(rows * columns, seed=3)[0], 1)
    return images, images.reshape(rows, columns, 3, 16, 16).transpose(2, 0, 3, 1, 4).reshape(
        3, 16 * rows, 16 * columns
    ).copy()


@pytest.mark.parametrize("name", ["scene.tif", "scene.vrt", "cog.tif"])
def test_a_scene_gives_its_tiles_sets_in_their_places(cli, tmp_path, name):
    images, scene = mosaic(5, 7)
    scene[:, :16, 16:32] = 0
    turned = rasterio.Affine(10, 2, 5e5, 1, -10, 5e6)
    write_raster(
        tmp_path / "scene.tif",
        np.pad(scene[::-1], ((0, 0), (0, 0), (0, 5)), "edge"),
        ["blue", "green", "red"],
        nodata=0,
        transform=turned,
    )
    if name != "scene.tif":
        rasterio.shutil.copy("scene.tif", name, driver="COG" if "cog" in name else "VRT")
    cli(
        "calibrate",
        write_folder(tmp_path / "tiles", *tiles(120)),
        "--model",
        FACTORY,
        "--alpha",
        "0.01",
        "--rehearse",
        "0",
        "-o",
        "a.cal",
    )
    assert "never makes coverset import" in cli("predict", "a.cal", name, "-o", "map.tif", status=2).err
    cli("predict", "a.cal", name, "--model", FACTORY, "--adapt", "none", "-o", "map.tif")
    expected = cs.load("a.cal").predict(cs.infer(MODEL, images).logits)
    with rasterio.open("map.tif") as raster:
        assert (raster.shape, raster.crs, raster.descriptions) == (
            (5, 8),
            "EPSG:32632",
            ("set size", "top class", *COLOURS),
        )
        assert raster.transform @ (3, 2) == turned @ (48, 32) and raster.compression.name == "deflate"
        found = raster.read(masked=True)[:, :, :7].reshape(5, 35)
    assert np.flatnonzero(found.mask.any(axis=0)).tolist() == [1]
    assert np.ma.allequal(found, np.vstack([expected.sizes, expected.top, expected.mask.T]))
    assert Path("map.preview.png").exists() and not Path("map.tif.progress").exists()


def test_adapted_and_certified_maps_with_a_stride(cli, tmp_path):
    write_raster(tmp_path / "dark.tif", mosaic(6, 6)[1] // 2)
    write_raster(tmp_path / "scene.tif", mosaic(6, 6)[1].clip(2, 254))
    folder = write_folder(tmp_path / "tiles", *tiles(120))
    cli("calibrate", folder, "--model", FACTORY, "--rehearse", "800", "-o", "estimated")
    cli(
        "certify",
        folder,
        "--model",
        FACTORY,
        "--threat",
        "offset",
        "--radius",
        "0.02",
        "--sigma",
        "0.05",
        "-o",
        "certified",
    )
    for kind, scene, side, verdicts in (
        ("estimated", "dark.tif", 12, ("shift", "beyond rehearsal")),
        ("certified", "scene.tif", 6, ("no shift",)),
    ):
        cli("predict", kind, scene, "--model", FACTORY, "--stride", 96 // side, "-o", "map.tif")
        with rasterio.open("map.tif") as raster:
            assert (raster.shape, raster.res, raster.tags()["guarantee"]) == (
                (side, side),
                (960 / side,) * 2,
                kind,
            )
            assert raster.tags()["shift_verdict"] in verdicts
            assert np.array_equal(raster.read(1), raster.read()[2:].sum(axis=0))
    assert len(cli("predict", "certified", "scene.tif", "--model", FACTORY).out.splitlines()) == 37


def test_a_map_marks_the_cells_that_are_certified(tmp_path):
    images, labels = tiles(120)
    certificate = cs.certify(
        MODEL, images, cs.Threat(kind="offset", radius=0.02), labels=labels, sigma=0.05, seed=0
    )
    values = mosaic(4, 4)[1].clip(2, 254)
    values[1, 20, 40] = 255
    scene = cs.Scene(write_raster(tmp_path / "scene.tif", values), 16)
    cs.write_map(certificate.predict(MODEL, scene, seed=0), scene, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as raster:
        assert (raster.descriptions[-1], raster.tags()["guarantee"]) == ("certified", "estimated")
        assert np.argwhere(raster.read(raster.count) == 0).tolist() == [[1, 2]]


def test_a_raster_behind_a_vrt_is_never_replaced(cli):
    logits, labels = classified(400, 3)
    cs.save(cs.calibrate(softmax(logits), labels), "a.cal")
    write_raster(Path("p.tif"), softmax(logits).T.reshape(3, 20, 20).copy())
    rasterio.shutil.copy("p.tif", "p.vrt", driver="VRT")
    assert "also an input" in cli("predict", "a.cal", "p.vrt", "-o", "p.tif", status=2).err


def test_a_replaced_map_loses_the_overviews_of_the_old_one(tmp_path):
    logits, labels = classified(400, 3)
    calibration = cs.calibrate(softmax(logits), labels)
    raster = write_raster(tmp_path / "p.tif", softmax(logits).T.reshape(3, 20, 20).copy())
    cs.map_pixels(calibration.with_alpha(0.5), raster, tmp_path / "map.tif")
    with (
        rasterio.Env(TIFF_USE_OVR=True),
        rasterio.open(tmp_path / "map.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as old,
    ):
        old.build_overviews([2])
    assert (tmp_path / "map.tif.ovr").exists()
    cs.map_pixels(calibration.with_alpha(0.01), raster, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as new:
        assert new.read(1, out_shape=(10, 10)).mean() > 2


def test_a_scene_is_never_scored_as_outputs(cli, tmp_path):
    folder = write_folder(tmp_path / "tiles", *tiles(120))
    cli("calibrate", folder, "--model", FACTORY, "--rehearse", "0", "-o", "a.cal")
    write_raster(Path("scene.tif"), mosaic(4, 4)[1] / np.float32(255))
    write_raster(Path("truth.tif"), np.ones((1, 64, 64), dtype=np.uint8))
    assert "taken for a scene" in cli("evaluate", "a.cal", "scene.tif", "--labels", "truth.tif", status=2).err


def test_too_many_windows_are_refused_at_once(tmp_path):
    options = {"dtype": "uint8", "sparse_ok": True, "tiled": True, "transform": rasterio.Affine.scale(2)}
    rasterio.open(tmp_path / "huge.tif", "w", "GTiff", 200_000, 200_000, 1, **options).close()
    with pytest.raises(cs.CoversetError, match="pass the limits"):
        cs.Scene(tmp_path / "huge.tif", 16)


@pytest.mark.parametrize("percent", [False, True])
def test_a_raster_of_probabilities(cli, tmp_path, percent):
    logits, labels = classified(300 * 280, 3)
    p = softmax(logits).T.reshape(3, 300, 280).copy()
    p = (100 * p).round().astype(np.uint8) if percent else p
    p[:, :10] = 0 if percent else np.nan
    write_raster(tmp_path / "p.tif", p, **({"nodata": 0} if percent else {}))
    truth = (10 * labels + 10).reshape(1, 300, 280).astype(np.uint8)
    write_raster(
        tmp_path / "some.tif", truth * (np.random.default_rng(1).random(truth.shape) < 0.1), nodata=0
    )
    assert (
        "Neighbouring pixels"
        in cli("calibrate", "p.tif", "--labels", "some.tif", "--classes", "10,20,30", "-o", "p.cal").out
    )
    cli("predict", "p.cal", "p.tif", "-o", "map.tif")
    with rasterio.open("map.tif") as raster:
        member = raster.read((3, 4, 5), masked=True)
    covered = np.take_along_axis(member, truth // 10 - 1, axis=0)
    assert covered.mask.sum() == 2800 and covered.mean() == pytest.approx(0.9, abs=0.015)
    write_raster(tmp_path / "all.tif", truth)
    assert json.loads(cli("evaluate", "p.cal", "p.tif", "--labels", "all.tif", "--json").out)[
        "coverage"
    ] == pytest.approx(covered.mean(), abs=0.002)
    write_raster(tmp_path / "moved.tif", truth, transform=rasterio.Affine(10, 0, 500_010, 0, -10, 5e6))
    assert "same grid" in cli("evaluate", "p.cal", "p.tif", "--labels", "moved.tif", status=2).err
