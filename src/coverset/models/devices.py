"""Where a network runs, and how images get there."""

from functools import cache

import torch

from coverset.core.errors import CoversetError


def choose_device(device: str | torch.device | None) -> torch.device:
    """The device that was asked for, if it works. By default, CUDA if there is one."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=chosen)
    except RuntimeError, AssertionError, TypeError, ImportError:
        raise CoversetError(
            f"The device {device!r} is not available here. Leave it out, or use cpu."
        ) from None
    return chosen


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is faster than float32 here, and not merely emulated."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def to_device(images: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`images` on `device`. From pinned memory and on a stream of its own, the copy overlaps the last batch."""
    if device.type != "cuda" or not images.is_cpu:
        return images.to(device)
    copying = _copy_stream(device)
    running = torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        moved = images.pin_memory().to(device, non_blocking=True)
    running.wait_stream(copying)
    moved.record_stream(running)
    return moved
