"""The settings that give a network the pixels that its Hugging Face image processor gives.

Noise and gradients must pass through the preprocessing, so the processor itself cannot be used. Its
configuration does not tell what it does either, since each class reads that in its own way. So it is run on
probe images: flat ones show its normalisation, and random ones show which resizing it does.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image

from coverset.core.steps import INTERPOLATIONS, kept_share
from coverset.models.preprocessing import Preprocessing
from coverset.models.settings import MissingSettingError, Settings, first_line

# Wide and tall, enlarged and shrunk, with odd and even margins.
_PROBE_SHAPES = ((97, 131), (150, 83), (64, 64), (413, 290), (303, 457))
# The mean gap that is put down to rounding, where 1 is white. Any other resizing is several times as far.
_TOLERANCE = 1 / 255
# The share that LeViT's processor keeps, which its configuration does not state.
_IMAGENET_CROP = 224 / 256

_REMEDY = (
    "Give size, fit, interpolation, mean and std in the model's settings, or wrap the model in a function "
    "and name that as py:FILE.py:FUNCTION."
)


def processor_settings(processor: Any, bands: int, source: str, given: Settings) -> Settings:
    """The settings that reproduce `processor`, for a network that takes `bands`.

    Raises:
        MissingSettingError: none do, and `given` does not say what to do instead.
    """
    config = processor.to_dict()
    means = config.get("image_mean")
    probe_bands = len(means) if isinstance(means, list | tuple) and len(means) > 1 else bands
    rng = np.random.default_rng(0)
    probes = [rng.integers(0, 256, (probe_bands, *shape), dtype=np.uint8) for shape in _PROBE_SHAPES]
    try:
        normalisation = _normalisation(processor, probe_bands)
        expected = [_process(processor, probe) for probe in probes]
    except Exception as error:  # any processor's code
        raise MissingSettingError(
            f"The image processor of {source} cannot be reproduced: {first_line(error)}. {_REMEDY}"
        ) from None
    values = _in_file_units(normalisation, config, bands)
    if values is None and not given.keys() >= {"mean", "std"}:
        raise MissingSettingError(
            f"The image processor of {source} does not say how to normalise the network's {bands} bands. "
            "Give their mean and std in the model's settings."
        )
    for resizing in _resizings(config, expected):
        steps = Preprocessing(**resizing, **normalisation)
        if all(_agrees(steps, probe, pixels) for probe, pixels in zip(probes, expected, strict=True)):
            return resizing | (values or {})
    raise MissingSettingError(
        f"{type(processor).__name__} of {source} prepares images in a way that cannot be reproduced. {_REMEDY}"
    )


def _process(processor: Any, pixels: np.ndarray) -> torch.Tensor:
    """What `processor` makes of 8-bit `pixels` (bands, h, w)."""
    bands_last = np.ascontiguousarray(pixels.transpose(1, 2, 0))
    if len(pixels) == 3:
        result = processor(Image.fromarray(bands_last), return_tensors="pt")
    else:
        result = processor(bands_last, input_data_format="channels_last", return_tensors="pt")
    (image,) = result["pixel_values"]
    if image.ndim != 3 or len(image) != len(pixels):
        raise ValueError(f"it makes shape {tuple(image.shape)} of an image with {len(pixels)} bands")
    return image.float()


def _normalisation(processor: Any, bands: int) -> Settings:
    """The mean, std and band order that take 0..1 to the processor's values."""

    def of_flat(colour: np.ndarray) -> np.ndarray:
        image = _process(processor, np.tile(colour.astype(np.uint8)[:, None, None], (1, 32, 32)))
        return image[:, image.shape[1] // 2, image.shape[2] // 2].double().numpy()

    black = of_flat(np.zeros(bands))
    white = of_flat(np.full(bands, 255))
    first_band = of_flat(255 * np.eye(bands)[0])
    if not (white > black).all():
        raise ValueError("it does not make white brighter than black")
    reverse_bands = bool(first_band[0] == black[0])
    order = slice(None, None, -1 if reverse_bands else 1)
    std = 1 / (white - black)
    return {
        "mean": _rounded(-black * std)[order],
        "std": _rounded(std)[order],
        "reverse_bands": reverse_bands,
    }


def _rounded(values: np.ndarray) -> list[float]:
    """Six digits leave out float32's rounding, which may differ between machines."""
    return [float(f"{value:.6g}") + 0.0 for value in values]


def _in_file_units(normalisation: Settings, config: dict[str, Any], bands: int) -> Settings | None:
    """The normalisation with its bands and units. The probes had 8 bits, but files may have more.

    None if the processor is not made for these bands, or leaves their units open.
    """
    if len(normalisation["mean"]) != bands:
        return None
    settings = normalisation | ({"bands": "rgb"} if bands == 3 else {})
    full_scale = 1 / (config.get("rescale_factor") or 1 / 255) if config.get("do_rescale", True) else 1
    if full_scale > 256:
        for name in ("mean", "std"):
            settings[name] = _rounded(np.array(settings[name]) * 255 / full_scale)
        return settings | {"scale": full_scale}
    if bands > 3 and round(full_scale) != 255:
        return None
    return settings | {"value_range": (0, 1)}


def _resizings(config: dict[str, Any], expected: list[torch.Tensor]) -> Iterator[Settings]:
    """The ways in which a processor may have made the probes into `expected`."""
    yield {}
    height, width = expected[0].shape[1:]
    size = (height, width)
    for interpolation, resized in product(INTERPOLATIONS, _sizes_before_crop(config, size)):
        crop = kept_share(size, resized)
        common: Settings = {"size": size, "crop": crop, "interpolation": interpolation}
        if Preprocessing(size=size, crop=crop).size_before_crop != resized:
            common["resize_to"] = resized
        even_margins = (resized[0] - height) % 2 == 0 and (resized[1] - width) % 2 == 0
        yield common | {"fit": "squash", "crop_rounding": "nearest" if even_margins else "down"}
        yield common | {"fit": "center", "crop_rounding": "down"}
        if "resize_to" not in common:
            yield common | {"fit": "square", "crop_rounding": "down"}


def _sizes_before_crop(config: dict[str, Any], size: tuple[int, int]) -> list[tuple[int, int]]:
    stated = [_sides(config.get(name)) or size for name in ("size", "crop_size", "resize_short")]
    height, width = stated[0]
    shares = (config.get("crop_pct") or 1, _IMAGENET_CROP)
    enlarged = [(int(height / share), int(width / share)) for share in shares]
    return list(dict.fromkeys(stated + enlarged))


def _sides(size: Any) -> tuple[int, int] | None:
    """The height and width of a size in a processor's configuration."""
    if isinstance(size, dict):
        if size.get("height") and size.get("width"):
            return size["height"], size["width"]
        size = size.get("shortest_edge")
    return (size, size) if isinstance(size, int) else None


def _agrees(steps: Preprocessing, probe: np.ndarray, expected: torch.Tensor) -> bool:
    (found,) = steps.normalise(steps.resize(torch.from_numpy(probe)[None]))
    if found.shape != expected.shape:
        return False
    std = torch.tensor(steps.std[::-1] if steps.reverse_bands else steps.std)
    gaps = (found - expected).abs().mean(dim=(1, 2)) * std
    return bool(gaps.max() < _TOLERANCE)
