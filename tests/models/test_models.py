from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import tiles
from PIL import Image
from small_models import nearest_colour
from torch import nn

import coverset as cs
from coverset.models.loading import reload
from coverset.models.timm_models import timm_classes
from coverset.models.vae import BetaVAE

IMAGES, LABELS = tiles(24, side=32)


class Awkward(nn.Module):
    """It uses a convolution's output beside its batch norm, and flattens with view."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.Linear(256, 3)

    def forward(self, images):
        features = self.conv(images)
        return {"logits": self.head((self.norm(features) + features).view(len(images), -1))}


def settled(module):
    """Give batch norms statistics that folding must not lose."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    with torch.no_grad():
        module.train()(torch.tensor(IMAGES) / 255)
    return module.eval()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_vit", "awkward"])
def test_the_fast_path_agrees_with_the_module_and_leaves_it_alone(name, precision, tolerance):
    torch.manual_seed(0)
    sized = {"img_size": 32} if "vit" in name else {}
    module = settled(Awkward() if name == "awkward" else timm.create_model(name, num_classes=3, **sized))
    before = {key: value.clone() for key, value in module.state_dict().items()}
    with torch.no_grad():
        expected = module(torch.tensor(IMAGES) / 255)
    expected = (expected["logits"] if name == "awkward" else expected).numpy()
    model = cs.Model(module, precision=precision)
    outputs, tolerance = cs.infer(model, IMAGES), max(tolerance, 1e-2 * model.on_gpu)  # a GPU has TF32
    assert np.abs(outputs.logits - expected).max() < tolerance * np.abs(expected).max()
    assert outputs.model.precision == precision
    assert not np.array_equal(outputs.logits, torch.tensor(outputs.logits).bfloat16().float())
    assert all(torch.equal(value, module.state_dict()[key]) for key, value in before.items())
    kept_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in model._runner.module.modules())
    assert kept_norms == (name == "awkward")


@pytest.mark.parametrize("fit", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(50, 77), (90, 41)])
def test_preprocessing_is_timms(fit, shape):
    image = Image.fromarray(IMAGES[0, :, :6, :6].transpose(1, 2, 0)).resize(shape, Image.BICUBIC)
    options = {"interpolation": "bicubic", "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
    expected = timm.data.create_transform(32, crop_pct=0.9, crop_mode=fit, **options)(image)
    found = cs.infer(cs.Model(nn.Flatten(), size=32, crop=0.9, fit=fit, **options), [image]).logits
    assert np.abs(found[0] - expected.flatten().numpy()).mean() < 0.01


def test_imagenet_classes_match_by_wnid_or_name():
    classes = timm_classes(timm.create_model("test_resnet"))
    assert [classes.find(name) for name in ("n01443537", "Goldfish", "great_white_shark")] == [1, 1, 2]
    with pytest.raises(cs.CoversetError, match="could be any of"):
        classes.find("maillot")


def test_another_model_preprocessing_or_precision_is_named():
    module, names = settled(Awkward()), ["Forest", "River", "Sand"]
    outputs = cs.infer(cs.Model(module, classes=names, precision="float32"), IMAGES, labels=LABELS)
    for other, message in [
        (cs.Model(nearest_colour()), "another model"),
        (cs.Model(module, mean=0.5, precision="float32"), "mean was None"),
        (cs.Model(module, precision="bfloat16"), "in float32, but it now runs in bfloat16"),
    ]:
        with pytest.raises(cs.CoversetError, match=message):
            cs.calibrate(outputs).predict(cs.infer(other, IMAGES))


@pytest.mark.parametrize("source", ["timm:hf-hub:someone/model", "timm:local-dir:/tmp", "os:system"])
def test_a_calibration_cannot_choose_what_is_fetched_or_imported(source, tmp_path):
    record = replace(cs.Model(nearest_colour()).record, source=source)
    with pytest.raises(cs.CoversetError, match="timm has no model|no longer at"):
        reload(record, "classifier", None, tmp_path, None)


def test_a_pickled_checkpoint_is_refused(tmp_path):
    torch.save(nearest_colour(), tmp_path / "model.pt")
    with pytest.raises(cs.CoversetError, match="not a safetensors file"):
        cs.load_model(tmp_path / "model.pt")


def test_training_learns_saves_and_keeps_its_images_out_of_calibration(tmp_path):
    images, labels = tiles(300)
    noise, path = cs.Noise(sigma=0.2, bands=["red"]), tmp_path / "model.safetensors"
    options = {"architecture": "small", "epochs": 8, "batch_size": 16, "image_bands": "rgb"}
    trained = cs.train(images[:150], labels=labels[:150], noise=noise, output=path, **options)
    loaded = cs.load_model(path)
    outputs = cs.infer(loaded, images, labels=labels)
    assert (loaded.record, cs.Noise(**loaded.trained_noise)) == (trained.record, noise)
    assert np.mean(outputs.logits.argmax(axis=1)[150:] == outputs.labels[150:]) > 0.85
    with pytest.warns(cs.CoversetWarning, match="Left out 150 of 300"):
        assert len(cs.calibrate(outputs).scores) == 150
    with pytest.raises(cs.CoversetError, match="trained on all of these images"):
        cs.calibrate(outputs[:150])


@pytest.mark.parametrize("encoder", ["resnet", "vit"])
def test_a_vae_learns_any_number_of_bands_and_notices_noise(encoder, tmp_path):
    rng = np.random.default_rng(0)
    images = (rng.random((96, 5, 1, 1)) + rng.normal(0, 0.01, (96, 5, 16, 16))).astype(np.float32)
    cs.train_vae(images[:64], encoder=encoder, epochs=25, output=tmp_path / "vae.safetensors")
    vae, model = cs.load_vae(tmp_path / "vae.safetensors"), cs.Model(nn.Flatten())
    clean, noisy = (
        cs.infer(model, images[64:] + rng.normal(0, level, images[64:].shape), vae=vae).signals[
            "reconstruction"
        ]
        for level in (0, 0.4)
    )
    assert clean.mean() < 0.6  # guessing the mean would give 1
    assert noisy.mean() > 3 * clean.mean()
    with pytest.raises(cs.CoversetError, match="is a vae, but a classifier is needed"):
        cs.load_model(tmp_path / "vae.safetensors")


def test_a_vae_judges_a_large_image_tile_by_tile():
    vae, image = BetaVAE("resnet", 2, 16).eval(), torch.randn(1, 2, 32, 48)
    pieces = torch.cat([piece for row in image.split(16, 2) for piece in row.split(16, 3)])
    with torch.no_grad():
        assert vae(image).item() == pytest.approx(vae(pieces).mean().item(), rel=1e-4)


@pytest.mark.parametrize("encoder", ["resnet50", "vit-base"])
def test_the_papers_encoders_fit_their_decoder(encoder):
    with torch.device("meta"):
        assert BetaVAE(encoder, 3, 224)(torch.empty(2, 3, 224, 224)).shape == (2, 1)


def test_a_batch_that_runs_out_of_memory_is_halved():
    class Cramped(nn.Module):
        def forward(self, images):
            if len(images) > 5:
                raise torch.OutOfMemoryError
            return images

    expected = cs.infer(cs.Model(nearest_colour()), IMAGES).logits
    assert cs.infer(cs.Model(nn.Sequential(Cramped(), nearest_colour())), IMAGES).logits == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_module_that_squeezes_takes_one_image(outputs):
    class Squeezing(nn.Linear):
        def forward(self, features):
            return super().forward(features).squeeze()

    class Pool(nn.Module):
        def forward(self, images):
            return images.mean(dim=(2, 3), keepdim=True).squeeze()

    model = cs.Model(nn.Sequential(Pool(), Squeezing(3, outputs)))
    alone, together = cs.infer(model, IMAGES[:1]), cs.infer(model, IMAGES)
    assert (
        alone.logits == pytest.approx(together.logits[:1]) and alone.signals.keys() == together.signals.keys()
    )


@pytest.mark.parametrize(
    "setting", [{"mean": ["n/a", 1]}, {"std": [np.nan]}, {"size": [1, 2, 3]}, {"size": 6.5}, {"crop": "x"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(cs.CoversetError, match=next(iter(setting))):
        cs.Model(nearest_colour(), **setting)
