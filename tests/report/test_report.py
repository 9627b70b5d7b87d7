import os
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from helpers import COLOURS, classified, tiles
from image_files import write_folder, write_raster
from matplotlib.figure import Figure
from PIL import Image
from small_models import tile_model

import coverset as cs
from coverset.core.bands import PRESETS
from coverset.data.sources import open_source
from coverset.report.thumbnails import thumbnail

ODD_NAMES = ["<b>bold</b>", '"><img src=x onerror=alert(1)>', r"$\frac$ & _co", "森林\x01", "n" * 300]
MODEL = "py:small_models:tile_model"


def answer(path):
    return unescape(Path(path).read_text().split("<strong>")[1].split("</strong>")[0])


def titles(path):
    return [part.split("</h2>")[0] for part in Path(path).read_text().split("<h2>")[1:]]


def new_axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def calibration():
    return cs.calibrate(*classified(2000))


def test_without_labels_the_answer_follows_the_test_for_a_shift(tmp_path, calibration):
    same, path = classified(500, seed=1)[0], tmp_path / "report.html"
    for sets, expected in (
        (calibration.predict(same), "Yes, if these images are drawn"),
        (cs.calibrate(*classified(10)).predict(same[:1]), "Only if these images are drawn"),
        (calibration.predict(same / 2), "No: these images differ"),
        (calibration.adapt(same).predict(same / 2), "No: these images differ"),
        (calibration.adapt(same / 2).predict(same / 2), "Only as an estimate"),
        (cs.Stream(calibration).predict(same), "Over the whole stream"),
        (calibration.predict(same[:0]), "There are no sets"),
    ):
        cs.write_report(sets, path)
        assert answer(path).startswith(expected)


def test_with_labels_the_answer_follows_what_was_measured(tmp_path, calibration):
    (logits, labels), path = classified(3000, seed=1), tmp_path / "report.html"
    rare_and_missed = (labels != 0) | (~calibration.predict(logits).mask[:, 0] & (np.arange(3000) < 800))
    for rows, truth, expected in (
        (slice(None), labels, "Yes, on images like these"),
        (slice(None), np.roll(labels, 1), "No: they miss too often"),
        (slice(12), labels, "There are too few"),
        (rare_and_missed, labels, "On average yes, but not for every class"),
    ):
        cs.write_report(calibration.predict(logits[rows]), path, labels=truth[rows])
        assert answer(path).startswith(expected)


def test_chance_alone_rarely_makes_a_class_fall_short():
    rng, classes = np.random.default_rng(0), cs.Outputs(np.empty((0, 40))).classes
    labels, promise = np.arange(2000) % 40, cs.Guarantee("exact", 0.9, "images", "")

    def short(rates):
        mask = rng.random((2000, 40)) < rates
        return cs.evaluate(cs.PredictionSets(mask, classes, promise, labels), labels).short()

    assert np.mean([bool(short(0.9)) for _ in range(100)]) <= 0.08
    assert short(np.where(np.arange(40) == 7, 0.5, 0.95)) == ["7"]


def test_figures_show_the_numbers_of_the_evaluation(calibration):
    logits, labels = classified(500, seed=1)
    sets = calibration.predict(logits)
    found, axes = cs.evaluate(sets, labels), new_axes()
    assert cs.plot.coverage(found, ax=axes) is axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    shown = {names[int(row)]: x for bars in axes.containers for x, row in bars[0].get_xydata()}
    assert shown == {name: summary.coverage for name, summary in found.per_class.items()}
    heights = [bar.get_height() for bar in cs.plot.sizes(sets, ax=new_axes()).patches]
    np.testing.assert_allclose(heights, np.bincount(sets.sizes)[1:] / 5)
    for steps in cs.plot.shift(sets, ax=new_axes()).patches:
        assert steps.get_data().values.sum() == pytest.approx(100)
    with pytest.raises(cs.CoversetError, match="Choose from: confidence"):
        cs.plot.shift(sets, signal="loss")


@pytest.mark.parametrize("largest", [0, 1, 12, 13, 1000])
def test_every_set_is_in_one_bar(largest):
    bars = cs.plot.sizes(np.arange(largest + 1), ax=new_axes()).patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(100)
    assert len(bars) <= 13


def test_multilabel_and_grouped_sets_have_reports(tmp_path):
    logits, labels = classified(600)
    several = logits + np.random.default_rng(1).logistic(size=logits.shape) > 1
    cs.write_report(
        cs.calibrate_multilabel(1.01 * logits, several).predict(logits), tmp_path / "a.html", labels=several
    )
    assert "The misses" in titles(tmp_path / "a.html")
    groups = np.resize(["north", "south"], 600)
    sets = cs.calibrate(*classified(600, seed=1), by=groups).predict(logits, groups=groups)
    cs.write_report(sets, tmp_path / "b.html", labels=labels)
    assert "Coverage by group" in titles(tmp_path / "b.html")


def test_a_thumbnail_of_many_bands_is_in_true_colour(tmp_path):
    values = np.full((13, 32, 32), 500, dtype=np.uint16)
    values[3] = 3000  # B04 is red
    source = open_source(write_raster(tmp_path / "tile.tif", values))
    (tmp_path / "small.jpg").write_bytes(thumbnail(source, 0, 13, PRESETS["eurosat"]))
    np.testing.assert_allclose(Image.open(tmp_path / "small.jpg").getpixel((9, 9)), (255, 0, 0), atol=5)
    (tmp_path / "tile.tif").unlink()
    assert thumbnail(source, 0, 13, PRESETS["eurosat"]) is None


def test_size_grows_with_the_radius():
    model, (images, labels) = tile_model(), tiles(300)
    cert = cs.certify(model, images, cs.Threat(kind="offset", radius=0.08), labels=labels, sigma=0.16, seed=0)
    new = tiles(60, seed=1)[0]
    sets = cert.predict(model, new, seed=0)
    points = cs.size_by_radius(sets, model, new)
    assert [point.radius for point in points] == pytest.approx([0, 0.04, 0.08, 0.12, 0.16])
    assert points[0].mean_size < points[2].mean_size < points[4].mean_size
    assert points[2].mean_size == pytest.approx(sets.sizes.mean(), abs=0.25)


def test_each_command_writes_its_report(cli):
    write_folder(Path("old"), *tiles(150))
    write_folder(Path("new"), *tiles(45, seed=1))
    write_raster(Path("scene.tif"), np.block([[*tiles(6, seed=row)[0]] for row in range(4)]))
    cli("infer", "old", "--model", MODEL, "-o", "old.out")
    cli("infer", "new", "--model", MODEL, "-o", "new.out")
    cli("calibrate", "old.out", "-o", "plain.cal")
    cli("certify", "old", "--model", MODEL, "--radius", 0.2, "--sigma", 0.5, "-o", "cert.cal")
    model, stream = ("--model", MODEL), ("--stream", "a.state", "--id-prefix", "may-")
    for command, expected in (
        (("predict", "plain.cal", "new", *model, *stream), "The least certain images"),
        (("predict", "cert.cal", "scene.tif", "-o", "map.tif", *model), "The map"),
        (("evaluate", "cert.cal", "new", *model), "Size against radius"),
        (("evaluate", "plain.cal", "new.out"), "The misses"),
        (("compare", "old.out", "--splits", 2), "The methods"),
        (("stress", "cert.cal", "new", "--steps", 1, *model), "Plain and certified sets"),
    ):
        cli(*command, "--report", "report.html")
        assert expected in titles("report.html")
        assert ("image/jpeg" in Path("report.html").read_text()) == (MODEL in command)
    cli("predict", "plain.cal", "old.out", "--alpha", "0.05,0.2", "-o", "sets.csv", "--report", "at.html")
    assert "95%" in Path("at-0.05.html").read_text() and "80%" in Path("at-0.2.html").read_text()


def test_a_map_of_pixels_has_a_report(cli):
    logits, labels = classified(900, classes=3)
    write_raster(Path("logits.tif"), logits.T.reshape(3, 30, 30))
    cs.save(cs.calibrate(logits, labels, classes=list(COLOURS)), "pixels.cal")
    cli("predict", "pixels.cal", "logits.tif", "--kind", "logits", "-o", "map.tif", "--report", "map.html")
    assert "The map" in titles("map.html")
    with pytest.raises(cs.CoversetError, match="no map that coverset wrote"):
        cs.write_report("logits.tif", "other.html")


@pytest.mark.parametrize("command", ["predict", "evaluate", "stress"])
def test_a_bad_place_for_a_report_is_refused_before_the_work(cli, command):
    images, labels = tiles(45, side=4)
    threat = cs.Threat(radius=0.02)
    cs.save(cs.certify(tile_model(), images, threat, labels=labels, sigma=0.1, seed=0), "a.cal")
    write_folder(Path("new"), images[:3], labels[:3])
    job = [command, "a.cal", "new", "--model", "py:missing.py:model"]
    assert "end in .html" in cli(*job, "--report", "sets.csv", status=2).err
    assert "Create it" in cli(*job, "--report", "no/a.html", status=2).err


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := os.environ.get("COVERSET_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    quiet = [
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=quiet)


@pytest.mark.parametrize("classes", [5, 1000])
def test_a_browser_shows_the_page_offline_with_names_as_text(tmp_path, browser, classes):
    names = [*ODD_NAMES, *map(str, range(5, classes))]
    path = tmp_path / "report.html"
    logits, labels = classified(800, classes, spread=5)
    calibration = cs.calibrate(logits[400:], labels[400:], classes=names)
    skipped = {"<i>lost\udcff.png": "it is damaged"}
    outputs = cs.Outputs(logits[:400], labels=labels[:400], classes=names, skipped=skipped)
    cs.write_report(calibration.predict(outputs), path, images=tiles(400)[0])
    for width in (1200, 360):
        page, requests = browser.new_page(viewport={"width": width, "height": 700}, offline=True), []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.locator(".answer strong").bounding_box()["y"] < 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(drawn) > 20 and all(drawn)
        assert page.locator("script, i, [onerror], td b").count() == 0
        assert all(name in page.inner_text("main") for name in ["<i>lost", *ODD_NAMES[: 3 * (classes == 5)]])
