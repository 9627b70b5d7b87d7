"""Fit a copy of a model's norm layers to new images: by their statistics, or by minimising entropy."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError
from coverset.core.given import BandNames, Images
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
_TENT_IMAGES = 1024
_TENT_BATCH = 64
_TENT_RATE = 2.5e-4


def read_sample(model: Model, reader: Reader, most: int) -> list[torch.Tensor]:
    """Up to `most` resized images, from all over the source: a folder lists its images class by class."""
    chosen = np.random.default_rng(0).permutation(len(reader.source))[:most].tolist()
    return [model.preprocessing.resize(image.pixels[None])[0].clone() for image in reader.read(chosen)]


def _batch(model: Model, images: Sequence[torch.Tensor]) -> torch.Tensor:
    """One batch of the images that have the first one's shape."""
    alike = [as_float(image) for image in images if image.shape == images[0].shape]
    batch = model.preprocessing.normalise(torch.stack(alike).to(model.device))
    return batch.contiguous(memory_format=torch.channels_last)


def _autocast(model: Model) -> torch.autocast:
    return torch.autocast(model.device.type, torch.bfloat16, enabled=model.precision == "bfloat16")


class _Correction(NamedTuple):
    """Each channel is multiplied by its `gain`, and then gets its `offset`."""

    gain: torch.Tensor
    offset: torch.Tensor


class _Aligned(nn.Module):
    """A module behind a correction of each band, and before one of each output."""

    def __init__(self, module: nn.Module, correction: _Correction) -> None:
        super().__init__()
        self.module = module
        self.gain = nn.Buffer(correction.gain.view(1, -1, 1, 1))
        self.offset = nn.Buffer(correction.offset.view(1, -1, 1, 1))
        self.bias = nn.Buffer(correction.offset.new_zeros(()))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return logits_of(self.module(images * self.gain + self.offset)) + self.bias


def _batch_norms(module: nn.Module) -> list[nn.BatchNorm2d]:
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    return [layer for layer in norms if layer.running_mean is not None]


def _mean_output(
    model: Model, module: nn.Module, batch: torch.Tensor, visit: Callable[[int, Any, torch.Tensor], None]
) -> torch.Tensor:
    """Run `module`. `visit` is called before each early batch norm, with its number, itself and its input."""

    def before(number: int, layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        visit(number, layer, inputs[0])

    layers = _batch_norms(module)
    early = layers[: round(_EARLY_SHARE * len(layers))]
    hooks = [layer.register_forward_pre_hook(partial(before, number)) for number, layer in enumerate(early)]
    with torch.no_grad(), _autocast(model):
        outputs = logits_of(module(batch))
    for hook in hooks:
        hook.remove()
    return outputs.mean(dim=0)


def _moments(features: torch.Tensor) -> torch.Tensor:
    """Each channel's mean and standard deviation (2, channels)."""
    values = features.movedim(1, -1).flatten(0, -2)
    values = values[:: 1 + 2 * (len(values) // 40_000)].float()
    return torch.stack([values.mean(dim=0), (values.var(dim=0, correction=0) + 1e-5).sqrt()])


def _correction(features: torch.Tensor, reference: np.ndarray) -> _Correction:
    """What gives each channel the `reference` moments."""
    mean, std = _moments(features)
    reference_mean, reference_std = torch.tensor(reference).to(features.device)
    gain = (reference_std / std).clamp(0.1, 10)  # a silent channel must not be amplified without limit
    return _Correction(gain, reference_mean - gain * mean)


def norm_statistics(model: Model, images: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """What `align` restores: the mean output, the input's moments, and those at each early batch norm."""
    batch = _batch(model, images[: 2 * ALIGNED_IMAGES])
    module = copy.deepcopy(model.module).to(model.device)
    moments: dict[int, torch.Tensor] = {}

    def measure(number: int, _: nn.Module, features: torch.Tensor) -> None:
        moments[number] = _moments(features)

    mean_output = _mean_output(model, module, batch, measure)
    of_layers = [moments.get(number, mean_output[:0]) for number in range(len(_batch_norms(module)))]
    return [each.cpu().numpy() for each in (mean_output, _moments(batch), *of_layers)]


def align(model: Model, images: Sequence[torch.Tensor], reference: Sequence[np.ndarray]) -> Model:
    """A copy whose input and early batch norms give these images the moments of the reference images.

    Layer norms keep no statistics of the data, so a model without batch norm has its mean logits restored.
    """
    reference_output, reference_input, *reference_layers = reference
    batch = _batch(model, images[:ALIGNED_IMAGES])
    module = _Aligned(copy.deepcopy(model.module).to(model.device), _correction(batch, reference_input))

    def correct(number: int, layer: Any, features: torch.Tensor) -> None:
        gain, offset = _correction(features, reference_layers[number])
        layer.running_mean = (layer.running_mean - offset) / gain
        layer.running_var = (layer.running_var + layer.eps) / gain**2 - layer.eps

    mean_output = _mean_output(model, module, batch, correct)
    if not reference_layers and not is_probability(reference_output[None])[0]:
        gap = torch.tensor(reference_output).to(mean_output.device) - mean_output
        module.bias.data = gap.nan_to_num(0, 0, 0)
    return model.tuned(module, "statistics")


def minimise_entropy(model: Network, images: Images, *, image_bands: BandNames | None = None) -> Model:
    """Make one pass of entropy minimisation over up to 1,024 images, on a copy of the model's norm layers.

    Args:
        model: a torch model. It is not changed.
        images: the new images, in any form that `infer` takes.
        image_bands: as for `infer`.

    Returns:
        The fitted copy. Its outputs are for `adapt(method="eacp")`.

    Raises:
        CoversetError: fewer than two images can be read, or the model has no norm layer with weights.
    """
    model = check_model(model).in_torch()
    source = open_source(images, image_bands=image_bands)
    sample = read_sample(model, reader_for(model, source), _TENT_IMAGES)
    if len(sample) < 2:
        raise CoversetError("Minimising entropy needs at least two images that can be read.")
    module = copy.deepcopy(model.module).to(model.device)
    optimiser = torch.optim.SGD(_unfreeze_norms_only(module), _TENT_RATE, momentum=0.9)
    for rows in np.array_split(np.arange(len(sample)), max(1, len(sample) // _TENT_BATCH)):
        with torch.enable_grad(), _autocast(model):
            logits = logits_of(module(_batch(model, [sample[row] for row in rows])))
            loss = torch.distributions.Categorical(logits=logits).entropy().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model.tuned(module, "entropy")


def _unfreeze_norms_only(module: nn.Module) -> list[nn.Parameter]:
    """The norm layers' parameters, which alone then have gradients."""
    kinds = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)
    layers = [layer for layer in module.modules() if isinstance(layer, kinds) and layer.weight is not None]
    if not layers:
        raise CoversetError("The model has no norm layer with weights, so there is nothing in it to adapt.")
    module.requires_grad_(False)
    for layer in layers:
        layer.requires_grad_()
        if isinstance(layer, nn.BatchNorm2d):  # take the statistics from these images alone
            layer.train().reset_running_stats()
            layer.momentum = None
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
