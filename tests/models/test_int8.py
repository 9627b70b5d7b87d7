import pickle

import numpy as np
import pytest
import torch
from helpers import COLOURS, tiles
from image_files import write_folder
from small_models import nearest_colour
from torch import nn

import coverset as cs
from coverset.models import int8

IMAGES, LABELS = tiles(12)
# Its one wide layer takes each band's mean.
FACTORY = f"""
import torch, coverset as cs
from small_models import nearest_colour

def model():
    first, wide = torch.nn.Conv2d(3, 3, 1, bias=False), torch.nn.Conv2d(3, 3, 16, bias=False)
    first.weight.data = torch.eye(3)[:, :, None, None]
    wide.weight.data = first.weight.data.repeat(1, 1, 16, 16) / 256
    return cs.Model(torch.nn.Sequential(first, wide, nearest_colour()).eval(), classes={list(COLOURS)})
"""


class Tokens(nn.Module):
    def forward(self, maps):
        return maps.flatten(2).mT


def wide_network():
    """Its inner layers meet inputs with and without a sign, maps and tokens."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.Conv2d(16, 128, 3, stride=2, padding=1),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 128, 1, bias=False),
        Tokens(),
        nn.Linear(128, 8),
        nn.Flatten(),
        nn.Linear(49 * 8, 3),
    ).eval()


def logits_in(precision, images):
    return cs.infer(cs.Model(wide_network(), precision=precision, device="cpu"), images).logits


def test_the_inner_layers_are_rounded_and_stay_close():
    model = cs.Model(wide_network(), precision="int8")
    outputs, exact = cs.infer(model, IMAGES), logits_in("float32", IMAGES)
    assert 1e-4 < np.abs(outputs.logits - exact).max() / np.abs(exact).max() < 0.03
    rounded = [isinstance(layer.forward, int8._Int8Forward) for layer in model._runner.module]
    assert np.flatnonzero(rounded).tolist() == [1, 4, 6]
    assert outputs.model.precision == "int8"


def test_an_output_depends_on_no_other_image():
    beside_bright = np.concatenate([np.full_like(IMAGES[:6], 255), IMAGES[6:]])
    np.testing.assert_array_equal(logits_in("int8", beside_bright)[6:], logits_in("int8", IMAGES)[6:])


def test_a_copy_for_another_process_is_the_same_network():
    model = cs.Model(wide_network(), precision="int8")
    expected = cs.infer(model, IMAGES).logits
    np.testing.assert_array_equal(cs.infer(pickle.loads(pickle.dumps(model)), IMAGES).logits, expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_values_do_not_overflow(sign):
    layer, values = nn.Linear(256, 4).requires_grad_(False), torch.ones(2, 256)
    layer.weight.fill_(sign)
    values[0, 0] = 0
    expected = layer(values)
    int8.quantise({layer: [values]})
    torch.testing.assert_close(layer(values), expected)


def test_rounding_errors_cancel_in_each_row():
    exact = torch.rand(50, 9, generator=torch.Generator().manual_seed(0)) * 20 - 10
    errors = int8._rounded_in_balance(exact) - exact
    assert errors.abs().max() < 1
    assert errors.sum(dim=1).abs().max() <= 0.5001


def test_an_attack_gets_the_gradient_of_the_float_network():
    gradients = []
    for precision in ("int8", "float32"):
        images = (torch.tensor(IMAGES) / 255).requires_grad_()
        cs.Model(wide_network(), precision=precision, device="cpu").forward(images)[0][:, 0].sum().backward()
        gradients.append(images.grad.flatten())
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


def test_a_calibration_and_a_certificate_bring_their_precision_back(cli, tmp_path):
    folder = write_folder(tmp_path / "tiles", *tiles(150))
    (tmp_path / "wide.py").write_text(FACTORY)
    source = "py:wide.py:model"
    chosen = ("--model", source, "--precision", "int8")
    cli("calibrate", folder, *chosen, "--witness", "none", "-o", "plain.cal")
    cli("certify", folder, *chosen, "--radius", "0.1", "--sigma", "0.5", "-o", "certified.cal")
    new = write_folder(tmp_path / "new", *tiles(12, seed=1))
    for name in ("plain.cal", "certified.cal"):
        assert cs.load(name).model.precision == "int8"
        cli("predict", name, new, "--model", source, "-o", f"{name}.csv")
    expected = cs.infer(cs.load_model(source, precision="int8"), new).logits
    rebuilt = cs.load_model(source, device="cpu").as_recorded(cs.load("plain.cal").model)
    np.testing.assert_array_equal(cs.infer(rebuilt, new).logits, expected)


def test_what_cannot_run_in_int8_is_refused_with_the_cause(monkeypatch):
    with pytest.raises(cs.CoversetError, match="this model shows none"):
        cs.infer(cs.Model(nearest_colour(), precision="int8"), IMAGES)
    with pytest.raises(cs.CoversetError, match="int8 runs on a CPU, not on meta"):
        cs.Model(wide_network(), precision="int8", device="meta")
    monkeypatch.setattr(torch.ops, "onednn", object())
    with pytest.raises(cs.CoversetError, match="cannot run int8 on this processor"):
        logits_in("int8", IMAGES)
