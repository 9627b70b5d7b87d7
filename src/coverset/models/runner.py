"""The fast path: folded batch norm, channels-last, and bf16 with the last layer in float32.

Any module may arrive here, so each rewrite is tried on real images and kept only if the outputs agree.
"""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from coverset.core.errors import CoversetError

_MATRIX_LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.Linear)
_WIDEST_EMBEDDING = 4096
# Several threads run one network, and each must get its own batch's embedding.
_local = threading.local()


def logits_of(result: Any) -> torch.Tensor:
    """The logits (n, classes) in what a module returns."""
    if isinstance(result, Mapping):
        result = result.get("logits")
    result = getattr(result, "logits", result)
    if isinstance(result, tuple | list):
        result = result[0]
    if not isinstance(result, torch.Tensor) or result.shape[2:].numel() > 1:
        found = f"shape {tuple(result.shape)}" if isinstance(result, torch.Tensor) else type(result).__name__
        raise CoversetError(f"The model must return outputs of shape (images, classes), not {found}.")
    return result.reshape(*result.shape[:1] or [1], -1).float()


class Runner:
    """A private copy of `module`, made fast. `probe` is a small batch of its input."""

    def __init__(self, module: nn.Module, probe: torch.Tensor, bf16: bool) -> None:
        self.module = copy.deepcopy(module).to(probe.device).requires_grad_(False)
        self.layout = torch.contiguous_format
        self.bf16 = False
        probe = probe + 0.1 * probe.std() * torch.arange(probe.numel(), device=probe.device).sin().view(
            probe.shape
        )
        reference = self(probe)[0]
        if isinstance(module, torch.jit.ScriptModule):  # its layers cannot be reached
            return

        # cuDNN rounds float32 convolutions to 10 bits, so a sound rewrite differs more there.
        tolerance = (1e-2 if probe.is_cuda else 2e-3) * float(reference.abs().max())

        def agrees() -> bool:
            try:
                return torch.allclose(self(probe)[0], reference, atol=tolerance)
            except (RuntimeError, AttributeError):
                return False

        unfolded = copy.deepcopy(self.module)
        _fold_batch_norms(self.module, _trace(self.module, probe))
        if not agrees():
            self.module = unfolded
        self.layout = torch.channels_last
        if agrees() and any(isinstance(layer, nn.Conv2d) for layer in self.module.modules()):
            for layer in self.module.modules():
                if type(layer) is nn.Conv2d:
                    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        else:
            self.layout = torch.contiguous_format

        layers = [layer for layer, _, _ in _trace(self.module, probe) if isinstance(layer, _MATRIX_LAYERS)]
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


def _usual_size(images: int) -> int:
    """The next power of two. cuDNN takes longer to plan for a new batch size than to run many batches."""
    return 1 << (images - 1).bit_length()


def _in_float32(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def run(features: torch.Tensor) -> torch.Tensor:
        _local.embedding = features.float()
        with torch.autocast(features.device.type, enabled=False):
            return forward(_local.embedding)

    return run


def _trace(module: nn.Module, probe: torch.Tensor) -> list[tuple[nn.Module, Any, Any]]:
    """The layers in the order that they ran, each with its input and output."""
    calls: list[tuple[nn.Module, Any, Any]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, args, out: calls.append((layer, args and args[0], out)))
        for layer in module.modules()
        if isinstance(layer, (*_MATRIX_LAYERS, nn.BatchNorm2d))
    ]
    module(probe.contiguous())
    for hook in hooks:
        hook.remove()
    return calls


def _fold_batch_norms(module: nn.Module, calls: list[tuple[nn.Module, Any, Any]]) -> None:
    makers = {id(out): layer for layer, _, out in calls if isinstance(layer, nn.Conv2d)}
    names = {layer: name for name, layer in module.named_modules()}
    for norm, given, _ in calls:
        conv = makers.pop(id(given), None) if isinstance(norm, nn.BatchNorm2d) else None
        if conv is None or not isinstance(norm, nn.BatchNorm2d):
            continue
        if norm.running_mean is None or norm.running_var is None:
            continue
        conv.weight, conv.bias = nn.utils.fusion.fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's norm layers hold their activation as a child.
        module.set_submodule(names[norm], nn.Sequential(*norm.children()))
    module.requires_grad_(False)
