import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import COLOURS, tiles
from small_models import nearest_colour

import coverset as cs

IMAGES, LABELS = tiles(240, side=24)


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
