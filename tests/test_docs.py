"""The manual's examples. `python` blocks stand alone; `sh` and `py` blocks name files that are made here."""

import csv
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from helpers import COLOURS, classified, softmax, tiles
from image_files import write_folder, write_raster
from landscapes import TRANSFORM, write_scene
from products import CRS
from small_models import nearest_colour

import coverset as cs
from coverset.cli import _COMMANDS
from coverset.core.bands import RGB
from coverset.models import architectures, timm_models
from coverset.training import vae as training_vae

ROOT = Path(__file__).parent.parent
WALK_THROUGHS = [ROOT / "docs/land-cover.md", ROOT / "docs/drift.md"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = sorted((ROOT / "tests/released").glob("*.md"))


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(pattern):
    chosen = [
        page
        for page in (*PAGES, *RELEASED)
        if page not in WALK_THROUGHS and re.search(pattern, page.read_text())
    ]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: f"{page.parent.name}/{page.name}")


@pages_with("```python")
def test_the_complete_examples_run(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, code in blocks(page):
        if kind == "python":
            exec(code, {})
    assert capsys.readouterr().out


@pytest.fixture
def offline(monkeypatch):
    """Small networks stand in for those that would be downloaded or trained for minutes."""
    classifier = architectures.classifier
    known = {"classes": list(COLOURS), "bands": "rgb"}
    monkeypatch.setattr(
        timm_models, "from_timm", lambda _, options: cs.Model(nearest_colour(), **known | options)
    )
    monkeypatch.setattr(
        architectures,
        "classifier",
        lambda name, *rest: classifier(name if name == "pixel" else "small", *rest),
    )
    monkeypatch.setattr(training_vae.VAE_PRESETS["quick"], "tiles", 100)


def lay_out(multispectral):
    for seed, name in enumerate(("training", "summer", "winter", "checked", "monday")):
        images, labels = tiles(30 if name == "checked" else 150, seed)
        if multispectral:
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                write_raster(Path(name, label, f"{number}.tif"), image[np.arange(13) % 3] * np.uint16(20))
        else:
            write_folder(Path(name), images, labels)
    images, labels = tiles(144, side=8)
    write_scene(
        "scene.tif",
        np.concatenate([np.concatenate(row, axis=2) for row in np.split(images, 12)], axis=1),
        RGB,
    )
    rows, columns = 8 * np.array(np.divmod(range(144), 12))
    fields = shapely.box(*(TRANSFORM @ (columns + 3, rows + 3)), *(TRANSFORM @ (columns + 5, rows + 5)))
    pyogrio.raw.write(
        "fields.gpkg",
        shapely.to_wkb(fields),
        [labels.astype(object)],
        ["label"],
        geometry_type="Polygon",
        crs=CRS,
    )
    logits, truth = classified(400, 3)
    write_raster(Path("probabilities.tif"), softmax(logits).T.reshape(3, 20, 20))
    write_raster(Path("truth.tif"), (10 + 10 * truth).astype(np.uint8).reshape(1, 20, 20))
    Path("labels.csv").write_text("id,label\nmonday/Forest/0.png,Forest\n")


def fill_in_labels(path):
    paths = [row["path"] for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())]
    path.write_text("path,label\n" + "".join(f"{each},{Path(each).parent.name}\n" for each in paths))


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
@pages_with(r"```py\n|\ncoverset ")
def test_the_commands_and_fragments_run(page, cli, offline):
    lay_out(multispectral := "eurosat --bands" in page.read_text())
    bands = ["--image-bands", "eurosat"] * multispectral
    cli("train", "training", *bands, "--epochs", "3", "-o", "model.safetensors")
    model = cs.load_model("model.safetensors")
    outputs = cs.infer(model, "summer")
    for name in ("photos.cal", "landuse.cal"):
        cs.save(cs.calibrate(outputs), name)
    threat = cs.Threat(bands=[0], radius=0.25)
    images, labels = tiles(45, side=64)
    certificate = (
        None if multispectral else cs.certify(model, images, threat, labels=labels, sigma=0.5, draws=8)
    )
    known = {"cs": cs, "outputs": outputs, "ids": outputs.ids, "labels": outputs.labels, "threat": threat}
    known |= {"cal": cs.load("photos.cal"), "cert": certificate}
    ran = 0
    for kind, code in blocks(page):
        if kind == "py":
            exec(code, known | {"model": cs.load_model("model.safetensors")})
            ran += 1
        for line in re.findall(r"^coverset (.*)", code.replace("\\\n", ""), re.MULTILINE) * (kind == "sh"):
            words = shlex.split(line.partition("||")[0], comments=True)
            # That needs a cluster, so only its options are checked. test_ray.py runs the rest.
            cli(*words, *["--help"] * ("--address" in words))
            if words[0] == "sample":
                fill_in_labels(Path(words[-1]))
            ran += 1
    assert ran


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("page", "expected", "last_file"),
    [
        (
            WALK_THROUGHS[0],
            ["kept back", "Certified: ", r"on \d+ polygons", "183418 pixels", r"forest +0\.[45]"],
            "land-cover/areas.html",
        ),
        (WALK_THROUGHS[1], ["below target", r"Coverage 0\.9", "Drift: raise"], "drift/logits.html"),
    ],
    ids=["land-cover", "drift"],
)
def test_a_walk_through_works_as_written(page, expected, last_file, data, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(
        code if kind == "sh" else f"python - <<'END'\n{code}END\n" for kind, code in blocks(page)
    )
    settings = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COVERSET_DATA": str(data.resolve()),
    }
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert all(re.search(pattern, done.stdout) for pattern in expected), done.stdout
    assert (tmp_path / "scratch" / last_file).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_names_every_command_and_public_name():
    text = (ROOT / "docs/reference.md").read_text()
    assert not [
        name for name in [*_COMMANDS.split(), *dir(cs)] if not re.search(rf"`(cs\.)?{name}[`(]", text)
    ]
