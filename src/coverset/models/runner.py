"""The fast path: folded batch norm, channels-last, and bf16 or int8 with the last layer in float32.

Any module may arrive here, so each rewrite is tried on real images and kept only if the outputs agree.
"""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from coverset.core.errors import CoversetError, listing
from coverset.models.int8 import quantise

_MATRIX_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.Linear)
_WIDEST_EMBEDDING = 4096
# Several threads run one network, and each must get its own batch's embedding.
_local = threading.local()


class _Call(NamedTuple):
    """One layer's turn in a forward pass."""

    layer: nn.Module
    input: object
    output: object


def logits_of(result: Any) -> torch.Tensor:
    """The logits (n, classes) in what a module returns."""
    if isinstance(result, Mapping):
        if "logits" not in result:
            raise CoversetError(f'The model returns {listing(result)}, but no "logits". Return those alone.')
        result = result["logits"]
    result = getattr(result, "logits", result)
    if isinstance(result, tuple | list):
        result = result[0]
    if not isinstance(result, torch.Tensor) or result.shape[2:].numel() > 1:
        found = f"shape {tuple(result.shape)}" if isinstance(result, torch.Tensor) else type(result).__name__
        raise CoversetError(f"The model must return outputs of shape (images, classes), not {found}.")
    if not result.is_floating_point() and result.shape[1:].numel() == 1:
        raise CoversetError("The model returns labels. It must return a logit or probability for each class.")
    return result.reshape(*result.shape[:1] or [1], -1).float()


class Runner:
    """A private copy of `module`, made fast. `probe` is a small batch of its input."""

    def __init__(self, module: nn.Module, probe: torch.Tensor, bf16: bool) -> None:
        self.module = copy.deepcopy(module).to(probe.device).requires_grad_(False)
        self.layout = torch.contiguous_format
        self.bf16 = False
        probe = _with_detail(probe)
        reference = self(probe)[0]
        self._try_folding(probe, reference)
        self._try_channels_last(probe, reference)
        self._set_precision(probe, bf16)

    def _agrees(self, probe: torch.Tensor, reference: torch.Tensor) -> bool:
        # cuDNN rounds float32 convolutions to 10 bits, so a sound rewrite differs more there.
        tolerance = (1e-2 if probe.is_cuda else 2e-3) * float(reference.abs().max())
        try:
            return torch.allclose(self(probe)[0], reference, atol=tolerance)
        except RuntimeError, AttributeError:
            return False

    def _try_folding(self, probe: torch.Tensor, reference: torch.Tensor) -> None:
        unfolded = copy.deepcopy(self.module)
        _fold_batch_norms(self.module, _trace(self.module, probe))
        if not self._agrees(probe, reference):
            self.module = unfolded

    def _try_channels_last(self, probe: torch.Tensor, reference: torch.Tensor) -> None:
        convolutions = [layer for layer in self.module.modules() if isinstance(layer, nn.Conv2d)]
        self.layout = torch.channels_last
        if not convolutions or not self._agrees(probe, reference):
            self.layout = torch.contiguous_format
            return
        for layer in convolutions:
            if type(layer) is nn.Conv2d:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    def _set_precision(self, probe: torch.Tensor, bf16: bool) -> None:
        layers = [call.layer for call in _trace(self.module, probe) if isinstance(call.layer, _MATRIX_LAYERS)]
        if layers:
            layers[-1].forward = _in_float32(layers[-1].forward)  # type: ignore[method-assign]
        if bf16 and len(layers) > 1:
            self.bf16 = True
            for layer in set(layers) - {layers[-1]}:
                layer.bfloat16()  # autocast would otherwise convert these weights at every call

    def __call__(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits (n, classes), and the last layer's input (n, features), which may have no features."""
        if batch.is_cuda and (spare := _usual_size(len(batch)) - len(batch)):
            logits, embedding = self(torch.cat([batch, batch[:spare]]))
            return logits[: len(batch)], embedding[: len(batch)]
        _local.embedding = None
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=self.bf16):
            logits = logits_of(self.module(batch.contiguous(memory_format=self.layout)))
        embedding = _local.embedding
        if len(batch) == 1 and (len(logits) > 1 or (embedding is not None and embedding.ndim < 2)):
            logits, embedding = self(torch.cat([batch, batch]))  # the module's squeeze() took the batch away
            return logits[:1], embedding[:1]
        if embedding is None or len(embedding) != len(batch) or embedding[0].numel() > _WIDEST_EMBEDDING:
            return logits, logits[:, :0]
        return logits, embedding.flatten(1) if embedding.shape[2:].numel() == 1 else logits[:, :0]


def in_int8(module: nn.Module, like: torch.Tensor) -> Runner:
    """A runner in int8 for batches `like` this one. It is made on noise, so that no image shapes it."""
    noise = torch.randn(2, *like.shape[1:], generator=torch.Generator().manual_seed(0))
    runner = Runner(module, noise, bf16=False)
    inputs: dict[nn.Module, list[torch.Tensor]] = {}
    for call in _trace(runner.module, noise):
        if isinstance(call.layer, _MATRIX_LAYERS) and isinstance(call.input, torch.Tensor):
            inputs.setdefault(call.layer, []).append(call.input)
    inner = list(inputs)[1:-1]  # the first and the last layer are the most sensitive
    quantise({layer: inputs[layer] for layer in inner})
    return runner


def _with_detail(probe: torch.Tensor) -> torch.Tensor:
    """The first images may be blank, and a wrong rewrite could agree on those."""
    waves = torch.arange(probe.numel(), device=probe.device).sin().view(probe.shape)
    return probe + 0.1 * (float(probe.std(correction=0)) or 1.0) * waves


def _usual_size(images: int) -> int:
    """The next power of two. cuDNN takes longer to plan for a new batch size than to run many batches."""
    return 1 << (images - 1).bit_length()


def _in_float32(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def run(features: torch.Tensor) -> torch.Tensor:
        _local.embedding = features.float()
        with torch.autocast(features.device.type, enabled=False):
            return forward(_local.embedding)

    return run


def _trace(module: nn.Module, probe: torch.Tensor) -> list[_Call]:
    """The matrix layers and batch norms, in the order that they ran."""
    calls: list[_Call] = []

    def note(layer: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        calls.append(_Call(layer, inputs[0] if inputs else None, output))

    hooks = [
        layer.register_forward_hook(note)
        for layer in module.modules()
        if isinstance(layer, (*_MATRIX_LAYERS, nn.BatchNorm2d))
    ]
    module(probe.contiguous())
    for hook in hooks:
        hook.remove()
    return calls


def _fold_batch_norms(module: nn.Module, calls: list[_Call]) -> None:
    made_by = {id(call.output): call.layer for call in calls if isinstance(call.layer, nn.Conv2d)}
    names = {layer: name for name, layer in module.named_modules()}
    for call in calls:
        norm = call.layer
        if not isinstance(norm, nn.BatchNorm2d) or norm.running_mean is None or norm.running_var is None:
            continue
        conv = made_by.pop(id(call.input), None)
        if conv is None:
            continue
        conv.weight, conv.bias = nn.utils.fusion.fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's norm layers hold their activation as a child.
        module.set_submodule(names[norm], nn.Sequential(*norm.children()))
    module.requires_grad_(False)
