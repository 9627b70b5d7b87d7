import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from small_models import nearest_colour

import coverset as cs

torch.manual_seed(0)
RAW = timm.create_model("test_resnet", num_classes=3).state_dict()
EMA = timm.create_model("test_resnet", num_classes=3).state_dict()


class Hyperparameters(dict):
    pass


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.fixture
def load(tmp_path):
    def save_and_load(checkpoint, **settings):
        torch.save(checkpoint, tmp_path / "last.ckpt")
        return cs.load_model(f"timm:test_resnet@{tmp_path / 'last.ckpt'}", **settings)

    return save_and_load


LIGHTNING = {
    "state_dict": under("net._orig_mod.", RAW)
    | {"criterion.weight": torch.ones(3), "seen": torch.tensor(5.0)},
    "hyper_parameters": Hyperparameters(root=Path("data"), rate=np.float64(0.1), mean=np.zeros(3)),
    "callbacks": defaultdict(list, best=[torch.tensor(0.9)]),
    "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
}
LAYOUTS = {
    "timm": ({"state_dict": RAW, "state_dict_ema": under("module.", EMA), "args": argparse.Namespace()}, EMA),
    "torchvision": (
        {"model": RAW, "model_ema": under("module.", EMA) | {"n_averaged": torch.tensor(9)}},
        EMA,
    ),
    "no average": ({"model": RAW, "model_ema": None, "best": torch.tensor(0.9)}, RAW),
    "any key": ({"net": RAW, "epoch": 3}, RAW),
    "nested": ({"state": {"model": under("module.", RAW)}}, RAW),
    "equal copies": ({"last": RAW, "best": RAW}, RAW),
    "lightning": (LIGHTNING, RAW),
}


def test_a_checkpoint_with_objects_is_refused(tmp_path):
    torch.save(nearest_colour(), tmp_path / "whole.pt")
    with pytest.raises(cs.CoversetError, match="more than tensors"):
        cs.load_model(f"timm:test_resnet@{tmp_path / 'whole.pt'}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frameworks_checkpoint_gives_the_weights_that_it_would_load(layout, load):
    checkpoint, expected = LAYOUTS[layout]
    allowed = set(torch.serialization.get_safe_globals())
    assert torch.equal(load(checkpoint).module.fc.weight, expected["fc.weight"])
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize(
    ("checkpoint", "key"),
    [
        ({"state_dict": RAW, "ema_state_dict": EMA}, "ema_state_dict"),
        ({"state_dict": under("model.", RAW) | under("model_ema.module.", EMA)}, "state_dict.model_ema"),
    ],
)
def test_the_user_chooses_between_two_copies(checkpoint, key, load):
    for wrong in (None, "absent", 3):
        with pytest.raises(cs.CoversetError, match=f"{key}.*checkpoint_key"):
            load(checkpoint, checkpoint_key=wrong)
    assert torch.equal(load(checkpoint, checkpoint_key=key).module.fc.weight, EMA["fc.weight"])


@pytest.mark.parametrize("name", ["classifier.weight", "normalise.mean"])
def test_a_network_that_is_only_part_of_the_model_is_refused(name, load):
    with pytest.raises(cs.CoversetError, match=f"{name} beside the network 'backbone'"):
        load({"state_dict": under("backbone.", RAW) | {name: torch.ones(2, 3)}})


def test_a_deeper_network_is_not_cut_to_fit(load):
    with pytest.raises(cs.CoversetError, match="does not fit test_resnet .*layer1.1"):
        load(RAW | {"layer1.1.conv1.weight": torch.ones(2, 3)})


def test_nothing_in_a_checkpoint_is_run(load, tmp_path):
    load({"state_dict": RAW, "callback": Touch(tmp_path / "touched")})
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("length", [0, 3, 1000])
def test_a_truncated_checkpoint_is_named(length, tmp_path):
    path = tmp_path / "w.pth"
    torch.save(RAW, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(cs.CoversetError, match="w.pth is damaged"):
        cs.load_model(f"timm:test_resnet@{path}")
