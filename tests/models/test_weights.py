import json

import numpy as np
import pytest
import torch
from helpers import tiles
from pinned_weights import read_pinned, write_pinned
from small_models import nearest_colour

import coverset as cs
from coverset.core.steps import Steps


def test_a_pickled_checkpoint_is_refused(tmp_path):
    torch.save(nearest_colour(), tmp_path / "model.pt")
    with pytest.raises(cs.CoversetError, match="not a safetensors file"):
        cs.load_model(tmp_path / "model.pt")


@pytest.mark.parametrize(("name", "load"), [("v1-classifier", cs.load_model), ("v1-vae", cs.load_vae)])
def test_format_1_gives_what_it_gave_when_it_was_released(name, load, tmp_path):
    pinned = read_pinned(name)
    model = load(write_pinned(pinned, tmp_path / "w.safetensors"), precision="float32", device="cpu")
    assert model.fingerprint == pinned["fingerprint"]
    assert model.predict(tiles(12, side=8)[0][:2])[0] == pytest.approx(np.array(pinned["outputs"]), abs=1e-4)
    assert model.record.preprocessing == Steps(
        **json.loads(pinned["header"])["preprocessing"], use_tags=False
    )
    assert model.trained_on.tolist() == pinned["trained_on"]


def test_format_1_keeps_its_numbered_classes_and_its_noise(tmp_path):
    model = cs.load_model(write_pinned(read_pinned("v1-classifier"), tmp_path / "w.safetensors"))
    assert (model.classes, model.classes.numbered) == (("10", "20", "30"), True)
    assert cs.Noise(**model.trained_noise) == cs.Noise(sigma=0.2, bands=["red"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer coverset"),
        ({"classes": ["a", "b"]}, "is damaged"),
        ({"preprocessing": {"size": "wide"}}, "is damaged"),
        ({"architecture": "hf-hub:someone/model"}, "timm has no model"),
    ],
)
def test_a_header_that_cannot_be_followed_is_refused(change, message, tmp_path):
    pinned = read_pinned("v1-classifier")
    pinned["header"] = json.dumps(json.loads(pinned["header"]) | change)
    with pytest.raises(cs.CoversetError, match=f"w.safetensors .*{message}"):
        cs.load_model(write_pinned(pinned, tmp_path / "w.safetensors"))
