import numpy as np
import pytest
import timm
import torch
from helpers import tiles
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import coverset as cs
from coverset.core.steps import FITS, INTERPOLATIONS
from coverset.models.preprocessing import Preprocessing

IMAGES, LABELS = tiles(24, side=32)


@pytest.mark.parametrize("fit", ["center", "squash", "border"])
@pytest.mark.parametrize("shape", [(50, 77), (90, 41)])
def test_preprocessing_is_timms(fit, shape):
    image = Image.fromarray(IMAGES[0, :, :6, :6].transpose(1, 2, 0)).resize(shape, Image.BICUBIC)
    options = {"interpolation": "bicubic", "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
    expected = timm.data.create_transform(32, crop_pct=0.9, crop_mode=fit, **options)(image)
    found = cs.infer(cs.Model(nn.Flatten(), size=32, crop=0.9, fit=fit, **options), [image]).logits
    assert np.abs(found[0] - expected.flatten().numpy()).mean() < 0.01


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("size", [(13, 20), (70, 45)])
def test_each_filter_is_pillows_and_passes_gradients(interpolation, size):
    photo = np.random.default_rng(0).integers(0, 256, (37, 51, 3), dtype=np.uint8)
    expected = Image.fromarray(photo).resize(size[::-1], Image.Resampling[interpolation.upper()])
    steps = Preprocessing(size=size, fit="squash", interpolation=interpolation)
    pixels = torch.tensor(photo).permute(2, 0, 1)[None]
    found = steps.resize(pixels)[0].permute(1, 2, 0).numpy()
    assert np.abs(found - np.asarray(expected, dtype=float)).mean() < 0.2
    floats = (pixels / 255).requires_grad_()
    steps.resize(floats).sum().backward()
    assert floats.grad.sum() == pytest.approx(3 * size[0] * size[1], rel=1e-3)


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from(FITS), st.floats(0.3, 1))
def test_any_image_comes_out_at_the_networks_size(height, width, fit, crop):
    steps = Preprocessing(size=(9, 14), fit=fit, crop=crop)
    assert steps.resize(torch.zeros(1, 2, height, width)).shape == (1, 2, 9, 14)
