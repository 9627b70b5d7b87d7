import numpy as np
import pytest
from torch import nn

import coverset as cs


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
