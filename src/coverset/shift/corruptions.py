"""Image corruptions, for rehearsal. They suit any number of bands and any size.

Each takes images (n, bands, h, w) scaled to 0..1, a strength from 0 to 1 and a generator.
"""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn import functional


def _normal(shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randn(shape, generator=generator)


def _resized(images: Tensor, like: Tensor, mode: str = "bilinear") -> Tensor:
    return functional.interpolate(images, like.shape[2:], mode=mode)


def _shrunk(images: Tensor, factor: float) -> Tensor:
    height, width = images.shape[2:]
    size = (max(1, round(height / factor)), max(1, round(width / factor)))
    return functional.adaptive_avg_pool2d(images, size)


def _scaled_to_size(images: Tensor, share: float) -> float:
    """An amount that grows more slowly than the image, as a network's tolerance does."""
    return share * math.sqrt(min(images.shape[2:]))


def _box_blur(images: Tensor, height: int, width: int) -> Tensor:
    margins = ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2)
    padded = functional.pad(images, margins, "replicate")
    return functional.avg_pool2d(padded, (height, width), stride=1)


def _smooth_noise(images: Tensor, bands: int, cells: int, generator: Generator) -> Tensor:
    """Smooth random values, one map for each image."""
    return _resized(_normal((len(images), bands, cells, cells), generator), images)


def _warp(images: Tensor, matrix: Tensor, shift: Tensor | float = 0.0) -> Tensor:
    grid = functional.affine_grid(matrix.expand(len(images), 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid + shift, padding_mode="reflection", align_corners=False)


def _some_bands(images: Tensor, generator: Generator) -> Tensor:
    """A mask (1, bands, 1, 1) of a third of the bands: the same ones each time for one generator."""
    order = torch.randperm(images.shape[1], generator=Generator().manual_seed(generator.initial_seed()))
    return (order < max(1, images.shape[1] // 3)).view(1, -1, 1, 1)


def gaussian(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return images + _scaled_to_size(images, 0.02) * strength * _normal(images.shape, generator)


def impulse(images: Tensor, strength: float, generator: Generator) -> Tensor:
    chance = torch.rand(images.shape, generator=generator) / _scaled_to_size(images, 0.012 * strength)
    return torch.where(chance < 1, chance.round(), images)


def defocus(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return _resized(_shrunk(images, 1 + _scaled_to_size(images, 0.45 * strength)), images)


def motion(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return _box_blur(images, 1, 2 + round(_scaled_to_size(images, 1.4 * strength)))


def pixelate(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return _resized(_shrunk(images, 1 + _scaled_to_size(images, 0.35 * strength)), images, "nearest")


def compress(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Coarsely rounded cosine transforms of 8 x 8 blocks, as in JPEG."""
    index = torch.arange(8.0)
    basis = functional.normalize(torch.cos(math.pi * index[:, None] * (index + 0.5) / 8), dim=1)
    padded = functional.pad(images, (0, -images.shape[3] % 8, 0, -images.shape[2] % 8), "replicate")
    blocks = padded.unfold(2, 8, 8).unfold(3, 8, 8)
    unit = _scaled_to_size(images, 0.02 * strength) * (1 + (index[:, None] + index) / 2)
    coefficients = basis @ blocks @ basis.T
    blocks = basis.T @ ((coefficients / unit).round() * unit) @ basis
    return blocks.transpose(3, 4).reshape(padded.shape)[:, :, : images.shape[2], : images.shape[3]]


def haze(images: Tensor, strength: float, generator: Generator) -> Tensor:
    opacity = strength * (0.7 + 0.25 * _smooth_noise(images, 1, 5, generator))
    return torch.lerp(images, images.new_tensor(0.8), opacity.clamp(0, 1))


def low_contrast(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return torch.lerp(images.mean(dim=(2, 3), keepdim=True), images, 0.08**strength)


def darken(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return images.clamp(min=0) ** (1 + 1.5 * strength) * (1 - 0.5 * strength)


def recolour(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return torch.lerp(images, images.roll(1, dims=1), 1.5 * strength)


def tint(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Each image gets its own colour cast and saturation."""
    grey = images.mean(dim=1, keepdim=True)
    saturation = (1.2 * strength * _normal((len(images), 1, 1, 1), generator)).exp()
    cast = 0.15 * strength * _smooth_noise(images, images.shape[1], 2, generator)
    return grey + saturation * (images - grey) + cast


def band_fault(images: Tensor, strength: float, generator: Generator) -> Tensor:
    return torch.where(_some_bands(images, generator), images * (1 - strength) + 0.7 * strength, images)


def stripes(images: Tensor, strength: float, generator: Generator) -> Tensor:
    columns = _normal((len(images), 1, 1, images.shape[3]), generator)
    return images + _some_bands(images, generator) * _scaled_to_size(images, 0.03 * strength) * columns


def sketch(images: Tensor, strength: float, generator: Generator) -> Tensor:
    grey = images.mean(dim=1, keepdim=True)
    lines = _box_blur(grey, 5, 5) - grey
    lines = (1 - lines / (2 * lines.std(dim=(2, 3), keepdim=True, correction=0) + 1e-6)).clamp(0, 1)
    return torch.lerp(images, lines, min(1.0, 1.2 * strength))


def paint(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Flat patches of few colours, with ragged edges."""
    levels = 2 + 14 * (1 - strength) ** 2
    ragged = _box_blur(images, 3, 3) + 0.06 * strength * _smooth_noise(images, images.shape[1], 24, generator)
    return (ragged * levels).round() / levels


def restyle(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Keep the layout, and take the amplitude of each spatial frequency from another image."""
    spectrum = torch.fft.rfft2(images)
    amplitude = spectrum.abs()
    mixed = torch.lerp(amplitude, amplitude.roll(1, dims=0), strength)
    return torch.fft.irfft2(spectrum / (amplitude + 1e-6) * mixed, images.shape[2:])


def zoom(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Farther away, and turned."""
    distance = 3**strength
    cos = distance * math.cos(0.6 * strength)
    sin = distance * math.sin(0.6 * strength)
    return _warp(images, torch.tensor([[cos, -sin, 0], [sin, cos, 0]]))


def elastic(images: Tensor, strength: float, generator: Generator) -> Tensor:
    displacement = 0.12 * strength * _smooth_noise(images, 2, 12, generator).permute(0, 2, 3, 1)
    return _warp(images, torch.eye(2, 3), displacement)


def cloud(images: Tensor, strength: float, generator: Generator) -> Tensor:
    opacity = torch.sigmoid(10 * (_smooth_noise(images, 1, 6, generator) - 1.2 * (1 - strength)))
    return torch.lerp(images, images.new_tensor(0.95), opacity)


def clutter(images: Tensor, strength: float, generator: Generator) -> Tensor:
    """Parts of another image."""
    opacity = torch.sigmoid(10 * (_smooth_noise(images, 1, 4, generator) - (1 - strength)))
    return torch.lerp(images, images.roll(1, dims=0), opacity)


type Corruption = Callable[[Tensor, float, Generator], Tensor]

FAMILIES: dict[str, tuple[Corruption, ...]] = {
    "noise": (gaussian, impulse),
    "blur": (defocus, motion),
    "resolution": (pixelate, compress),
    "light": (haze, low_contrast, darken),
    "colour": (recolour, tint),
    "band fault": (band_fault, stripes),
    "style": (sketch, paint, restyle),
    "geometry": (zoom, elastic),
    "occlusion": (cloud, clutter),
}


def corrupt(
    images: Tensor, corruption: Corruption, strength: float, span: tuple[float, float], generator: Generator
) -> Tensor:
    """Apply `corruption` to float `images` whose usual values lie within `span`."""
    low, high = span
    width = (high - low) or 1.0
    scaled = ((images - low) / width).contiguous()
    corrupted = corruption(scaled, strength, generator)
    return corrupted.clamp(scaled.min().clamp(max=0), scaled.max().clamp(min=1)) * width + low
