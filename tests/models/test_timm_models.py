import argparse
import json
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from helpers import COLOURS, tiles
from image_files import write_folder
from PIL import Image
from torch import nn

import coverset as cs
from coverset.models.timm_models import timm_classes, timm_settings

IMAGES, LABELS = tiles(240, side=24)


def test_imagenet_classes_match_by_wnid_or_name():
    classes = timm_classes(timm.create_model("test_resnet"))
    assert [classes.find(name) for name in ("n01443537", "Goldfish", "great_white_shark")] == [1, 1, 2]
    with pytest.raises(cs.CoversetError, match="could be any of"):
        classes.find("maillot")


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
        "calibrate",
        folder,
        "--allow-chance",
        "--model",
        source,
        "--model-settings",
        "m.json",
        "--rehearse",
        "0",
        "-o",
        "a.cal",
    )
    assert ("unpickle" in cli("predict", "a.cal", folder, status=2 * (name == "w.pth")).err) == (
        name == "w.pth"
    )
    cli("predict", "a.cal", folder, "--model", source)
    with pytest.raises(cs.CoversetError, match="does not fit resnet18"):
        cs.load_model(f"timm:resnet18@{name}")


def test_a_published_backbone_is_refused_before_any_download():
    with pytest.raises(cs.CoversetError, match="backbone with no classifier"):
        cs.load_model("timm:vit_small_patch14_dinov2.lvd142m")


@pytest.mark.skipif(not timm.is_model("naflexvit_base_patch16_gap"), reason="this timm has no such model")
@pytest.mark.parametrize("bands", [3, 5])
def test_a_model_with_no_convolution(bands, tmp_path):
    module = timm.create_model("naflexvit_base_patch16_gap", num_classes=3, in_chans=bands, depth=1).eval()
    assert not any(isinstance(layer, nn.Conv2d) for layer in module.modules())
    safetensors.torch.save_file(module.state_dict(), tmp_path / "w.safetensors")
    images = torch.rand(2, bands, 32, 32, generator=torch.Generator().manual_seed(0))
    with pytest.MonkeyPatch.context() as patch:  # one block is enough
        patch.setattr(timm, "create_model", partial(timm.create_model, depth=1))
        settings = {"size": 32, "crop": 1, "mean": [0] * bands, "std": [1] * bands, "precision": "float32"}
        model = cs.load_model(f"timm:naflexvit_base_patch16_gap@{tmp_path / 'w.safetensors'}", **settings)
    assert cs.infer(model, images).logits == pytest.approx(module(images).detach().numpy(), abs=1e-2)


def test_other_bands_need_their_normalisation(tmp_path):
    torch.save(timm.create_model("test_resnet", in_chans=5).state_dict(), tmp_path / "w.pth")
    with pytest.raises(cs.CoversetError, match="takes 5 bands, so give their mean and std"):
        cs.load_model(f"timm:test_resnet@{tmp_path / 'w.pth'}")


def test_the_options_of_timms_training_script_are_followed(tmp_path):
    module = timm.create_model("test_vit", num_classes=3, img_size=32).eval()
    arguments = argparse.Namespace(
        img_size=32, mean=[0.1], std=[0.2, 0.3, 0.4], crop_pct=0.8, interpolation=""
    )
    checkpoint = {"arch": "test_vit", "state_dict": module.state_dict(), "args": arguments}
    torch.save(checkpoint, tmp_path / "last.pth.tar")
    source = f"timm:test_vit@{tmp_path / 'last.pth.tar'}"
    steps = cs.load_model(source).preprocessing
    assert (steps.size, steps.crop, steps.mean, steps.std) == ((32, 32), 0.8, (0.1,) * 3, (0.2, 0.3, 0.4))
    arguments.model_kwargs = {"act_layer": "silu"}
    torch.save(checkpoint, tmp_path / "last.pth.tar")
    with pytest.raises(cs.CoversetError, match="model options act_layer"):
        cs.load_model(source)


def test_a_crop_above_one_pads_as_timm_does():
    config = timm.data.resolve_data_config({"img_size": 32, "crop_pct": 1.15, "crop_mode": "center"})
    image = Image.fromarray(IMAGES[0, :, :, :19].transpose(1, 2, 0))
    found = cs.infer(cs.Model(nn.Flatten(), **timm_settings(config, "timm:volo", {})), [image]).logits
    assert found[0] == pytest.approx(timm.data.create_transform(**config)(image).flatten().numpy(), abs=0.04)
