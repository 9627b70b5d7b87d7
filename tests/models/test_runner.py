import numpy as np
import pytest
import timm
import torch
from helpers import tiles
from small_models import nearest_colour
from torch import nn

import coverset as cs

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


def test_a_blank_first_image_does_not_let_a_wrong_rewrite_through():
    module = Awkward().eval()
    nn.init.zeros_(module.conv.bias)
    nn.init.constant_(module.norm.weight, 3)
    model = cs.Model(module, precision="float32", device="cpu")
    model.predict(np.zeros_like(IMAGES[:1]))
    expected = module(torch.tensor(IMAGES) / 255)["logits"].detach().numpy()
    assert model.predict(IMAGES)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda images: images.mean(dim=(2, 3)).argmax(dim=1), "returns labels"),
        (lambda images: {"features": images}, 'returns features, but no "logits"'),
        (lambda images: {}["head"], "failed on images of shape .3, 32, 32.: 'head'"),
    ],
)
def test_a_module_that_gives_no_scores_is_refused(forward, message):
    module = nn.Module()
    module.forward = forward
    with pytest.raises(cs.CoversetError, match=message):
        cs.infer(cs.Model(module), IMAGES)
