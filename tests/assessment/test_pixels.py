import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import rasterio.warp
import shapely
from helpers import softmax
from scipy.ndimage import gaussian_filter

import coverset as cs
from coverset.assessment import pixels
from coverset.assessment.pixels import Pixels

NAMES = ["Forest", "Water", "Urban"]
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 5_000_000)}
RNG = np.random.default_rng(0)
TRUTH = (
    gaussian_filter(RNG.normal(size=(3, 150, 170)), (0, 5, 5)) + np.reshape([0.03, 0, -0.05], (3, 1, 1))
).argmax(0)
PROBABILITIES = softmax((1.5 * np.eye(3)[TRUTH] + RNG.normal(size=(150, 170, 3))).reshape(-1, 3)).T.reshape(
    3, 150, 170
)
PROBABILITIES[:, :20, :50] = np.nan
VALID = ~np.isnan(PROBABILITIES[0])


def write(path, values, names=(), **place):
    profile = {
        "count": len(values),
        "height": values.shape[1],
        "width": values.shape[2],
        "dtype": values.dtype,
    }
    with rasterio.open(path, "w", "GTiff", **profile, **(place or UTM)) as raster:
        raster.write(values)
        if names:
            raster.descriptions = names
    return path


def true_names(x, y):
    rows, columns = np.array(rasterio.transform.rowcol(UTM["transform"], x, y), dtype=int)
    return np.array(NAMES, dtype=object)[TRUTH[rows, columns]]


@pytest.fixture
def mapped(cli):
    write("p.tif", PROBABILITIES.astype(np.float32), NAMES)
    rows = np.random.default_rng(1).choice(np.flatnonzero(VALID), 2000, replace=False)
    outputs = cs.Outputs(PROBABILITIES.reshape(3, -1).T[rows], labels=TRUTH.ravel()[rows], classes=NAMES)
    cs.save(cs.calibrate(outputs, max_error=0.1), "a.cal")
    assert "are accepted" in cli("predict", "a.cal", "p.tif", "-o", "map.tif").out


def test_a_map_is_sampled_labelled_and_assessed(cli, mapped):
    cli("sample", "map.tif", "-n", "400", "--stratify", "--seed", "0", "-o", "points.csv")
    sheet = pd.read_csv("points.csv")
    assert not set(NAMES) & set(sheet.astype(str).to_numpy().ravel())
    sheet["label"] = true_names(sheet.x, sheet.y)
    sheet.to_csv("points.csv", index=False)
    found = json.loads(
        cli("assess", "map.tif", "--labels", "points.csv", "--json", "--report", "areas.html").out
    )
    assert found["design"] == "stratified" and not found["doubts"]
    assert sum(area["value"] for area in found["hectares"].values()) == pytest.approx(0.09 * VALID.sum())
    for index, name in enumerate(NAMES):
        area = found["hectares"][name]
        assert area["low"] < 0.09 * np.sum(TRUTH[VALID] == index) < area["high"] < area["low"] + 200
    for columns in (["x", "y"], ["lon", "lat"], ["id"]):
        again = cs.assess("map.tif", sheet[[*columns, "label"]])
        assert again.accuracy.value == pytest.approx(found["accuracy"]["value"])
    assert cs.assess("p.tif", "points.csv").accuracy.value == pytest.approx(
        found["accuracy"]["value"], abs=0.02
    )
    with pytest.warns(cs.CoversetWarning, match="Left out 1 of 400 points that lie off"):
        cs.assess("map.tif", sheet[["x", "y", "label"]].assign(x=[0, *sheet.x[1:]]))
    with pytest.warns(cs.CoversetWarning, match="Left out 1 of 400 points"):
        cs.assess("map.tif", sheet[["lon", "lat", "label"]].assign(lon=[np.nan, *sheet.lon[1:]]))
    assert "hectares" in cli("assess", "map.tif", "--labels", "points.csv").out


def test_a_maps_last_band_marks_what_is_accepted_until_a_shift(cli, mapped):
    with rasterio.open("map.tif") as raster:
        accepted = raster.read(6) == 1
        assert raster.descriptions[-1] == "accepted"
        assert 0.2 < accepted.mean() < 0.9 and 0.05 < np.mean((raster.read(2) != TRUTH)[accepted]) < 0.11
    write("shifted.tif", (0.5 * PROBABILITIES + np.reshape([0.5, 0, 0], (3, 1, 1))).astype(np.float32), NAMES)
    assert "All go for review" in cli("predict", "a.cal", "shifted.tif", "-o", "map.tif").out
    with rasterio.open("map.tif") as raster:
        assert np.array_equal(raster.read(6), np.where(VALID, 0, 255))


def test_the_means_of_the_neighbourhoods_are_exact_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "_BLOCK_VALUES", 1)
    corner = (slice(10, 80), slice(30, 100))
    whole = Pixels(write(tmp_path / "p.tif", PROBABILITIES[:, *corner].astype(np.float32)))
    every = whole.describe(np.flatnonzero(VALID[corner]))
    assert whole.totals.covariates == pytest.approx(every.covariates.mean(axis=0), abs=1e-5)
    assert whole.totals.confidence == pytest.approx(every.confidence.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("crs", "transform", "hectares"),
    [
        ("EPSG:4326", rasterio.Affine(1, 0, -180, 0, -1, 90), 25_503_281_000),  # half of the Earth
        ("EPSG:3857", rasterio.Affine(10, 0, 0, 0, -10, 8_400_188), 324 / 4 * 1.0034),  # at 60 degrees
    ],
)
def test_areas_are_true_where_pixels_differ_in_area(tmp_path, crs, transform, hectares):
    codes = np.where(np.arange(90) < 60, 10, 20).astype(np.uint8)[None, :, None].repeat(360, axis=2)
    whole = Pixels(write(tmp_path / "codes.tif", codes, crs=crs, transform=transform))
    assert whole.totals.hectares == pytest.approx(hectares, rel=1e-3)
    south = 0.498 if crs == "EPSG:4326" else 1 / 3
    assert whole.totals.shares[1] == pytest.approx(south, abs=2e-3)
    drawn = whole.draw(1500, np.random.default_rng(0))
    assert len(set(drawn)) == 1500 and np.mean(drawn >= 60 * 360) == pytest.approx(south, abs=0.04)


def test_a_class_that_is_hardly_predicted_keeps_its_area(tmp_path):
    codes = np.nan_to_num(PROBABILITIES)[:2].argmax(axis=0).astype(np.uint8)
    codes[75, 40:170:20] = 2
    whole = write(tmp_path / "codes.tif", codes[None] + 1)
    held = []
    for seed in range(25):
        rows, columns = np.divmod(np.random.default_rng(seed).choice(TRUTH.size, 300, replace=False), 170)
        ids = [f"{row}_{column}" for row, column in zip(rows, columns, strict=True)]
        found = cs.assess(whole, pd.DataFrame({"id": ids, "label": TRUTH[rows, columns] + 1}))
        assert found.accuracy.value == pytest.approx(np.trace(found.confusion), abs=0.01)
        held.append(found.shares["3"].low <= np.mean(TRUTH == 2) <= found.shares["3"].high)
    assert np.mean(held) > 0.85


def test_labels_that_count_from_1_are_not_matched_by_position(tmp_path):
    whole = write(tmp_path / "p.tif", PROBABILITIES.astype(np.float32))
    rows, columns = (each[::50] for each in np.nonzero(VALID & (TRUTH < 2)))
    ids = [f"{row}_{column}" for row, column in zip(rows, columns, strict=True)]
    labels = pd.DataFrame({"id": ids, "label": TRUTH[rows, columns] + 1})
    with pytest.raises(cs.CoversetError, match="no better than chance"):
        cs.assess(whole, labels)
    assert cs.assess(whole, labels, classes=[1, 2, 3]).accuracy.value > 0.6


def test_points_go_through_a_gis_in_any_crs(cli, mapped):
    cli("sample", "map.tif", "-n", "200", "--seed", "0", "-o", "points.gpkg")
    layout, _, shapes, fields = pyogrio.raw.read("points.gpkg")
    assert list(layout["fields"]) == ["id", "label", "coverset_draw"] and layout["crs"] == UTM["crs"]
    x, y = shapely.get_coordinates(shapely.from_wkb(shapes)).T
    fields[1] = true_names(x, y)
    degrees = shapely.points(np.transpose(rasterio.warp.transform(UTM["crs"], "EPSG:4326", x, y)))

    def saved(name, geometries, crs, count=3):
        kind = geometries[0].geom_type
        pyogrio.raw.write(
            name,
            shapely.to_wkb(geometries),
            fields[:count],
            layout["fields"][:count],
            geometry_type=kind,
            crs=crs,
        )
        return name

    found = cs.assess("map.tif", saved("done.gpkg", shapely.from_wkb(shapes), UTM["crs"]))
    assert found.design == "simple" and found.labels == 200 and found.accuracy.value > 0.7
    for name in ("done.shp", "done.geojson"):
        assert cs.assess("map.tif", saved(name, degrees, "EPSG:4326", 2)).accuracy == found.accuracy
    with pytest.warns(cs.CoversetWarning, match="Each polygon counts once"):
        fields = cs.assess("map.tif", saved("fields.gpkg", shapely.buffer(degrees, 1e-4), "EPSG:4326"))
    assert (fields.design, fields.labels, fields.hectares) == ("polygons", 200, None)
    Path("done.prj").unlink()
    with pytest.raises(cs.CoversetError, match="no coordinate system"):
        cs.assess("map.tif", "done.shp")
