"""Ways to spoil images, for rehearsal. They suit any number of bands and any size.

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
    height, width = (max(1, round(side / factor)) for side in images.shape[2:])
    return functional.adaptive_avg_pool2d(images, (height, width))


def _reach(images: Tensor, share: float) -> float:
    """A length in pixels that grows more slowly than the image, as a network's tolerance does."""
    return share * math.sqrt(min(images.shape[2:]))


def _box(images: Tensor, height: int, width: int) -> Tensor:
    padded = functional.pad(
        images, ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2), "replicate"
    )
    return functional.avg_pool2d(padded, (height, width), stride=1)


def _field(images: Tensor, bands: int, cells: int, generator: Generator) -> Tensor:
    """Smooth random values, one map for each image."""
    return _resized(_normal((len(images), bands, cells, cells), generator), images)


def _warp(images: Tensor, matrix: Tensor, shift: Tensor | float = 0.0) -> Tensor:
    grid = functional.affine_grid(matrix.expand(len(images), 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid + shift, padding_mode="reflection", align_corners=False)


def _some_bands(images: Tensor, generator: Generator) -> Tensor:
    """A mask (1, bands, 1, 1) of a third of the bands: the same ones each time for one generator."""
    order = torch.randperm(images.shape[1], generator=Generator().manual_seed(generator.initial_seed()))
    return (order < max(1, images.shape[1] // 3)).view(1, -1, 1, 1)


def gaussian(x: Tensor, s: float, g: Generator) -> Tensor:
    return x + _reach(x, 0.02) * s * _normal(x.shape, g)


def impulse(x: Tensor, s: float, g: Generator) -> Tensor:
    chance = torch.rand(x.shape, generator=g) / _reach(x, 0.012 * s)
    return torch.where(chance < 1, chance.round(), x)


def defocus(x: Tensor, s: float, g: Generator) -> Tensor:
    return _resized(_shrunk(x, 1 + _reach(x, 0.45 * s)), x)


def motion(x: Tensor, s: float, g: Generator) -> Tensor:
    return _box(x, 1, 2 + round(_reach(x, 1.4 * s)))


def pixelate(x: Tensor, s: float, g: Generator) -> Tensor:
    return _resized(_shrunk(x, 1 + _reach(x, 0.35 * s)), x, "nearest")


def compress(x: Tensor, s: float, g: Generator) -> Tensor:
    """Coarsely rounded cosine transforms of 8 x 8 blocks, as in JPEG."""
    steps = torch.arange(8.0)
    basis = functional.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / 8), dim=1)
    padded = functional.pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8), "replicate")
    blocks = padded.unfold(2, 8, 8).unfold(3, 8, 8)
    unit = _reach(x, 0.02 * s) * (1 + (steps[:, None] + steps) / 2)
    blocks = basis.T @ (((basis @ blocks @ basis.T) / unit).round() * unit) @ basis
    return blocks.transpose(3, 4).reshape(padded.shape)[:, :, : x.shape[2], : x.shape[3]]


def haze(x: Tensor, s: float, g: Generator) -> Tensor:
    return torch.lerp(x, x.new_tensor(0.8), (s * (0.7 + 0.25 * _field(x, 1, 5, g))).clamp(0, 1))


def low_contrast(x: Tensor, s: float, g: Generator) -> Tensor:
    return torch.lerp(x.mean(dim=(2, 3), keepdim=True), x, 0.08**s)


def darken(x: Tensor, s: float, g: Generator) -> Tensor:
    return x.clamp(min=0) ** (1 + 1.5 * s) * (1 - 0.5 * s)


def recolour(x: Tensor, s: float, g: Generator) -> Tensor:
    return torch.lerp(x, x.roll(1, dims=1), 1.5 * s)


def tint(x: Tensor, s: float, g: Generator) -> Tensor:
    """Each image gets its own colour cast and saturation."""
    grey = x.mean(dim=1, keepdim=True)
    saturation = (1.2 * s * _normal((len(x), 1, 1, 1), g)).exp()
    return grey + saturation * (x - grey) + 0.15 * s * _field(x, x.shape[1], 2, g)


def band_fault(x: Tensor, s: float, g: Generator) -> Tensor:
    return torch.where(_some_bands(x, g), x * (1 - s) + 0.7 * s, x)


def stripes(x: Tensor, s: float, g: Generator) -> Tensor:
    return x + _some_bands(x, g) * _reach(x, 0.03 * s) * _normal((len(x), 1, 1, x.shape[3]), g)


def sketch(x: Tensor, s: float, g: Generator) -> Tensor:
    grey = x.mean(dim=1, keepdim=True)
    lines = _box(grey, 5, 5) - grey
    lines = (1 - lines / (2 * lines.std(dim=(2, 3), keepdim=True, correction=0) + 1e-6)).clamp(0, 1)
    return torch.lerp(x, lines, min(1.0, 1.2 * s))


def paint(x: Tensor, s: float, g: Generator) -> Tensor:
    """Flat patches of few colours, with ragged edges."""
    levels = 2 + 14 * (1 - s) ** 2
    return ((_box(x, 3, 3) + 0.06 * s * _field(x, x.shape[1], 24, g)) * levels).round() / levels


def restyle(x: Tensor, s: float, g: Generator) -> Tensor:
    """Keep the layout, and take the strength of each spatial frequency from another image."""
    spectrum = torch.fft.rfft2(x)
    size = spectrum.abs()
    return torch.fft.irfft2(spectrum / (size + 1e-6) * torch.lerp(size, size.roll(1, dims=0), s), x.shape[2:])


def zoom(x: Tensor, s: float, g: Generator) -> Tensor:
    """Farther away, and turned."""
    cos, sin = (3**s * turn(0.6 * s) for turn in (math.cos, math.sin))
    return _warp(x, torch.tensor([[cos, -sin, 0], [sin, cos, 0]]))


def elastic(x: Tensor, s: float, g: Generator) -> Tensor:
    return _warp(x, torch.eye(2, 3), 0.12 * s * _field(x, 2, 12, g).permute(0, 2, 3, 1))


def cloud(x: Tensor, s: float, g: Generator) -> Tensor:
    return torch.lerp(x, x.new_tensor(0.95), torch.sigmoid(10 * (_field(x, 1, 6, g) - 1.2 * (1 - s))))


def clutter(x: Tensor, s: float, g: Generator) -> Tensor:
    """Parts of another image."""
    return torch.lerp(x, x.roll(1, dims=0), torch.sigmoid(10 * (_field(x, 1, 4, g) - 1.0 * (1 - s))))


Corruption = Callable[[Tensor, float, Generator], Tensor]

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
    images: Tensor, how: Corruption, strength: float, span: tuple[float, float], g: Generator
) -> Tensor:
    """Apply `how` to float `images` whose usual values lie within `span`."""
    low, width = span[0], (span[1] - span[0]) or 1.0
    scaled = ((images - low) / width).contiguous()
    return how(scaled, strength, g).clamp(scaled.min().clamp(max=0), scaled.max().clamp(min=1)) * width + low
