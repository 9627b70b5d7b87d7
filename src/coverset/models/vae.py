"""The beta-VAE whose reconstruction loss RLSCP and WQLCP read."""

from typing import Any, NamedTuple

import timm
import torch
from torch import nn
from torch.nn import functional

from coverset.core.errors import CoversetError

# The decoder's last layer makes blocks of this side.
_BLOCK = 4


class Encoder(NamedTuple):
    """A timm network, the options that it is built with, and which of its feature maps is encoded."""

    name: str
    options: dict[str, int]
    level: int


ENCODERS = {
    "resnet": Encoder("resnet10t", {}, 2),
    "vit": Encoder("vit_tiny_patch16_224", {"patch_size": 8, "depth": 4}, -1),
    "resnet50": Encoder("resnet50", {}, 4),
    "vit-base": Encoder("vit_base_patch16_224", {}, -1),
}


class BetaVAE(nn.Module):
    """A VAE with a Gaussian latent at each place of the encoder's feature map.

    It works on square tiles, so it trains quickly on crops and still scores an image at full resolution,
    where noise and fine texture show. `forward` gives each image's reconstruction loss (n, 1).
    """

    def __init__(self, encoder: str, bands: int, tile: int) -> None:
        super().__init__()
        self.tile = tile
        self.encoder = _feature_extractor(ENCODERS[encoder], bands, tile)
        stride = self.encoder.feature_info.reduction()[0]
        if tile % stride:
            raise CoversetError(f"The {encoder} encoder needs tiles that are a multiple of {stride} pixels.")
        latents = stride * stride // 4
        self.posterior = nn.Conv2d(self.encoder.feature_info.channels()[0], 2 * latents, 1)
        self.decoder = _decoder(latents, stride, bands)

    def _encode(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self.posterior(self.encoder(tiles)[0]).float().chunk(2, dim=1)
        return mean, log_variance.clamp(-12, 6)

    def loss_terms(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The squared error and the KL divergence from the prior, for each value of the tiles."""
        mean, log_variance = self._encode(tiles)
        sample = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        error = (self.decoder(sample).float() - tiles).square().sum()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return error / tiles.numel(), divergence / tiles.numel()

    def pad(self, images: torch.Tensor) -> torch.Tensor:
        """Repeat the edges until the sides are whole tiles."""
        height, width = images.shape[2:]
        return functional.pad(images, (0, -width % self.tile, 0, -height % self.tile), mode="replicate")

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """The mean squared error of the reconstruction from the posterior mean."""
        n, bands, height, width = images.shape
        side = self.tile
        padded = self.pad(images)
        rows = padded.shape[2] // side
        columns = padded.shape[3] // side
        # The bands go last in memory, where convolutions are quickest.
        tiles = padded.reshape(n, bands, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        tiles = tiles.reshape(-1, side, side, bands).permute(0, 3, 1, 2)
        mean, _ = self._encode(tiles)
        rebuilt = self.decoder(mean).reshape(n, rows, columns, bands, side, side)
        rebuilt = rebuilt.permute(0, 3, 1, 4, 2, 5).reshape(padded.shape)
        error = rebuilt[:, :, :height, :width].float() - images
        return error.square().mean(dim=(1, 2, 3))[:, None]


def _feature_extractor(encoder: Encoder, bands: int, tile: int) -> Any:
    options: dict[str, Any] = encoder.options | ({"img_size": tile} if encoder.name.startswith("vit") else {})
    return timm.create_model(
        encoder.name, features_only=True, out_indices=(encoder.level,), in_chans=bands, **options
    )


def _decoder(latents: int, stride: int, bands: int) -> nn.Module:
    width = 16 * stride
    layers: list[nn.Module] = [nn.Conv2d(latents, width, 3, padding=1), nn.SiLU()]
    while stride > _BLOCK:
        layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width // 2, 3, padding=1), nn.SiLU()]
        stride //= 2
        width //= 2
    blocks = nn.Conv2d(width, _BLOCK * _BLOCK * bands, 3, padding=1)
    return nn.Sequential(*layers, blocks, nn.PixelShuffle(_BLOCK))
