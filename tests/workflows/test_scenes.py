"""From a scene and field labels to a map."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
import rasterio
import rioxarray
import shapely
import torch
from landscapes import (
    BANDS,
    CODES,
    NAMES,
    TRANSFORM,
    covered,
    landscape,
    nearest_spectrum,
    read_map,
    write_features,
    write_fields,
    write_points,
    write_scene,
)
from products import write_safe
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import coverset as cs
from coverset.core.classes import Classes
from coverset.execution.pixelwise import PixelPass

pytestmark = pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
COUNTS, TRUTH = landscape()
RED = cs.Threat(kind="offset", bands=["red"], radius=300)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scene("scene.tif", COUNTS)
    write_points("points.gpkg", TRUTH, 1000)


def discriminant():
    counts, truth = landscape(seed=1)
    return LinearDiscriminantAnalysis().fit(counts.reshape(3, -1).T, NAMES[truth.ravel()])


def pixel_model():
    return cs.PixelClassifier(discriminant(), bands=BANDS)


def segmenter(side=3):
    return cs.Model(nearest_spectrum(side), classes=NAMES, bands=BANDS, precision="float32")


def calibrated(model, **options):
    return cs.workflows.calibrate("scene.tif", model=model, **{"labels": "points.gpkg"} | options).calibration


def test_a_pixel_classifier_maps_each_pixel_as_it_would_predict_it():
    model = pixel_model()
    calibration = calibrated(model, allow_empty=True)
    (result,) = cs.workflows.predict(calibration, "scene.tif", model=model, output="map.tif")
    expected = calibration.predict(discriminant().predict_proba(COUNTS.reshape(3, -1).T.astype(np.float32)))
    bands = read_map("map.tif")
    assert np.mean([bands[name].ravel() for name in NAMES] != expected.mask.T) < 1e-4
    assert (result.guarantee.kind, result.count, result.shift.found) == ("exact", TRUTH.size, False)
    assert 0.875 < covered(bands, TRUTH).mean() < 0.93


def test_a_map_is_a_cog_with_the_users_codes_and_a_style():
    model = pixel_model()
    cs.workflows.predict(calibrated(model), "scene.tif", model=model, output="map.tif")
    with rasterio.open("map.tif") as raster:
        assert raster.descriptions == ("set size", "top class", *NAMES, "class code", "valid share")
        assert (raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], raster.overviews(1)) == ("COG", [2])
        assert raster.transform == TRANSFORM
        np.testing.assert_array_equal(raster.read(6), np.array(list(CODES.values()))[raster.read(2)])
    renderer = ElementTree.parse("map.qml").find("pipe/rasterrenderer")
    assert renderer.get("band") == "6"
    assert {entry.get("label"): int(entry.get("value")) for entry in renderer.iter("paletteEntry")} == CODES
    Path("map.qml").write_text("<qgis>the user's own</qgis>")
    cs.workflows.predict(calibrated(model), "scene.tif", model=model, output="map.tif")
    assert "own" in Path("map.qml").read_text()
    assert {file.name for file in Path().glob("*map*")} == {"map.tif", "map.qml", "map.preview.png"}


@pytest.mark.parametrize("as_onnx", [False, True])
def test_a_segmentation_networks_windows_leave_no_seams(as_onnx):
    model = segmenter(9)
    if as_onnx:
        torch.onnx.export(model.module, (torch.zeros(1, 3, 64, 64),), "net.onnx", dynamo=False)
        model = cs.load_model("net.onnx", classes=list(NAMES), bands=BANDS)
    calibration = calibrated(model, window=None if as_onnx else 64)
    cs.workflows.predict(calibration, "scene.tif", model=model, output="map.tif", adapt="none")
    with torch.no_grad():
        whole = nearest_spectrum(9)(torch.tensor(COUNTS[None].astype(np.float32)))[0].numpy()
    expected = calibration.predict(whole.reshape(3, -1).T)
    bands = read_map("map.tif")
    assert np.mean([bands[name].ravel() for name in NAMES] != expected.mask.T) < 1e-4


def test_a_shifted_scene_is_found_and_its_sets_are_widened():
    model = pixel_model()
    calibration = calibrated(model)
    write_scene("hazy.tif", (0.6 * COUNTS + 600).astype(np.uint16))
    (plain,) = cs.workflows.predict(calibration, "hazy.tif", model=model, output="plain.tif", adapt="none")
    (adapted,) = cs.workflows.predict(calibration, "hazy.tif", model=model, output="adapted.tif")
    assert plain.shift.found and plain.guarantee.kind == adapted.guarantee.kind == "estimated"
    assert (
        covered(read_map("adapted.tif"), TRUTH).mean() > covered(read_map("plain.tif"), TRUTH).mean() + 0.02
    )
    assert adapted.mean_size == pytest.approx(read_map("adapted.tif")["set size"].mean())


@pytest.mark.parametrize(
    ("threat", "fault"),
    [
        (RED, lambda red: red + 300),
        (cs.Threat(kind="gain", bands=["red"], radius=0.3), lambda red: red * 1.349),
    ],
    ids=["offset", "gain"],
)
def test_a_certified_map_covers_each_class_under_the_fault(threat, fault):
    model = pixel_model()
    faulty = COUNTS.astype(np.float32)
    faulty[1] = fault(faulty[1])
    write_scene("faulty.tif", faulty)
    write_scene("scene.tif", COUNTS.astype(np.float32))
    certificate = cs.workflows.certify(
        "scene.tif", labels="points.gpkg", model=model, threat=threat, sigma=threat.radius, seed=0
    ).calibration
    (result,) = cs.workflows.predict(certificate, "faulty.tif", model=model, output="map.tif", seed=1)
    cs.workflows.predict(certificate.plain, "faulty.tif", model=model, output="plain.tif", adapt="none")
    by_class = {
        name: [covered(read_map(name), TRUTH)[TRUTH.ravel() == each].mean() for each in range(3)]
        for name in ("map.tif", "plain.tif")
    }
    assert result.guarantee.kind == "certified" and result.mean_size < 2.3
    assert min(by_class["map.tif"]) > 0.87 > 0.83 > min(by_class["plain.tif"])
    faulty[1] *= 4
    write_scene("far.tif", faulty)
    (beyond,) = cs.workflows.predict(certificate, "far.tif", model=model, output="far_map.tif")
    assert beyond.guarantee.kind == "estimated" and not read_map("far_map.tif")["certified"].any()


def test_a_segmentation_network_is_certified_except_where_it_sees_saturation():
    model = segmenter()
    write_points("few.gpkg", TRUTH, 90)
    certificate = cs.workflows.certify(
        "scene.tif",
        labels="few.gpkg",
        model=model,
        window=40,
        threat=RED,
        sigma=300,
        draws=16,
        by=None,
        seed=0,
    ).calibration
    faulty = COUNTS + np.array([0, 300, 0], np.uint16)[:, None, None]
    faulty[1, 15, 15] = 16_383
    write_scene("faulty.tif", faulty)
    cs.workflows.predict(certificate, "faulty.tif", model=model, output="map.tif", seed=0)
    bands = read_map("map.tif")
    assert covered(bands, TRUTH).mean() > 0.85
    assert not bands["certified"][:30, :30].any() and bands["certified"][60:].all()


def test_a_stopped_map_resumes(monkeypatch):
    model = pixel_model()
    calibration = calibrated(model)
    outputs = PixelPass.outputs
    done = []

    def stopping(self, block, places):
        if block.image.index == 3 and not Path("resumed").exists():
            raise KeyboardInterrupt
        done.append(block.image.index)
        return outputs(self, block, places)

    cs.workflows.predict(calibration, "scene.tif", model=model, output="whole.tif")
    monkeypatch.setattr(PixelPass, "outputs", stopping)
    with pytest.raises(KeyboardInterrupt):
        cs.workflows.predict(calibration, "scene.tif", model=model, output="map.tif")
    assert not Path("map.tif").exists()
    Path("resumed").touch()
    done.clear()
    cs.workflows.predict(calibration, "scene.tif", model=model, output="map.tif")
    assert done == [3] and not list(Path().glob("*.progress"))
    np.testing.assert_equal(read_map("map.tif"), read_map("whole.tif"))


def test_xarray_in_gives_xarray_out():
    model = pixel_model()
    calibration = calibrated(model)
    cs.workflows.predict(calibration, "scene.tif", model=model, output="map.tif")
    with rioxarray.open_rasterio("scene.tif") as opened:
        array = opened.load().assign_coords(band=list(BANDS))
    for scene in (array.isel(band=[2, 0, 1]).transpose("y", "x", "band"), array.to_dataset("band")):
        result = cs.Predictor(calibration, model=model).predict(scene)
        np.testing.assert_array_equal(result.sel(band="forest"), read_map("map.tif")["forest"])
        np.testing.assert_allclose(result.x, array.x)
        assert result.rio.crs == array.rio.crs and result.attrs["guarantee"] == "exact"


@pytest.mark.parametrize("write", [write_points, write_fields])
def test_one_labelled_set_trains_and_calibrates(cli, write):
    write("labels.shp", TRUTH, 200)
    scene = ("scene.tif", "--labels", "labels.shp")
    trained = json.loads(
        cli("train", *scene, "--holdout", 0.4, "--epochs", 12, "-o", "m.safetensors", "--json").out
    )
    held_out = trained["held_out"]
    assert held_out["by"] == ("block" if write is write_points else "polygon") and held_out["accuracy"] > 0.7
    printed = cli("calibrate", *scene, "--model", "m.safetensors", "-o", "a.cal")
    assert cs.load("a.cal").image_count == held_out["count"] and 50 < held_out["count"] < 110
    assert f"Left out {200 - held_out['count']} of the 200 labels" in printed.err
    assert "it was calibrated on" in cli("evaluate", "a.cal", *scene, status=2).err
    assert (
        json.loads(cli("evaluate", "a.cal", "scene.tif", "--labels", "points.gpkg", "--json").out)["coverage"]
        > 0.8
    )
    cli("predict", "a.cal", "scene.tif", "-o", "map.tif", "--report", "map.html")
    assessed = json.loads(cli("assess", "map.tif", "--labels", "labels.shp", "--json").out)
    assert held_out["count"] <= assessed["labels"] < 110
    assert (assessed["hectares"] is None) == (write is write_fields)
    assert "are a map" in cli("predict", "a.cal", "scene.tif", "-o", "sets.csv", status=2).err
    cli("train", *scene, "--epochs", 1, "-o", "m.safetensors")
    assert "--holdout" in cli("calibrate", *scene, "--model", "m.safetensors", "-o", "a.cal", status=2).err


def test_a_tile_classifier_takes_windows_around_the_labels_and_masked_cells_get_no_set(cli):
    scene = ("scene.tif", "--labels", "points.gpkg")
    cli(
        "train",
        *scene,
        "--model",
        "small",
        "--window",
        4,
        "--holdout",
        0.5,
        "--epochs",
        4,
        "-o",
        "m.safetensors",
    )
    cli("calibrate", *scene, "--model", "m.safetensors", "--witness", "none", "-o", "a.cal")
    write_features("clouds.geojson", [shapely.box(0, 0, 10, 8)], [0])
    cli("predict", "a.cal", "scene.tif", "--mask", "clouds.geojson", "-o", "map.tif")
    bands = read_map("map.tif")
    assert bands["valid share"][0, :4].tolist() == [0, 0, 50, 100]
    assert (bands["set size"][0, :4] == 255).tolist() == [True, True, True, False]
    cli("predict", "a.cal", "scene.tif", "--mask", "clouds.geojson", "--min-valid", 0.5, "-o", "map.tif")
    assert read_map("map.tif")["set size"][0, 2] != 255


def test_labels_in_any_form_give_the_same_calibration():
    model = pixel_model()
    expected = calibrated(model).thresholds
    write_points("points.geojson", TRUTH, 1000)
    write_points("mercator.shp", TRUTH, 1000, crs="EPSG:3857")
    rows, columns = np.divmod(np.random.default_rng(0).choice(TRUTH.size, 1000, replace=False), len(TRUTH))
    places = zip(*(TRANSFORM @ (columns + 0.5, rows + 0.5)), NAMES[TRUTH[rows, columns]], strict=True)
    Path("table.csv").write_text(
        "X;Y;Class\n" + "".join(f"{x};{y};{name.upper()}\n" for x, y, name in places)
    )
    for labels in ("points.geojson", "mercator.shp", "table.csv"):
        np.testing.assert_array_equal(calibrated(model, labels=labels).thresholds, expected)
    np.testing.assert_array_equal(calibrated(model, label_column="code").thresholds, expected)
    Path("mercator.prj").unlink()
    with pytest.raises(cs.CoversetError, match="no coordinate system"):
        calibrated(model, labels="mercator.shp")
    np.testing.assert_array_equal(
        calibrated(model, labels="mercator.shp", labels_crs="EPSG:3857").thresholds, expected
    )


def test_labels_off_the_data_are_counted_and_named():
    holed = COUNTS.copy()
    holed[1, :20, :20] = 0
    write_scene("scene.tif", holed, nodata=0)
    points = shapely.points([(50.5, 50.5), (-5, 5), (5, 5), *((x + 0.5, 90.5) for x in range(0, 200, 10))])
    write_features("some.gpkg", points, [TRUTH[50, 50], 0, 0, *TRUTH[90, :200:10]])
    with pytest.warns(cs.CoversetWarning) as caught:
        assert calibrated(pixel_model(), labels="some.gpkg").image_count == 21
    assert [str(each.message).partition(" that ")[2] for each in caught] == [
        "lie outside the scene: number 2.",
        "lie on no data or under the mask: number 3.",
    ]


@pytest.mark.parametrize(
    ("shapes", "fault"),
    [
        ([shapely.Point(-900, 5), shapely.Point(5, 900)], "No label of bad.gpkg lies in scene.tif"),
        ([shapely.Point(5, 5), shapely.LineString([(1, 1), (9, 9)])], "Feature 2 is a line"),
        ([shapely.Point(5, 5)] * 2, "the same place, labelled crop and forest"),
    ],
)
def test_bad_labels_are_refused(shapes, fault):
    with pytest.raises(cs.CoversetError, match=fault):
        calibrated(pixel_model(), labels=write_features("bad.gpkg", shapes, [0, 1]))


def test_a_code_is_never_taken_for_a_position():
    x, y = TRANSFORM @ (5, 5)
    Path("codes.csv").write_text(f"x,y,label\n{x},{y},1\n{x + 50},{y},2\n")
    with pytest.raises(cs.CoversetError, match="match no class"):
        calibrated(pixel_model(), labels="codes.csv")


def test_polygons_count_once_as_vectors_and_as_a_raster_of_labels():
    chances = discriminant().predict_proba(COUNTS.reshape(3, -1).T).T.reshape(3, *TRUTH.shape)
    write_scene("chances.tif", chances.astype(np.float32), tuple(NAMES))
    drawn = np.full(TRUTH.shape, 255, np.uint8)
    for start in range(0, 200, 20):
        drawn[start : start + 9, 30:39] = TRUTH[start, 30]
    write_scene("drawn.tif", drawn[None], None, nodata=255)
    for labels in (write_fields("fields.gpkg", TRUTH, 10), "drawn.tif"):
        calibration = cs.calibrate(cs.read_pixels("chances.tif", labels))
        assert calibration.image_count == 10 and "polygon" in str(calibration.guarantee)
    scattered = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.5, TRUTH, 255).astype(np.uint8)
    write_scene("drawn.tif", scattered[None], None, nodata=255)
    assert cs.read_pixels("chances.tif", "drawn.tif").signals.polygon is None


@pytest.mark.real_data
def test_two_products_of_one_scene_give_the_same_sets_and_another_level_is_refused(cli, data):
    def counts(band):
        return COUNTS[{"B02": 0, "B04": 1}.get(band, 2)]

    top, after, before = (
        write_safe(each, ".", counts) for each in sorted((data / "sentinel2_metadata").iterdir())
    )
    labels = ("--labels", "points.gpkg")
    cli("train", before, *labels, "--holdout", 0.5, "--epochs", 10, "-o", "m.safetensors")
    cli("calibrate", before, *labels, "--model", "m.safetensors", "-o", "a.cal")
    cli("predict", "a.cal", before, "-o", "before.tif")
    cli("predict", "a.cal", after, "-o", "after.tif")
    np.testing.assert_equal(read_map("before.tif"), read_map("after.tif"))
    assert 0.85 < covered(read_map("after.tif"), TRUTH).mean() < 0.96
    assert "is a Sentinel-2 L1C product" in cli("predict", "a.cal", top, "-o", "top.tif", status=2).err
    with pytest.raises(cs.CoversetError, match="the model takes"):
        in_counts = cs.Model(nearest_spectrum(), classes=NAMES, bands="B02,B04,B08", value_range=(0, 4000))
        cs.workflows.calibrate(after, labels="points.gpkg", model=in_counts)


@pytest.mark.real_data
def test_the_landsat_products_clouds_get_no_set(cli, data):
    (folder,) = (data / "landsat8").iterdir()
    with (
        rasterio.open(next(folder.glob("*QA_PIXEL*"))) as quality,
        rasterio.open(next(folder.glob("*_B5.TIF"))) as nir,
    ):
        hidden = quality.read(1) & 31 > 0
        truth = (nir.read(1) > np.median(nir.read(1)[~hidden])).astype(int)
        write_points("landsat.gpkg", truth, 3000, transform=nir.transform, source=nir.crs)
    scene = (folder, "--labels", "landsat.gpkg")
    cli("train", *scene, "--window", 1, "--holdout", 0.5, "--epochs", 30, "-o", "m.safetensors")
    cli("calibrate", *scene, "--model", "m.safetensors", "-o", "a.cal")
    cli("predict", "a.cal", folder, "-o", "map.tif")
    bands = read_map("map.tif")
    assert (bands["set size"][hidden] == 255).all() and not bands["valid share"][hidden].any()
    assert (bands["set size"][~hidden] != 255).mean() > 0.999


def test_a_name_goes_before_its_code_and_a_blank_place_is_left_out():
    model = pixel_model()
    model.classes = Classes(NAMES, [["1"], ["2"], ["3"]])
    rows = [(*TRANSFORM @ (10 * place + 5, 5), NAMES[TRUTH[5, 10 * place]]) for place in range(20)]
    codes = {"crop": 3, "forest": 1, "water": 2}
    lines = [f"{x},{y},{name.upper() if x % 20 > 9 else name},{codes[name]}\n" for x, y, name in rows]
    Path("table.csv").write_text("x,y,label,code\n" + "".join(lines) + ",,water,2\n")
    for column in ("label", "code"):
        assert (
            calibrated(model, labels="table.csv", label_column=column).labels.tolist()
            == TRUTH[5, :200:10].tolist()
        )


def test_assess_takes_no_code_for_a_position_and_no_points_from_the_training_fields():
    write_features(
        "fields.gpkg", [shapely.box(x, 0, x + 10, 10) for x in range(0, 200, 10)], TRUTH[0, :200:10]
    )
    model = cs.train("scene.tif", labels="fields.gpkg", epochs=1)
    cs.workflows.predict(calibrated(model), "scene.tif", model=model, output="map.tif")
    assert cs.assess("map.tif", "points.gpkg").labels == 1000
    write_points("within.gpkg", TRUTH[:9, :200], 100)
    with pytest.raises(cs.CoversetError, match="trained on all these labels"):
        cs.assess("map.tif", "within.gpkg")
    x, y = TRANSFORM @ (150, 150)
    Path("codes.csv").write_text(f"x,y,label\n{x},{y},1\n{x + 50},{y},2\n")
    with pytest.raises(cs.CoversetError, match="match no class"):
        cs.assess("map.tif", "codes.csv")


def test_a_sample_whose_hard_points_were_skipped_promises_nothing():
    model = pixel_model()
    cs.workflows.predict(calibrated(model), "scene.tif", model=model, output="map.tif")
    cs.workflows.sample("map.tif", output="sheet.csv", count=120, seed=0)
    sheet = pandas.read_csv("sheet.csv")
    sheet["label"] = [NAMES[TRUTH[tuple(map(int, name.split("_")))]] for name in sheet["id"]]
    sheet.to_csv("whole.csv", index=False)
    sheet[sheet.label != "crop"].to_csv("deleted.csv", index=False)
    sheet.replace("crop", "").to_csv("blank.csv", index=False)
    kinds = [calibrated(model, labels=f"{name}.csv").guarantee.kind for name in ("whole", "deleted", "blank")]
    assert kinds == ["exact", "estimated", "estimated"]
    certified = cs.workflows.certify("scene.tif", labels="deleted.csv", model=model, threat=RED, sigma=300)
    assert certified.calibration.guarantee.kind == "estimated"


def test_copies_of_a_polygon_count_once():
    boxes = [shapely.box(x + 1 + shift, 1, x + 9, 9) for x in range(0, 120, 10) for shift in (0, 0.01, 0.02)]
    write_features("copies.gpkg", boxes, TRUTH[0, :120:10].repeat(3))
    assert calibrated(pixel_model(), labels="copies.gpkg").image_count == 12


def test_training_ground_is_known_without_a_coordinate_system():
    write_scene("unplaced.tif", COUNTS, crs=None)
    places = [(*TRANSFORM @ (x + 0.5, 5.5), NAMES[TRUTH[5, x]]) for x in range(0, 300, 10)]
    Path("table.csv").write_text("x,y,label\n" + "".join("{},{},{}\n".format(*each) for each in places))
    with pytest.raises(cs.CoversetError, match="trained on the ground of all"):
        calibrated(cs.train("unplaced.tif", labels="table.csv", epochs=1), labels="table.csv")


@pytest.mark.parametrize("name", ["mistyped", "mistyped.tif", "mistyped.SAFE"])
def test_a_scene_that_is_not_there_is_called_so(name):
    model = pixel_model()
    with pytest.raises(cs.CoversetError, match=f"{name} does not exist"):
        cs.workflows.predict(calibrated(model), name, model=model, output="map.tif")
