import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import classified, tiles
from image_files import write_folder
from PIL import Image

import coverset as cs
from coverset.cli import main
from coverset.cli.parsing import amount


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Folders of tiles, and a model and a VAE trained through the command line."""
    root = tmp_path_factory.mktemp("work")
    for seed, name in enumerate(("train", "calibration", "test")):
        write_folder(root / name, *tiles(150, seed))
    images, labels = tiles(150, 2)
    noisy = images + np.random.default_rng(0).normal(0, 40, images.shape)
    write_folder(root / "noisy", noisy.clip(0, 255).astype(np.uint8), labels)
    noise = [
        "--threat",
        "offset",
        "--bands",
        "red",
        "--sigma",
        "0.1",
        "--model",
        "small",
        "--batch-size",
        "16",
    ]
    assert main(["train", f"{root}/train", "-o", f"{root}/model.safetensors", *noise]) == 0
    assert main(["train-vae", f"{root}/train", "-o", f"{root}/vae.safetensors", "--epochs", "10"]) == 0
    return root


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_plain_and_adapted_sets(cli, work):
    networks = ["--model", work / "model.safetensors", "--vae", work / "vae.safetensors"]
    cli("calibrate", work / "calibration", *networks, "--rehearse", "800", "--allow-empty", "-o", "a.cal")
    figures = json.loads(cli("evaluate", "a.cal", work / "test", "--json").out)
    assert 0.8 < figures["coverage"] < 0.98 and figures["guarantee"]["kind"] == "exact"
    cli("predict", "a.cal", work / "test", "-o", "sets.csv")
    rows = rows_of("sets.csv")
    assert (
        np.mean([row["id"].split("/")[0] in row["classes"].split("|") for row in rows]) == figures["coverage"]
    )

    cli("infer", work / "noisy", *networks, "-o", "noisy.out")
    direct, saved = (
        json.loads(cli("evaluate", "a.cal", data, "--adapt", "wqlcp", "--json").out)
        for data in (work / "noisy", "noisy.out")
    )
    assert direct == saved and direct["adaptation"]["severity"] > 1.5
    assert direct["guarantee"]["kind"] == "estimated" and direct["mean_size"] > figures["mean_size"]
    told = cli("predict", "a.cal", work / "noisy", "-o", "sets.jsonl").out
    assert "A shift was found" in told and "The images are higher in contrast" in told
    assert "No shift was found" in cli("predict", "a.cal", work / "test" / "Sand" / "2.png").err
    assert len(cs.load("a.cal").witness) == len(cs.load("a.cal").sample)
    assert "Exact" in cli("inspect", "a.cal").out


def test_what_was_understood_is_printed(cli, work):
    model = work / "model.safetensors"
    for command in (
        ["calibrate", work / "calibration", "--model", model, "--rehearse", "0"],
        ["certify", work / "calibration", "--model", model, "--radius", "0.1", "--sigma", "0.1"],
        ["train", work / "train", "--model", "small", "--epochs", "1"],
    ):
        printed = cli(*command, "-o", command[0]).out
        assert all(words in printed for words in ("Forest", "Sand", "16 x 16", "ccuracy"))
        assert "ean set size" in printed or command[0] == "train"


def test_certified_sets(cli, work):
    threat = [
        "--model",
        work / "model.safetensors",
        "--threat",
        "offset",
        "--bands",
        "red",
        "--radius",
        "Forest=0.1,river=0.05",
    ]
    cli("certify", work / "calibration", *threat, "--sigma", "0.1", "--seed", "0", "-o", "c.cal")
    cells = json.loads(cli("inspect", "c.cal", "--json").out)["thresholds"]
    assert [(cell["class"], cell["radius"], cell["images"]) for cell in cells] == [
        ("Forest", 0.1, 50),
        ("River", 0.05, 50),
        ("Sand", 0, 50),
    ]
    assert (
        json.loads(cli("predict", "c.cal", work / "test", "-o", "sets.csv", "--json").out)["mean_passes"] <= 5
    )
    for row in rows_of("sets.csv"):
        red = np.array(Image.open(work / "test" / row["id"]))[:, :, 0]
        assert row["guarantee"] == ("estimated" if np.isin(red, (0, 255)).any() else "certified")
    assert "certified: clean" in cli("stress", "c.cal", work / "test", "--steps", "2", "--copies", "1").out
    points = json.loads(cli("sweep", work / "calibration", *threat, "--sigmas", "0.1", "--json").out)[
        "points"
    ]
    assert [point["radius"] for point in points] == [0.05, 0.1, 0.2]
    assert "void" in cli("predict", "c.cal", work / "test", "--adapt", "wqlcp", status=2).err


def test_the_proposed_options_can_be_pasted(cli, work):
    lines = cli("estimate-noise", work / "test", work / "noisy", "--paired").out.splitlines()
    options = shlex.split(lines[lines.index("For the random noise, calibrate with:") + 1])
    printed = cli(
        "calibrate", work / "calibration", "--model", work / "model.safetensors", *options, "-o", "m.cal"
    )
    assert "Estimated" in printed.out and "noise of sigma (0.1" in printed.out


def test_a_failed_image_is_recorded_and_sets_the_exit_status(cli, work, tmp_path):
    shutil.copy(work / "model.safetensors", tmp_path)
    cli("calibrate", work / "calibration", "--model", "model.safetensors", "--rehearse", "0", "-o", "a.cal")
    (tmp_path / "moved").mkdir()
    for name in ("a.cal", "model.safetensors"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    shutil.copytree(work / "test", "new")
    Path("new/broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert "broken.jpg" in cli("predict", "moved/a.cal", "new", "-o", "sets.csv", status=3).err
    rows = rows_of("sets.csv")
    assert len(rows) == 151 and rows[-1]["id"] == "broken.jpg" and rows[-1]["note"].startswith("no set")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("calibrate missing.csv -o out.cal", "does not exist"),
        ("calibrate z.npz -o out.cal --alpha 90", "use 0.1"),
        ("calibrate z.npz -o out.cal --alpha ten", "--alpha"),
        ("calibrate z.npz -o out.cal --score best", "Choose from"),
        ("calibrate z.npz -o out.cal --scale 5", "no effect"),
        ("calibrate z.npz -o nowhere/out.cal", "does not exist"),
        ("calibrate z.npz -o z.npz", "also an input"),
        ("calibrate z.npz", "--output"),
        ("calibrate . -o out.cal", "--model"),
        ("calibrate . --model resnet18 -o out.cal", "timm:resnet18"),
        ("calibrate . --model timm:nonesuch -o out.cal", "timm has no model"),
        ("predict z.npz z.cal", "not a coverset file"),
        ("predict z.cal z.cal", "holds a calibration"),
        ("predict z.cal . -o out.csv", "holds no images"),
        ("predict z.cal z.npz -o out.csv --adapt wqlcp", "train-vae"),
        ("certify . --model m --radius Forest:1 -o out.cal", "--radius takes numbers"),
        ("stress z.cal .", "made by certify"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(cli, tmp_path, command, message):
    logits, labels = classified(100)
    np.savez("z.npz", logits=logits, labels=labels)
    cs.save(cs.calibrate(logits, labels), "z.cal")
    (line,) = cli(*command.split(), status=2).err.splitlines()
    assert line.startswith("error: ") and message in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["z.cal", "z.npz"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["0.5"], 0.5),
        (["1,2"], [1, 2]),
        (["a=1", "b c=2,3"], {"a": 1, "b c": [2, 3]}),
        (["a=1,b=2"], {"a": 1, "b": 2}),
    ],
)
def test_amounts(texts, expected):
    assert amount(texts, "--radius") == expected


def test_the_demo(cli):
    rows = {
        row["sets"].split(",")[0]: row for row in reversed(json.loads(cli("demo", "--json").out)["methods"])
    }
    assert rows["plain"]["clean_coverage"] > 0.88 and rows["plain"]["faulty_coverage"] < 0.8
    assert rows["certified"]["faulty_coverage"] > 0.89 and rows["certified"]["faulty_size"] < 2
    assert Path("coverset-demo.png").stat().st_size > 10_000


def test_sets_on_standard_output_are_utf8_in_any_locale(tmp_path):
    logits, labels = classified(50, 2)
    cs.save(cs.calibrate(logits, labels, classes=["Forêt", "川"]), tmp_path / "a.cal")
    np.save(tmp_path / "new.npy", [[9.0, -9.0], [-9.0, 9.0]])
    command = [sys.executable, "-m", "coverset", "predict", "a.cal", "new.npy"]
    settings = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, check=True).stdout
    assert [line.split(",")[1] for line in printed.decode().splitlines()[1:]] == ["Forêt", "川"]
