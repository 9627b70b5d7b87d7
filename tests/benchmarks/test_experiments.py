"""The WQLCP paper's command, on small folders in the layouts of ImageNet's validation set, V2, R and A."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from small_models import BandMeans

import coverset as cs


@pytest.fixture
def benchmark_module(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("COVERSET_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module


def photos(folder, names):
    rng = np.random.default_rng(0)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, (16, 16, 3), dtype=np.uint8)).save(folder / name, "JPEG")
    return folder


def test_each_published_layout_gives_the_models_class_indices(tmp_path, benchmark_module):
    labelled = benchmark_module("imagenet_layouts").labelled
    flat = [f"ILSVRC2012_val_{number:08}.JPEG" for number in (1, 2)]
    goldfish, paper = "n01443537", "n15075141"  # classes 1 and 999

    v2 = photos(tmp_path / "v2", [f"imagenetv2-matched-frequency-format-val/{n}/a.jpeg" for n in (1, 10, 2)])
    assert labelled(v2)[1].tolist() == [1, 10, 2]

    r = photos(tmp_path / "imagenet-r", [f"{goldfish}/art_0.jpg", f"{paper}/0.0001_cat _ cat_0.9.jpg"])
    (r / "README.txt").write_text("n01443537 goldfish")
    assert labelled(r)[1].tolist() == [1, 999]

    kaggle = photos(tmp_path / "kaggle/ILSVRC/Data/CLS-LOC/val", flat)
    rows = f"ImageId,PredictionString\n{flat[1][:-5]},{goldfish} 1 2 3 4 \n{flat[0][:-5]},{paper} 5 6 7 8\n"
    (tmp_path / "kaggle/LOC_val_solution.csv").write_text(rows)
    assert labelled(kaggle)[1].tolist() == [999, 1]

    val = photos(tmp_path / "original/val", flat)
    with pytest.raises(SystemExit, match="has no label"):
        labelled(val)
    (kit := tmp_path / "original/ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    synsets = np.array([(1, paper), (2, goldfish)], dtype=[("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(kit / "meta.mat", {"synsets": synsets})
    (kit / "ILSVRC2012_validation_ground_truth.txt").write_text("2\n1\n")
    assert labelled(val)[1].tolist() == [1, 999]


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
def test_the_command_judges_r_and_a_on_their_200_classes(tmp_path, benchmark_module, monkeypatch, capsys):
    layouts, data, paper = map(benchmark_module, ("imagenet_layouts", "wqlcp_data", "wqlcp_paper"))
    shared = sorted(set(layouts.wnids("imagenet_r")) & set(layouts.wnids("imagenet_a")))[:24]
    folders = {name: photos(tmp_path / name, [f"{wnid}/{name}.jpg" for wnid in shared]) for name in "ra"}
    folders["v2"] = photos(tmp_path / "v2", [f"{index}/a.jpeg" for index in range(24)])
    folders["val"] = folders["train"] = photos(
        tmp_path / "val", [f"{w}/{n}.JPEG" for w in shared for n in "abc"]
    )
    torch.manual_seed(0)
    model = cs.Model(torch.nn.Sequential(BandMeans(), torch.nn.Linear(3, 1000)))
    monkeypatch.setattr(cs, "load_model", lambda _: model)
    train_vae = cs.train_vae
    monkeypatch.setattr(cs, "train_vae", lambda *given, **options: train_vae(*given, **options, epochs=1))
    monkeypatch.setattr(paper, "BETAS", (1.2,))
    options = [f"--{name}={folder}" for name, folder in folders.items()]
    paper.main([*options, "--backbones", "RN50", "--preset", "quick", "--figures", str(tmp_path / "figures")])

    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if " | RN50 | " in line]
    assert len(rows) == len(paper.METHODS)
    # This model knows nothing, so naive sets hold most of the classes that they are judged on.
    val, v2, r, a = (float(cell.split("/")[1].strip(" |")) for cell in rows[0][2:])
    assert min(val, v2) > 700 and 140 < min(r, a) <= max(r, a) <= 200
    assert len(list((tmp_path / "figures").glob("*.png"))) == 3
    assert data.CACHE.is_relative_to(tmp_path.parent)
