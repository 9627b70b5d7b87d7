import json

import numpy as np
import pytest
from small_models import BandMeans

import coverset as cs

pytestmark = pytest.mark.real_data


def split(source, root, **shares):
    """Folders of links to random parts of a data set."""
    paths = sorted(path for path in source.rglob("*") if path.is_file())
    order = iter(np.random.default_rng(0).permutation(len(paths)))
    for name, share in shares.items():
        for path in (paths[next(order)] for _ in range(int(share * len(paths)))):
            (root / name / path.parent.name).mkdir(parents=True, exist_ok=True)
            (root / name / path.parent.name / path.name).symlink_to(path)


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_cifar10_probabilities(data, score):
    outputs, found = cs.read_outputs(data / "cifar10_probabilities.npz"), []
    for seed in range(20):
        old, new = np.split(np.random.default_rng(seed).permutation(10_000), 2)
        found.append(
            cs.evaluate(
                cs.calibrate(outputs[old], score=score, allow_empty=True).predict(outputs[new])
            ).coverage
        )
    assert np.mean(found) == pytest.approx(0.9, abs=0.005)


def test_resnet50_covers_the_other_half_of_imagenet(cli, data, tmp_path):
    split(data / "imagenet_val", tmp_path, first=0.5, second=0.5)
    cli("calibrate", "first", "--model", "timm:resnet50.a1_in1k", "--rehearse", "800", "-o", "a.cal")
    figures = json.loads(cli("evaluate", "a.cal", "second", "--json").out)
    assert (
        figures["coverage"] == pytest.approx(0.9, abs=3 * np.sqrt(2 * 0.09 / 650))
        and figures["mean_size"] < 3
    )


@pytest.mark.parametrize(
    ("name", "shares", "band", "sigma", "options"),
    [
        ("eurosat_rgb", (0.25, 0.08, 0.08), "red", 0.25, ["--epochs", "4"]),
        ("eurosat_ms", (0.3, 0.55, 0.15), "B04", 500, ["--image-bands", "eurosat", "--batch-size", "8"]),
    ],
)
def test_eurosat_is_certified_on_its_red_band(cli, data, tmp_path, name, shares, band, sigma, options):
    split(data / name, tmp_path, **dict(zip(("train", "calibration", "test"), shares, strict=True)))
    noise = ["--bands", band, "--sigma", sigma]
    cli("train", "train", *noise, *options, "-o", "m.safetensors")
    radii = ["--radius", f"Forest={sigma}", "--radius", f"River={sigma / 2}"]
    cli("certify", "calibration", "--model", "m.safetensors", *noise, *radii, "--seed", "0", "-o", "c.cal")
    figures = json.loads(cli("evaluate", "c.cal", "test", "--seed", "0", "--json").out)
    assert figures["mean_passes"] <= 5 and figures["mean_size"] < 6
    assert figures["coverage"] > 0.9 - 3 * np.sqrt(2 * 0.09 / figures["images"])


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
def test_awkward_rasters(data):
    model = cs.Model(BandMeans(), bands="rgb")
    folder = data / "geotiffs"
    with pytest.raises(cs.CoversetError, match=r"RGBA.uint16.tif holds counts, but .* has 8 bits"):
        cs.infer(model, folder)
    assert cs.infer(model, [folder / "RGBA.uint16.tif"]).logits == pytest.approx(np.full((1, 3), 10_000))
    outputs = cs.infer(model, [path for path in sorted(folder.iterdir()) if "uint16" not in path.name])
    assert outputs.skipped == {str(folder / "all-nodata.tif"): "no valid pixels"}
    assert len(outputs) == 5 and 0 < outputs.logits.min() < outputs.logits.max() < 1
    assert outputs.signals["nodata"][list(outputs.ids).index(str(folder / "float_nan.tif"))] > 0
