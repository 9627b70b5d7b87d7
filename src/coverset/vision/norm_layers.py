"""Fit a copy of a model's norm layers to new images: by their statistics, or by minimising entropy."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError
from coverset.io.sources import open_source
from coverset.vision.inference import reader_for
from coverset.vision.model import Model
from coverset.vision.network import check_model
from coverset.vision.preprocessing import as_float
from coverset.vision.reading import Reader
from coverset.vision.runner import logits_of

# Late layers' statistics follow the mix of classes, which is not a fault to remove.
_EARLY_SHARE = 0.7
ALIGNED_IMAGES = 128
# Tent's settings (Wang et al. 2021).
_TENT_IMAGES, _TENT_BATCH, _TENT_RATE = 1024, 64, 2.5e-4


def read_sample(model: Model, reader: Reader, most: int) -> list[torch.Tensor]:
    """Up to `most` resized images, from all over the source: a folder lists its images class by class."""
    chosen = np.random.default_rng(0).permutation(len(reader.source))[:most].tolist()
    return [model.preprocessing.resize(image.pixels[None])[0].clone() for image in reader.read(chosen)]


def _batch(model: Model, images: Sequence[torch.Tensor]) -> torch.Tensor:
    """One batch of the images that have the first one's shape."""
    alike = [as_float(image) for image in images if image.shape == images[0].shape]
    batch = model.preprocessing.normalise(torch.stack(alike).to(model.device))
    return batch.contiguous(memory_format=torch.channels_last)


def _norms(module: nn.Module) -> list[Any]:
    layers: list[Any] = [
        layer
        for layer in module.modules()
        if (isinstance(layer, nn.BatchNorm2d) and layer.running_mean is not None)
        or (isinstance(layer, nn.LayerNorm) and layer.bias is not None and layer.weight.ndim == 1)
    ]
    if not layers:
        raise CoversetError("The model has no batch norm or layer norm, so there is nothing in it to adapt.")
    return layers


def _visit(
    model: Model, images: Sequence[torch.Tensor], visit: Callable[[int, Any, torch.Tensor], Any]
) -> nn.Module:
    """Run a copy of the module, and call `visit` before each early norm layer with its number and input."""
    module = copy.deepcopy(model.module).to(model.device)
    layers = _norms(module)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, given, number=number: visit(number, layer, given[0]))
        for number, layer in enumerate(layers[: max(1, round(_EARLY_SHARE * len(layers)))])
    ]
    with (
        torch.no_grad(),
        torch.autocast(model.device.type, torch.bfloat16, enabled=model.precision == "bfloat16"),
    ):
        module(_batch(model, images[:ALIGNED_IMAGES]))
    for hook in hooks:
        hook.remove()
    return module


def _moments(layer: Any, given: torch.Tensor) -> torch.Tensor:
    """Each channel's mean and spread (2, channels): of a batch norm's input, or of a layer norm's output."""
    if isinstance(layer, nn.LayerNorm):
        given = layer.forward(given)
    values = given.movedim(1, -1) if given.ndim == 4 and _channels_first(layer, given) else given
    values = values.reshape(-1, values.shape[-1])
    values = values[:: 1 + 2 * (len(values) // 40_000)].float()
    return torch.stack([values.mean(dim=0), (values.var(dim=0, correction=0) + 1e-5).sqrt()])


def _channels_first(layer: Any, given: torch.Tensor) -> bool:
    return (
        isinstance(layer, nn.BatchNorm2d)
        or "2d" in type(layer).__name__
        or given.shape[-1] != len(layer.weight)
    )


def norm_statistics(model: Model, images: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """What `align` restores: the moments at each early norm layer on these images."""
    found: dict[int, np.ndarray] = {}
    _visit(
        model,
        images,
        lambda number, layer, given: found.update({number: _moments(layer, given).cpu().numpy()}),
    )
    return [found.get(number, np.empty(0)) for number in range(max(found) + 1)]


def align(model: Model, images: Sequence[torch.Tensor], reference: Sequence[np.ndarray]) -> Model:
    """A copy whose early norm layers give these images the moments that the reference images had."""

    def correct(number: int, layer: Any, given: torch.Tensor) -> None:
        (mean, spread), (usual_mean, usual_spread) = (
            _moments(layer, given),
            torch.tensor(reference[number]).to(given.device),
        )
        # A channel that has fallen silent must not be amplified without limit.
        stretch = (usual_spread / spread).clamp(0.1, 10)
        if isinstance(layer, nn.LayerNorm):
            layer.weight.data = layer.weight * stretch
            layer.bias.data = (layer.bias - mean) * stretch + usual_mean
        else:
            layer.running_mean = (layer.running_mean - usual_mean) / stretch + mean
            layer.running_var = (layer.running_var + layer.eps) / stretch**2 - layer.eps

    return model.tuned(_visit(model, images, correct), "statistics")


def minimise_entropy(model: Model, images: Any, *, image_bands: Any = None) -> Model:
    """A copy of `model` whose norm layers have made one pass of entropy minimisation over up to 1,024 images.

    Its outputs are for `adapt(method="eacp")`. `model` is not changed.
    """
    model, source = check_model(model).in_torch(), open_source(images)
    sample = read_sample(model, reader_for(model, source, image_bands), _TENT_IMAGES)
    if len(sample) < 2:
        raise CoversetError("Minimising entropy needs at least two images that can be read.")
    module = copy.deepcopy(model.module).to(model.device).requires_grad_(False)
    for layer in _norms(module):
        layer.requires_grad_()
        if isinstance(layer, nn.BatchNorm2d):  # take the statistics from these images alone
            layer.train().reset_running_stats()
            layer.momentum = None
    optimiser = torch.optim.SGD([p for p in module.parameters() if p.requires_grad], _TENT_RATE, momentum=0.9)
    for rows in np.array_split(np.arange(len(sample)), max(1, len(sample) // _TENT_BATCH)):
        with (
            torch.enable_grad(),
            torch.autocast(model.device.type, torch.bfloat16, enabled=model.precision == "bfloat16"),
        ):
            logits = logits_of(module(_batch(model, [sample[row] for row in rows])))
            loss = torch.distributions.Categorical(logits=logits).entropy().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model.tuned(module, "entropy")
