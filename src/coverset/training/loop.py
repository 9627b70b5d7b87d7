"""The loop that trains classifiers and VAEs."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError, check_count, check_positive
from coverset.execution.loop import progress_bar
from coverset.models.architectures import PIXEL
from coverset.models.devices import has_bf16
from coverset.models.weights import Header
from coverset.training.images import TrainingSet

# Gets the number of an epoch, from 1, and its mean loss.
type Report = Callable[[int, float], None]
# The network's input (n, bands, h, w) for the images at some positions.
type MakeBatch = Callable[[np.ndarray], torch.Tensor]
# The loss of a network on such a batch, given the images' positions too.
type Loss = Callable[[Any, torch.Tensor, np.ndarray], torch.Tensor]

_WARM_UP_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast to train. With `decay` the rate warms up and then follows a cosine."""

    epochs: int
    batch_size: int
    learning_rate: float | None
    decay: bool
    seed: int

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_count("The batch size", self.batch_size, least=2)
        if self.learning_rate is not None:
            check_positive("The learning rate", self.learning_rate)
        check_count("seed", self.seed, least=0)

    def rate_factor(self, step: int, steps: int) -> float:
        if not self.decay:
            return 1
        return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


class Fitted(NamedTuple):
    """A trained network in evaluation mode, and the mean loss of each epoch."""

    module: nn.Module
    losses: tuple[float, ...]


def fit(
    header: Header,
    data: TrainingSet,
    make_batch: MakeBatch,
    loss_of: Loss,
    schedule: Schedule,
    report: Report | None,
) -> Fitted:
    """Train the network that `header` describes, with AdamW."""
    device = data.device
    rng = np.random.default_rng([schedule.seed, 1])
    # Batches of nearly equal size: a last batch of one image would break batch norm.
    batch_count = max(1, len(data.rows) // schedule.batch_size)
    steps = schedule.epochs * batch_count
    losses = []
    with _seeded(schedule.seed, device), _threads_for(header), progress_bar("Training", steps) as advance:
        module: Any = header.new_module(pretrained=True)
        module.to(device, memory_format=torch.channels_last).train()
        learning_rate = schedule.learning_rate or _default_rate(module)
        optimiser = torch.optim.AdamW(module.parameters(), learning_rate, fused=device.type != "mps")
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(schedule.rate_factor, steps=steps))
        for epoch in range(1, schedule.epochs + 1):
            total = 0.0
            parts = np.array_split(rng.permutation(data.rows), batch_count)
            for rows, batch in zip(parts, _one_ahead(make_batch, parts), strict=True):
                with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
                    loss = loss_of(module, batch.contiguous(memory_format=torch.channels_last), rows)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                scheduler.step()
                total += loss.item()
                if not math.isfinite(total):
                    raise CoversetError(f"Training diverged in epoch {epoch}. Use a lower `learning_rate=`.")
                advance(1)
            losses.append(total / batch_count)
            if report:
                report(epoch, losses[-1])
    optimiser.zero_grad()
    return Fitted(module.eval(), tuple(losses))


def _default_rate(module: nn.Module) -> float:
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    return 3e-3 if has_batch_norm else 1e-4


def _one_ahead(make_batch: MakeBatch, parts: list[np.ndarray]) -> Iterator[torch.Tensor]:
    """The batches in order. Each is made while the network works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(make_batch, parts[0])
        for rows in parts[1:]:
            ready = coming.result()
            coming = pool.submit(make_batch, rows)
            yield ready
        yield coming.result()


@contextmanager
def _threads_for(header: Header) -> Iterator[None]:
    """A pixel network's steps are so small that threads would only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if header.architecture == PIXEL else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators that torch's layers draw from, and give the caller's state back afterwards."""
    gpus = range(torch.cuda.device_count()) if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.enable_grad():
        if device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)
        yield
