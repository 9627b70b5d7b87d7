import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import softmax, tiles
from shifted import coverage, witnessed, world

import coverset as cs


def test_a_few_labels_make_the_sets_exact_again(cli):
    new = world(3000, 1, 0.45, 0.4)
    np.savez("new.npz", logits=new.logits)
    ranges = json.loads(cli("sample", "new.npz", "-n", "300", "--seed", "0", "-o", "todo.csv", "--json").out)[
        "coverage_ranges"
    ]
    assert "blank" in cli("calibrate", "todo.csv", "-o", "new.cal", status=2).err
    header, *rows = csv.reader(Path("todo.csv").read_text("utf-8-sig").splitlines())
    with Path("todo.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([row[0], new.labels[int(row[0])], *row[2:]] for row in rows)])
    assert "Exact" in cli("calibrate", "todo.csv", "-o", "new.cal").out
    assert (
        ranges["100"][0]
        < ranges["300"][0]
        < coverage(cs.load("new.cal"), world(3000, 2, 0.45, 0.4))
        < ranges["100"][1]
    )
    assert "may hold labels" in cli("sample", "new.npz", "-o", "todo.csv", status=2).err


def fill_in(path, label_of, change=lambda sheet: sheet):
    sheet = pd.read_csv(path, dtype=str)
    change(sheet.assign(label=sheet.iloc[:, 0].map(label_of))).to_csv(path, index=False)


@pytest.fixture
def drifted(cli):
    """An old calibration, and 2,000 saved outputs that have drifted. Returns each id's label."""
    new = witnessed(2000, 1, 0.5)
    cs.save(cs.calibrate(witnessed(600, 0)), "old.cal")
    cs.save(replace(new, labels=None), "new.out")
    cs.save(witnessed(2000, 2, 0.5), "test.out")
    return lambda name: new.labels[int(name)]


def test_one_sheet_serves_calibrate_update_and_assess(cli, drifted):
    cli("predict", "old.cal", "new.out", "--stream", "live.state", "--id-prefix", "mon/", "-o", "mon.csv")
    cli("predict", "old.cal", "new.out", "-o", "sets.csv")
    cli("sample", "new.out", "--seed", "0", "-o", "todo.csv")
    assert list(pd.read_csv("todo.csv")) == ["id", "label", "coverset_draw", "coverset_outputs_1"]
    fill_in("todo.csv", drifted)
    assert "Took 100 new labels" in cli("update", "live.state", "todo.csv", "--id-prefix", "mon/").out
    saved_again = pd.read_csv("sets.csv").rename(columns=str.upper).iloc[:, ::-1]
    saved_again.to_csv("again.csv", sep=";", decimal=",", index=False)
    for predictions in ("new.out", "sets.csv", "again.csv"):
        found = json.loads(cli("assess", predictions, "--labels", "todo.csv", "--json").out)
        assert (
            found["design"] == "simple" and found["accuracy"]["low"] < 0.5 < found["accuracy"]["high"] < 0.72
        )
    assert (
        "Recalibrated on 100 images" in cli("calibrate", "todo.csv", "--from", "old.cal", "-o", "new.cal").out
    )
    figures = json.loads(cli("evaluate", "new.cal", "test.out", "--json").out)
    assert (
        figures["guarantee"]["kind"] == "exact" and figures["coverage"] > 0.85 and figures["mean_size"] < 1.3
    )
    cli("predict", "new.cal", "new.out", "-o", "learnt.csv")
    assert "recalibrated on 100 of these" in cli("assess", "learnt.csv", "--labels", "todo.csv", status=2).err
    assert "Accuracy" in cli("assess", "mon.csv", "--labels", "todo.csv", "--id-prefix", "mon/").out
    cli("sample", "sets.csv", "-o", "of_sets.csv")
    assert "serves assess and update only" in cli("calibrate", "of_sets.csv", "-o", "x.cal", status=2).err
    assert "also an input" in cli("calibrate", "todo.csv", "--from", "old.cal", "-o", "old.cal", status=2).err


def test_a_stratified_sheet_is_calibrated_within_its_strata(cli):
    old = world(600, 0)
    mix = np.array([30, 1, 1, 1, 1, 1, 1, 1]) / 37
    pool = world(6000, 1, 0.8, mix=mix)
    cs.save(cs.calibrate(old), "old.cal")
    cs.save(replace(pool, labels=None), "new.out")
    test = world(4000, 2, 0.8, mix=mix)
    found = []
    for seed in range(8):
        cli("sample", "new.out", "--stratify", "-n", "200", "--seed", seed, "-o", f"{seed}.csv")
        fill_in(f"{seed}.csv", lambda name: pool.labels[int(name)])
        sheet = cs.read_outputs(f"{seed}.csv")
        made = [
            cs.calibrate(sheet, allow_empty=True),
            cs.recalibrate(cs.load("old.cal"), sheet, allow_empty=True),
        ]
        found.append([coverage(each, test) for each in made])
    assert np.mean(found, axis=0) == pytest.approx([0.91, 0.91], abs=0.03)
    assert "each predicted class" in str(made[1].guarantee)
    assert cs.Predictor(made[0]).predict(test).guarantee.kind == "exact"
    assert "Use assess" in cli("evaluate", "old.cal", "0.csv", status=2).err
    assert "simple random" in cli("calibrate", "0.csv", "--max-error", "0.1", "-o", "a.cal", status=2).err


def test_a_sheet_that_lost_rows_loses_its_promise(cli, drifted):
    cli("sample", "new.out", "--seed", "0", "-o", "todo.csv")
    fill_in(
        "todo.csv",
        drifted,
        lambda sheet: sheet.assign(label=sheet.label.astype(str).mask(sheet.index < 7, "")),
    )
    assert "the sets are not exact" in cli("calibrate", "todo.csv", "-o", "a.cal", status=2).err
    assert (
        "7 of the 100 images that were drawn have no label"
        in cli("assess", "new.out", "--labels", "todo.csv").err
    )
    fill_in("todo.csv", drifted, lambda sheet: sheet[7:])
    for old in ([], ["--from", "old.cal"]):
        told = cli("calibrate", "todo.csv", *old, "-o", "a.cal")
        assert "Estimated, not guaranteed" in told.out and "7 of the 100" in told.err
    fill_in(
        "todo.csv",
        drifted,
        lambda sheet: pd.concat([sheet, pd.DataFrame({"id": ["1999"], "label": [drifted(1999)]})]),
    )
    assert "not drawn at random" in cli("assess", "new.out", "--labels", "todo.csv").err


def test_the_loop_on_a_folder(cli, tmp_path):
    from image_files import write_folder

    (tmp_path / "model.py").write_text(
        "import coverset as cs, helpers, small_models\n"
        "def build(): return cs.Model(small_models.nearest_colour(), classes=list(helpers.COLOURS))"
    )
    model = ["--model", "py:model.py:build"]
    cli("calibrate", write_folder(tmp_path / "old", *tiles(150)), *model, "-o", "old.cal")
    images, labels = tiles(300, seed=1)
    write_folder(tmp_path / "dark", images // 2, labels)
    cli("predict", "old.cal", "dark", *model, "--stream", "live.state", "-o", "sets.parquet")
    cli("sample", "dark", "--seed", "0", "-o", "todo.csv")
    fill_in("todo.csv", lambda path: Path(path).parent.name)
    assert "Took 100 new labels" in cli("update", "live.state", "todo.csv").out
    assert (
        0.3
        < json.loads(cli("assess", "sets.parquet", "--labels", "todo.csv", "--json").out)["accuracy"]["value"]
        < 0.6
    )
    cli("calibrate", "todo.csv", "--from", "old.cal", *model, "-o", "new.cal")
    figures = json.loads(cli("evaluate", "new.cal", "dark", *model, "--json").out)
    assert figures["images"] == 200 and figures["accuracy"] > 0.8 and figures["guarantee"]["kind"] == "exact"


def test_rows_gates_and_the_report(cli):
    cs.save(cs.calibrate(world(3000, 0), max_error=0.03), "a.cal")
    new = world(1000, 1)
    cs.save(new, "new.out")
    cli("predict", "a.cal", "new.out", "-o", "sets.csv")
    rows = pd.read_csv("sets.csv")
    assert list(rows)[5:] == ["shift", "top", "probability", "unusual", "decision"]
    assert np.array_equal(rows.top, new.logits.argmax(axis=1))
    assert rows.probability.to_numpy() == pytest.approx(softmax(new.logits).max(axis=1), abs=1e-5)
    assert (
        rows.probability[rows.decision == "accept"].min() >= rows.probability[rows.decision == "review"].max()
    )
    told = cli(
        "evaluate", "a.cal", "new.out", "--fail-under", "0.85", "--max-size", "2", "--report", "a.html"
    ).out
    assert f"Measured accuracy {np.mean(rows.top == new.labels):.3f}" in told
    page = Path("a.html").read_text()
    assert all(
        text in page
        for text in ("Confusion matrix", "What needs a person", "coverset evaluate a.cal new.out")
    )
    assert "is under 0.99" in cli("evaluate", "a.cal", "new.out", "--fail-under", "0.99", status=5).err
    assert "is over 1" in cli("evaluate", "a.cal", "new.out", "--max-size", "1", "--json", status=5).err


def test_a_multilabel_calibration_takes_one_label_an_image():
    outputs = world(300, 0)
    fitted = cs.workflows.calibrate(outputs, multilabel=True)
    assert fitted.accuracy == np.mean(outputs.logits.argmax(axis=1) == outputs.labels)
