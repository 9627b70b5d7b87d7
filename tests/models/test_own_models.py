import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import COLOURS, tiles
from image_files import write_folder
from small_models import nearest_colour

import coverset as cs

IMAGES, LABELS = tiles(240, side=24)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fixed_batch", [False, True])
def test_onnx_gives_torchs_coverage_without_importing_torch(cli, tmp_path, fixed_batch):
    axes = None if fixed_batch else {"images": {0: "n"}}
    torch.onnx.export(
        nearest_colour(),
        torch.zeros(7, 3, 16, 16),
        "m.onnx",
        input_names=["images"],
        dynamic_axes=axes,
        dynamo=False,
    )
    settings = {
        "classes": list(COLOURS),
        "size": 16,
        "crop": 0.9,
        "mean": [0.02, 0, 0.01],
        "std": 1.1,
        "bands": "rgb",
    }
    Path("m.json").write_text(json.dumps(settings))
    write_folder(tmp_path / "old", IMAGES[:120], LABELS[:120])
    write_folder(tmp_path / "new", IMAGES[120:], LABELS[120:])
    code = """if True:
        import sys
        from coverset.cli import main
        model = "--model m.onnx --model-settings m.json --rehearse 0"
        assert not main(f"calibrate old {model} --allow-empty -o a.cal".split())
        assert not main("evaluate a.cal new --json".split())
        assert "torch" not in sys.modules
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    model = cs.Model(nearest_colour(), **settings)
    expected = cs.evaluate(
        cs.calibrate(cs.infer(model, "old"), allow_empty=True).predict(cs.infer(model, "new"))
    )
    assert json.loads(printed[printed.index("{") :])["coverage"] == expected.coverage
    cli(
        "certify",
        "old",
        "--model",
        "m.onnx",
        "--model-settings",
        "m.json",
        "--radius",
        "0.1",
        "--sigma",
        "0.2",
        "-o",
        "c.cal",
    )
    assert json.loads(cli("evaluate", "c.cal", "new", "--json").out)["coverage"] > 0.85


@pytest.mark.parametrize("name", ["w.safetensors", "w.pth"])
def test_a_timm_checkpoint(cli, tmp_path, name):
    module = timm.create_model("test_resnet", num_classes=3).eval()
    if name == "w.pth":
        torch.save(
            {
                "epoch": 3,
                "state_dict": {f"module.{key}": value for key, value in module.state_dict().items()},
            },
            name,
        )
    else:
        safetensors.torch.save_file(module.state_dict(), name)
    source, settings = f"timm:test_resnet@{name}", {"classes": list(COLOURS), "size": 24, "crop": 1}
    found = cs.infer(cs.load_model(source, precision="float32", **settings), IMAGES[:4]).logits
    assert found == pytest.approx(module(torch.tensor(IMAGES[:4]) / 127.5 - 1).detach().numpy(), abs=1e-4)
    Path("m.json").write_text(json.dumps(settings))
    folder = write_folder(tmp_path / "tiles", IMAGES[:30], LABELS[:30])
    cli(
        "calibrate", folder, "--model", source, "--model-settings", "m.json", "--rehearse", "0", "-o", "a.cal"
    )
    assert ("unpickle" in cli("predict", "a.cal", folder, status=2 * (name == "w.pth")).err) == (
        name == "w.pth"
    )
    cli("predict", "a.cal", folder, "--model", source)
    with pytest.raises(cs.CoversetError, match="does not fit resnet18"):
        cs.load_model(f"timm:resnet18@{name}")


def test_a_checkpoint_with_objects_is_refused(tmp_path):
    torch.save(nearest_colour(), tmp_path / "whole.pt")
    with pytest.raises(cs.CoversetError, match="more than tensors"):
        cs.load_model(f"timm:test_resnet@{tmp_path / 'whole.pt'}")


def test_a_subset_of_the_classes(tmp_path):
    whole = cs.infer(cs.Model(nearest_colour()), IMAGES).logits[:, [2, 0]]
    options = {"classes": list(COLOURS), "subset": ["sand", "forest"]}
    assert np.array_equal(cs.infer(cs.Model(nearest_colour(), **options), IMAGES).logits, whole)
    shares = cs.infer(cs.Model(torch.nn.Sequential(nearest_colour(), torch.nn.Softmax(1)), **options), IMAGES)
    assert shares.classes == ("Sand", "Forest") and shares.logits == pytest.approx(
        torch.tensor(whole).softmax(1).numpy(), abs=1e-5
    )
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    for subset, first in (("imagenet-r", "goldfish"), ("imagenet-a", "stingray")):
        classes = cs.load_model(f"timm:test_resnet@{tmp_path / 'w.safetensors'}", subset=subset).classes
        assert (len(classes), classes[0]) == (200, first)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_hugging_face_models_match_their_own_processor(data, name):
    import transformers
    from PIL import Image

    paths = sorted((data / "caltech_imagenet").glob("*/*"))[::150]
    model = cs.load_model(f"hf:{name}", precision="float32")
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        [Image.open(p).convert("RGB") for p in paths], return_tensors="pt"
    )
    with torch.no_grad():
        assert cs.infer(model, paths).logits == pytest.approx(model.module(**inputs).logits.numpy(), abs=0.15)
    assert model.classes.find("n01443537") == 1
