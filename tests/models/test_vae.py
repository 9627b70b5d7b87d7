import pytest
import torch

from coverset.models.vae import BetaVAE


def test_a_vae_scores_a_large_image_tile_by_tile():
    vae, image = BetaVAE("resnet", 2, 16).eval(), torch.randn(1, 2, 32, 48)
    pieces = torch.cat([piece for row in image.split(16, 2) for piece in row.split(16, 3)])
    with torch.no_grad():
        assert vae(image).item() == pytest.approx(vae(pieces).mean().item(), rel=1e-4)


@pytest.mark.parametrize("encoder", ["resnet50", "vit-base"])
def test_the_papers_encoders_fit_their_decoder(encoder):
    with torch.device("meta"):
        assert BetaVAE(encoder, 3, 224)(torch.empty(2, 3, 224, 224)).shape == (2, 1)
