"""The loop that trains classifiers and VAEs."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from coverset.core.errors import CoversetError, check_count, check_positive
from coverset.core.paths import PathLike, check_writable
from coverset.execution.loop import progress_bar
from coverset.models import weights
from coverset.models.devices import has_bf16
from coverset.models.model import Model
from coverset.training.images import TrainingSet

Report = Callable[[int, float], None]


def check_schedule(
    output: PathLike | None, epochs: int, batch_size: int, learning_rate: float | None, seed: int
) -> None:
    check_count("epochs", epochs)
    check_count("The batch size", batch_size, least=2)
    if learning_rate is not None:
        check_positive("The learning rate", learning_rate)
    check_count("seed", seed, least=0)
    if output is not None:
        check_writable(output)


def augmented(stack: torch.Tensor, augment: str, generator: torch.Generator) -> torch.Tensor:
    turns: list[Callable[[torch.Tensor], torch.Tensor]] = [lambda x: x.flip(3)] if augment != "none" else []
    if augment == "overhead":
        turns += [lambda x: x.flip(2)] + [lambda x: x.mT] * (stack.shape[2] == stack.shape[3])
    for turn in turns:
        chosen = torch.rand(len(stack), generator=generator, device=stack.device) < 0.5
        stack[chosen] = turn(stack[chosen])
    return stack


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own generators, and give the caller's state back afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.manual_seed(seed)
        yield


def fit(
    data: TrainingSet,
    about: dict[str, Any],
    make_batch: Callable[[np.ndarray], tuple[torch.Tensor, ...]],
    loss_of: Callable[..., torch.Tensor],
    schedule: tuple[int, int, float | None, bool],
    output: PathLike | None,
    seed: int,
    report: Report | None,
) -> Model:
    """The training loop: AdamW, with a warm-up and a cosine decay unless the rate is to be constant."""
    epochs, batch_size, learning_rate, decay = schedule
    if len(data.rows) < 2:
        raise CoversetError("Training needs at least two images.")
    about["preprocessing"] = asdict(data.steps)
    device, rng = data.device, np.random.default_rng([seed, 1])
    # Batches of nearly equal size: a last batch of one image would break batch norm.
    per_epoch = max(1, len(data.rows) // batch_size)
    steps = epochs * per_epoch

    def rate(step: int) -> float:
        return min(1, (step + 1) / (0.1 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2 if decay else 1

    with _seeded(seed, device), progress_bar("Training", steps) as advance, ThreadPoolExecutor(1) as ahead:
        module: Any = weights.build(about, pretrained=True)
        module.to(device, memory_format=torch.channels_last).train()
        if learning_rate is None:
            has_norm = any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules())
            learning_rate = 3e-3 if has_norm else 1e-4
        optimiser = torch.optim.AdamW(module.parameters(), learning_rate, fused=device.type != "mps")
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, rate)
        for epoch in range(1, epochs + 1):
            batches, total = np.array_split(rng.permutation(data.rows), per_epoch), 0.0
            coming = ahead.submit(make_batch, batches[0])
            for following in [*batches[1:], None]:
                batch, *rest = (tensor.to(device) for tensor in coming.result())
                if following is not None:
                    coming = ahead.submit(make_batch, following)
                with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
                    loss = loss_of(module, batch.contiguous(memory_format=torch.channels_last), *rest)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                scheduler.step()
                total += loss.item()
                if not math.isfinite(total):
                    raise CoversetError(f"Training diverged in epoch {epoch}. Use a lower learning rate.")
                advance(1)
            if report:
                report(epoch, total / per_epoch)
    model = weights.assemble(module, about, np.unique(data.digests), {"device": device})
    model.skipped = data.skipped
    if output is not None:
        weights.save_weights(model, about, output)
    return model
