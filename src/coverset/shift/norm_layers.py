"""Fit a copy of a model's norm layers to new images: by their statistics, or by minimising entropy."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError
from coverset.core.kinds import is_probability
from coverset.data.sources import open_source
from coverset.execution.inference import reader_for
from coverset.execution.reading import Reader
from coverset.models.model import Model
from coverset.models.network import Network, check_model
from coverset.models.preprocessing import as_float
from coverset.models.runner import logits_of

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


class _Aligned(nn.Module):
    """A module behind a correction of each band, and before one of each output."""

    def __init__(self, module: nn.Module, stretch: torch.Tensor, shift: torch.Tensor) -> None:
        super().__init__()
        self.module = module
        self.stretch, self.shift = (nn.Buffer(each.view(1, -1, 1, 1)) for each in (stretch, shift))
        self.bias = nn.Buffer(shift.new_zeros(()))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return logits_of(self.module(images * self.stretch + self.shift)) + self.bias


def _batch_norms(module: nn.Module) -> list[Any]:
    return [
        each
        for each in module.modules()
        if isinstance(each, nn.BatchNorm2d) and each.running_mean is not None
    ]


def _visit(
    model: Model, module: nn.Module, batch: torch.Tensor, visit: Callable[[int, Any, torch.Tensor], Any]
) -> torch.Tensor:
    """The mean output of `module`. `visit` is called before each early batch norm, with its number and input."""
    layers = _batch_norms(module)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, given, number=number: visit(number, layer, given[0]))
        for number, layer in enumerate(layers[: round(_EARLY_SHARE * len(layers))])
    ]
    with (
        torch.no_grad(),
        torch.autocast(model.device.type, torch.bfloat16, enabled=model.precision == "bfloat16"),
    ):
        outputs = logits_of(module(batch))
    for hook in hooks:
        hook.remove()
    return outputs.mean(dim=0)


def _moments(given: torch.Tensor) -> torch.Tensor:
    """Each channel's mean and spread (2, channels)."""
    values = given.movedim(1, -1).flatten(0, -2)
    values = values[:: 1 + 2 * (len(values) // 40_000)].float()
    return torch.stack([values.mean(dim=0), (values.var(dim=0, correction=0) + 1e-5).sqrt()])


def _correction(given: torch.Tensor, usual: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The stretch and shift that give each channel its usual moments."""
    (mean, spread), (usual_mean, usual_spread) = _moments(given), torch.tensor(usual).to(given.device)
    stretch = (usual_spread / spread).clamp(0.1, 10)  # a silent channel must not be amplified without limit
    return stretch, usual_mean - stretch * mean


def norm_statistics(model: Model, images: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """What `align` restores: the mean output, the input's moments, and those at each early batch norm."""
    batch, found = _batch(model, images[: 2 * ALIGNED_IMAGES]), {}
    module = copy.deepcopy(model.module).to(model.device)
    mean = _visit(model, module, batch, lambda number, _, given: found.update({number: _moments(given)}))
    layers = (found.get(number, mean[:0]) for number in range(len(_batch_norms(module))))
    return [each.cpu().numpy() for each in (mean, _moments(batch), *layers)]


def align(model: Model, images: Sequence[torch.Tensor], reference: Sequence[np.ndarray]) -> Model:
    """A copy whose input and early batch norms give these images the moments of the reference images.

    Layer norms keep no statistics of the data, so a model without batch norm has its mean logits restored.
    """
    usual_output, usual_input, *usual = reference
    batch = _batch(model, images[:ALIGNED_IMAGES])
    module = _Aligned(copy.deepcopy(model.module).to(model.device), *_correction(batch, usual_input))

    def correct(number: int, layer: Any, given: torch.Tensor) -> None:
        stretch, shift = _correction(given, usual[number])
        layer.running_mean = (layer.running_mean - shift) / stretch
        layer.running_var = (layer.running_var + layer.eps) / stretch**2 - layer.eps

    mean = _visit(model, module, batch, correct)
    if not usual and not is_probability(usual_output[None])[0]:
        module.bias.data = (torch.tensor(usual_output).to(mean.device) - mean).nan_to_num(0, 0, 0)
    return model.tuned(module, "statistics")


def minimise_entropy(model: Network, images: Any, *, image_bands: Any = None) -> Model:
    """A copy of `model` whose norm layers have made one pass of entropy minimisation over up to 1,024 images.

    Its outputs are for `adapt(method="eacp")`. `model` is not changed.
    """
    model, source = check_model(model).in_torch(), open_source(images, image_bands=image_bands)
    sample = read_sample(model, reader_for(model, source), _TENT_IMAGES)
    if len(sample) < 2:
        raise CoversetError("Minimising entropy needs at least two images that can be read.")
    module = copy.deepcopy(model.module).to(model.device).requires_grad_(False)
    kinds = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)
    if not (
        layers := [
            layer for layer in module.modules() if isinstance(layer, kinds) and layer.weight is not None
        ]
    ):
        raise CoversetError("The model has no norm layer with weights, so there is nothing in it to adapt.")
    for layer in layers:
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
