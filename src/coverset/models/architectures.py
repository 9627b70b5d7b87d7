"""The networks that coverset trains: any timm classifier, a small CNN, and a beta-VAE."""

import warnings
from collections import Counter
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn
from torch.nn import functional

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError

SMALL = "small"

# timm name, its options, and the feature map that is encoded.
ENCODERS: dict[str, tuple[str, dict[str, Any], int]] = {
    "resnet": ("resnet10t", {}, 2),
    "vit": ("vit_tiny_patch16_224", {"patch_size": 8, "depth": 4}, -1),
    "resnet50": ("resnet50", {}, 4),
    "vit-base": ("vit_base_patch16_224", {}, -1),
}


def timm_config(name: str) -> Any:
    """The pretrained configuration of a name in timm's own registry.

    Names come from files too. A hub or folder prefix would let a file choose what is fetched.
    """
    try:
        config = None if set(name) & set(":/\\") or not timm.is_model(name) else timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None:
        raise CoversetError(
            f"timm has no model {name!r}. Give a name from timm.list_pretrained(), such as timm:resnet50.a1_in1k."
        )
    return config


def pretrained_timm(name: str, **options: Any) -> nn.Module:
    """A timm model with its published safetensors weights, from the local cache if they are there."""
    if not (repository := timm_config(name).hf_hub_id):
        raise CoversetError(f"timm publishes no weights for {name}. Choose one from timm.list_pretrained().")
    path = try_to_load_from_cache(repository, "model.safetensors")
    try:
        path = path if isinstance(path, str) else hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the errors of the hub's client share no base
        raise CoversetError(
            f"Could not download {repository} ({type(error).__name__}). Check the connection to huggingface.co."
        ) from error
    overlay = {"file": path, "custom_load": False}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


def timm_classes(module: nn.Module) -> Classes | None:
    """ImageNet classes under their common names. Wnids and other names match too."""
    if names := getattr(module, "pretrained_cfg", {}).get("label_names"):
        return Classes(names)
    subset = infer_imagenet_subset(module)
    return None if subset is None else imagenet_classes(subset)


def imagenet_classes(subset: str = "imagenet-1k") -> Classes:
    info = ImageNetInfo(subset)
    wnids = info.label_names()
    descriptions = [info.label_name_to_description(wnid) for wnid in wnids]
    firsts = [description.split(",")[0] for description in descriptions]
    uses = Counter(first.casefold() for first in firsts)
    names = [f if uses[f.casefold()] == 1 else f"{f} ({wnid})" for f, wnid in zip(firsts, wnids, strict=True)]
    return Classes(
        names, [[wnid, text, *text.split(", ")] for wnid, text in zip(wnids, descriptions, strict=True)]
    )


def classifier(architecture: str, bands: int, classes: int, size: Any, pretrained: bool) -> nn.Module:
    """`architecture` is "small" or a timm name."""
    if architecture == SMALL:
        widths = (bands, 32, 64, 64, 128)
        layers: list[nn.Module] = []
        for depth in range(4):
            convolution = nn.Conv2d(widths[depth], widths[depth + 1], 3, 2 if depth else 1, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(widths[depth + 1]), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes))
    options: dict[str, Any] = {"in_chans": bands, "num_classes": classes}
    if timm_config(architecture).fixed_input_size:
        options["img_size"] = tuple(size)
    return (
        pretrained_timm(architecture, **options) if pretrained else timm.create_model(architecture, **options)
    )


class BetaVAE(nn.Module):
    """A VAE with a Gaussian latent at each place of the encoder's feature map.

    It works on square tiles, so it trains quickly on crops and still judges an image at full resolution,
    where noise and fine texture show. `forward` gives each image's reconstruction loss (n, 1).
    """

    def __init__(self, encoder: str, bands: int, tile: int) -> None:
        super().__init__()
        name, options, level = ENCODERS[encoder]
        sized: dict[str, Any] = {"img_size": tile} if name.startswith("vit") else {}
        with warnings.catch_warnings(action="ignore"):
            self.encoder: Any = timm.create_model(
                name, features_only=True, out_indices=(level,), in_chans=bands, **options, **sized
            )
        maps: Any = self.encoder.feature_info
        stride = maps.reduction()[0]
        if tile % stride:
            raise CoversetError(f"The {encoder} encoder needs tiles that are a multiple of {stride} pixels.")
        self.tile, latent, width = tile, stride * stride // 4, 16 * stride
        self.posterior = nn.Conv2d(maps.channels()[0], 2 * latent, 1)
        layers: list[nn.Module] = [nn.Conv2d(latent, width, 3, padding=1), nn.SiLU()]
        while stride > 4:
            layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width // 2, 3, padding=1), nn.SiLU()]
            stride, width = stride // 2, width // 2
        self.decoder = nn.Sequential(*layers, nn.Conv2d(width, 16 * bands, 3, padding=1), nn.PixelShuffle(4))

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
        padded, side = self.pad(images), self.tile
        n, bands, rows, columns = (
            len(padded),
            padded.shape[1],
            padded.shape[2] // side,
            padded.shape[3] // side,
        )
        tiles = padded.reshape(n, bands, rows, side, columns, side).permute(0, 2, 4, 3, 5, 1)
        tiles = tiles.reshape(-1, side, side, bands).permute(0, 3, 1, 2)
        rebuilt = self.decoder(self._encode(tiles)[0]).reshape(n, rows, columns, bands, side, side)
        rebuilt = rebuilt.permute(0, 3, 1, 4, 2, 5).reshape(padded.shape)
        error = rebuilt[:, :, : images.shape[2], : images.shape[3]].float() - images
        return error.square().mean(dim=(1, 2, 3))[:, None]
