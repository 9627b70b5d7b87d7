"""Run a network's wide layers in 8-bit integers, on the oneDNN kernel that torch's compiler uses for a CPU.

Each image, or each token, is scaled by its own largest value. So the network is one fixed function of each
image, which follows from the weights alone: no image sets a range, and a calibration need store none.
Calibrations do rely on the same weights giving the same network, so these rules must not change.
"""

from typing import Any

import torch
from torch import nn

from coverset.core.errors import CoversetError
from coverset.models.settings import first_line

# Without VNNI, a processor adds two products in 16 bits: 2 * 255 * 64 still fits.
_LARGEST_WEIGHT = 64
_LARGEST_INPUT = 255
# An output that sums fewer products loses the most to rounding, and integers save it the least time.
_FEWEST_PRODUCTS = 128
# Adding this rounds a float32 to a whole number, which its lowest byte then holds.
_ROUNDER = 2.0**23
_TINY = 1e-20
# The kernel's last arguments: plain sums as float32, with no scale, offset or activation.
_AS_FLOATS: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], "")
# The stride, padding, dilation and groups that make a linear layer a convolution.
_POINTWISE = ((1, 1), (0, 0), (1, 1), 1)


def quantise(examples: dict[nn.Module, list[torch.Tensor]]) -> None:
    """Make the layers that gain by it run in int8. Each comes with what it was given in a pass on noise.

    Raises:
        CoversetError: there is no such layer, or torch has no kernel for this processor.
    """
    layers = list(filter(_suits, examples))
    if not layers:
        raise CoversetError(
            f"int8 is for the inner convolutions and linear layers that take {_FEWEST_PRODUCTS} values or more "
            "at a time, and this model shows none. They must be plain Conv2d or Linear layers, without groups, "
            "and with a number of zeros as padding. Use another precision."
        )
    for layer in layers:
        # Only a ReLU or its like gives a least value of exactly 0.
        signed = any(example.min() != 0 for example in examples[layer])
        try:
            layer.forward = _Int8Forward(layer, signed)
            layer(examples[layer][0])
        except (AttributeError, RuntimeError) as error:
            raise CoversetError(
                f"This torch cannot run int8 on this processor: {first_line(error)}. Use another precision."
            ) from error


def _suits(layer: nn.Module) -> bool:
    """A subclass of torch's layers may compute anything, so it is left alone."""
    if type(layer) is nn.Conv2d:
        plain = layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        return plain and layer.weight[0].numel() >= _FEWEST_PRODUCTS
    return type(layer) is nn.Linear and layer.in_features >= _FEWEST_PRODUCTS


class _Int8Forward:
    """The `forward` of a convolution or a linear layer, whose inputs may be negative if it is `signed`."""

    def __init__(self, layer: Any, signed: bool) -> None:
        self._in_floats = layer.forward
        self._linear = isinstance(layer, nn.Linear)
        self._geometry = _POINTWISE if self._linear else (layer.stride, layer.padding, layer.dilation, 1)
        self._zero = (_LARGEST_INPUT + 1) // 2 if signed else 0
        weight = layer.weight[:, :, None, None] if self._linear else layer.weight
        whole, self._scales = _whole_numbers(weight)
        self._offsets = torch.zeros(len(weight), dtype=torch.int64)
        self._packed = torch.ops.onednn.qconv_prepack(whole, self._scales, 1.0, self._zero, *self._geometry)
        self._bias = (torch.zeros(len(weight)) if layer.bias is None else layer.bias).view(-1, 1, 1)
        # One for each channel, since torch vectorises with one scalar at most.
        self._rounder = torch.full((weight.shape[1], 1, 1), _ROUNDER + self._zero)
        lost = weight - whole * self._scales.view(-1, 1, 1, 1)
        self._lost = None if self._linear else lost.sum((2, 3)).T.contiguous()

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        if values.requires_grad:  # rounding has no gradient, so an attack follows that of the float layer
            smooth = self._in_floats(values)
            return self(values.detach()) + (smooth - smooth.detach())
        if not self._linear:
            return self._convolved(values, (1, 2, 3))
        tokens = values.reshape(1, -1, 1, values.shape[-1]).permute(0, 3, 1, 2)
        return self._convolved(tokens, (1,)).permute(0, 2, 3, 1).reshape(*values.shape[:-1], -1)

    def _convolved(self, values: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
        """The layer's output for `values` (n, channels, h, w), which share a scale along `axes`."""
        largest = values.amax(axes, keepdim=True)
        if self._zero:
            largest = torch.maximum(largest, -values.amin(axes, keepdim=True))
        step = largest.clamp_(min=_TINY) / (_LARGEST_INPUT - self._zero)
        levels = torch.addcmul(self._rounder, values, 1 / step).view(torch.int32).to(torch.uint8)
        weights = (self._packed, self._scales, self._offsets, None)
        sums = torch.ops.onednn.qconv2d_pointwise(
            levels, 1.0, self._zero, *weights, *self._geometry, *_AS_FLOATS
        )
        bias = self._bias
        if self._lost is not None:
            # Rounded weights err alike all over an image, so pooling would not average that away.
            bias = bias + (values.mean((2, 3)) @ self._lost)[:, :, None, None]
        return torch.addcmul(bias, sums, step, out=sums)


def _whole_numbers(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights as int8, and the scale of each output channel."""
    rows = weight.flatten(1)
    scales = rows.abs().amax(dim=1).clamp(min=_TINY) / _LARGEST_WEIGHT
    window = weight.shape[2:].numel()
    exact = (rows / scales[:, None]).reshape(-1, window if window > 1 else rows.shape[1])
    return _rounded_in_balance(exact).view(weight.shape).to(torch.int8), scales


def _rounded_in_balance(exact: torch.Tensor) -> torch.Tensor:
    """Round so that each row's errors cancel. Its inputs are much alike, so those errors would add up."""
    rounded = exact.round()
    errors = exact - rounded
    lacking = errors.sum(dim=1, keepdim=True, dtype=torch.float64).round().float()
    direction = lacking.sign()
    # The values that are nearest to being rounded the other way make up what is lacking.
    nearest = (errors * direction).argsort(dim=1, descending=True, stable=True)
    moved = torch.arange(exact.shape[1]) < lacking.abs()
    return rounded.scatter_add_(1, nearest, moved * direction)
