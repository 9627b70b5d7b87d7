import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import tiles
from image_files import write_folder
from PIL import Image

# A model that kills its own process partway, as the system would when memory runs out.
FACTORY = """
import itertools, os, signal, sys
sys.path.insert(0, {tests!r})
import torch, coverset as cs
from helpers import COLOURS
from small_models import nearest_colour

calls = itertools.count()

class Mortal(torch.nn.Module):
    def forward(self, images):
        if next(calls) == int(os.environ.get("DIE_AT", -1)):
            os.kill(os.getpid(), signal.SIGKILL)
        return images

def make():
    module = torch.nn.Sequential(Mortal(), nearest_colour())
    return cs.Model(module, classes=list(COLOURS), bands="rgb", size=300, device="cpu")  # many small chunks
"""
MODEL = ["--model", "py:mortal.py:make"]


@pytest.fixture
def killed(cli, tmp_path):
    Path("mortal.py").write_text(FACTORY.format(tests=str(Path(__file__).parents[1])))
    write_folder(tmp_path / "tiles", *tiles(90, side=4))
    Path("tiles/Forest/00.png").write_text("broken")

    def run(*arguments, at):
        command = [sys.executable, "-m", "coverset", *arguments]
        assert (
            subprocess.run(command, env=os.environ | {"DIE_AT": str(at)}, check=False).returncode
            == -signal.SIGKILL
        )

    return run


def test_infer_resumes_to_the_same_file(cli, killed):
    killed("infer", "tiles", *MODEL, "-o", "resumed.out", at=17)
    assert not Path("resumed.out").exists()
    assert (
        "differs in its model"
        in cli("infer", "tiles", *MODEL, "--scale", "2", "-o", "resumed.out", status=2).err
    )
    Image.new("RGB", (4, 4), "red").save("tiles/Forest/15.png")  # a finished image changes meanwhile
    assert (
        5
        <= json.loads(cli("infer", "tiles", *MODEL, "-o", "resumed.out", "--json", status=3).out)[
            "resumed_chunks"
        ]
        < 23
    )
    cli("infer", "tiles", *MODEL, "-o", "unbroken.out", status=3)
    assert Path("resumed.out").read_bytes() == Path("unbroken.out").read_bytes()
    assert not list(Path().glob("*.progress*"))


def test_certified_prediction_resumes_to_the_same_file(cli, killed):
    cli(
        "certify",
        "tiles",
        *MODEL,
        "--radius",
        "0.2",
        "--sigma",
        "0.4",
        "--draws",
        "8",
        "-o",
        "c.cal",
        status=3,
    )
    predict = ["predict", "c.cal", "tiles", *MODEL, "--seed"]
    killed(*predict, "1", "-o", "resumed.csv", at=35)
    assert "differs in its seed" in cli(*predict, "2", "-o", "resumed.csv", status=2).err
    for name in ("resumed.csv", "unbroken.csv"):
        cli(*predict, "1", "-o", name, status=3)
    assert Path("resumed.csv").read_bytes() == Path("unbroken.csv").read_bytes()
