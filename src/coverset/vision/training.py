"""`train` and `train_vae`, over one loop."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, check_count, check_positive
from coverset.io.atomic import PathLike, check_writable
from coverset.io.sources import natural_order
from coverset.robust.threat import Noise
from coverset.vision import networks, weights
from coverset.vision.devices import choose_device, has_bf16
from coverset.vision.faults import Fault
from coverset.vision.loop import progress_bar
from coverset.vision.model import Model
from coverset.vision.training_set import TrainingSet

# These images get a weaker noise, so that the model also serves clean images and smaller sigmas.
_WEAKER_SHARE = 0.25

VAE_PRESETS: dict[str, dict[str, Any]] = {
    # Epochs are chosen so that about this many tiles are seen, however many images there are.
    "quick": {"batch_size": 32, "learning_rate": 2e-3, "tile": 64, "tiles": 40_000},
    "paper": {"batch_size": 256, "learning_rate": 1e-4, "tile": 224, "epochs": 100, "size": 224},
}

Report = Callable[[int, float], None]


def train(
    images: Any,
    *,
    labels: Any = None,
    output: PathLike | None = None,
    architecture: str = "timm:resnet18.a1_in1k",
    noise: Noise | None = None,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float | None = None,
    augment: str = "flip",
    size: int | None = None,
    bands: Any = None,
    image_bands: Any = None,
    scale: float = 1.0,
    seed: int = 0,
    device: str | None = None,
    report: Report | None = None,
) -> Model:
    """Train a classifier on labelled images, and save it as safetensors to `output` if that is given.

    architecture: "timm:NAME" is fine-tuned from its published weights; "small" is a CNN from scratch.
    noise: add this noise to the images, as `certify` will.
    learning_rate: by default 3e-3 for a network with batch norm, and 1e-4 for one without, such as a ViT.
    augment: "flip" mirrors images; "overhead" also turns them, for views from above; or "none".
    size: the side that images are resized to. By default the first image's size, up to 224.
    bands: the bands to train on, by name. By default, all.
    image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
    report: called with the number of each epoch and its mean loss.
    """
    if architecture != networks.SMALL and not architecture.startswith("timm:"):
        raise CoversetError(f"The architecture is timm:NAME or {networks.SMALL}, not {architecture!r}.")
    check_choice("augmentation", augment, ("flip", "overhead", "none"))
    _check_schedule(output, epochs, batch_size, learning_rate, seed)
    data = TrainingSet(images, labels, bands, image_bands, scale, size, choose_device(device))
    given = set(data.source.raw_labels())
    classes = Classes(sorted(given, key=lambda label: natural_order(str(label))))
    if any(name == "" or "|" in name for name in classes):
        raise CoversetError("Training needs one label for each image, but some have none or several.")
    if len(classes) < 2:
        raise CoversetError(f"Training needs two classes or more, but all images are of {classes[0]!r}.")
    truth = torch.from_numpy(classes.encode(data.source.raw_labels(), len(data.source)))
    fault = Fault(noise, data.steps.bands, len(data.steps.mean)) if noise else None
    levels = noise.levels(len(fault.bands)) if noise and fault else np.zeros(0)
    rng, generator = np.random.default_rng(seed), torch.Generator(data.device).manual_seed(seed)
    data.survey()

    def change(stack: torch.Tensor) -> torch.Tensor:
        # The fault comes last: a region or a stripe stays where the sensor has it.
        stack = _augment(stack, augment, generator)
        if fault is None:
            return stack
        strength = np.minimum(1, rng.random((len(stack), 1)) / _WEAKER_SHARE)
        return fault.add_noise(stack, levels * strength, generator)

    about = {
        "role": "classifier",
        "architecture": architecture.removeprefix("timm:"),
        "classes": list(classes),
        "numbered": classes.numbered,
        "noise": noise and asdict(noise),
    }
    return _fit(
        data,
        about,
        lambda rows: (data.batch(rows, change), truth[rows]),
        lambda module, batch, target: functional.cross_entropy(module(batch).float(), target),
        (epochs, batch_size, learning_rate, True),
        output,
        seed,
        report,
    )


def train_vae(
    images: Any,
    *,
    output: PathLike | None = None,
    encoder: str = "resnet",
    preset: str = "quick",
    beta: float = 1.2,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    size: int | None = None,
    bands: Any = None,
    image_bands: Any = None,
    scale: float = 1.0,
    seed: int = 0,
    device: str | None = None,
    report: Report | None = None,
) -> Model:
    """Train a beta-VAE for RLSCP and WQLCP, on source images that are not the calibration images.

    encoder: "resnet" or "vit".
    preset: "quick" trains a small encoder on 64-pixel crops, in minutes on a CPU. "paper" is the WQLCP
        paper's recipe: ResNet-50 or ViT-B, 100 epochs of AdamW at 1e-4, batches of 256. It needs a GPU.

    The other options are as for `train`, and override the preset.
    """
    check_choice("encoder", encoder, ("resnet", "vit"))
    check_choice("preset", preset, VAE_PRESETS)
    check_positive("beta", beta)
    asked = {"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate, "size": size}
    recipe: dict[str, Any] = VAE_PRESETS[preset] | {
        name: value for name, value in asked.items() if value is not None
    }
    _check_schedule(output, recipe.get("epochs", 1), recipe["batch_size"], recipe["learning_rate"], seed)
    data = TrainingSet(images, None, bands, image_bands, scale, recipe.get("size"), choose_device(device))
    data.survey()
    stride = 32 if preset == "paper" else 8
    tile = min(recipe["tile"], math.ceil(min(data.steps.size) / stride) * stride)
    generator = torch.Generator(data.device).manual_seed(seed)

    def crops(rows: np.ndarray) -> tuple[torch.Tensor]:
        def crop(stack: torch.Tensor) -> torch.Tensor:
            return _augment(stack, "flip", generator)

        batch = data.batch(rows, crop)
        top, left = (
            torch.randint(
                max(1, side - tile + 1), (len(rows),), generator=generator, device=data.device
            ).tolist()
            for side in batch.shape[2:]
        )
        return (
            torch.stack(
                [image[:, y : y + tile, x : x + tile] for image, y, x in zip(batch, top, left, strict=True)]
            ),
        )

    def negative_elbo(module: networks.BetaVAE, batch: torch.Tensor) -> torch.Tensor:
        error, divergence = module.loss_terms(module.pad(batch))
        return error + beta * divergence

    architecture = {"resnet": "resnet50", "vit": "vit-base"}[encoder] if preset == "paper" else encoder
    if "epochs" not in recipe:
        recipe["epochs"] = min(100, math.ceil(recipe["tiles"] / len(data.rows)))
    return _fit(
        data,
        {"role": "vae", "architecture": architecture, "tile": tile, "beta": beta},
        crops,
        negative_elbo,
        (recipe["epochs"], recipe["batch_size"], recipe["learning_rate"], preset != "paper"),
        output,
        seed,
        report,
    )


def _check_schedule(
    output: PathLike | None, epochs: int, batch_size: int, learning_rate: float | None, seed: int
) -> None:
    check_count("epochs", epochs)
    check_count("The batch size", batch_size, least=2)
    if learning_rate is not None:
        check_positive("The learning rate", learning_rate)
    check_count("seed", seed, least=0)
    if output is not None:
        check_writable(output)


def _augment(stack: torch.Tensor, augment: str, generator: torch.Generator) -> torch.Tensor:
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


def _fit(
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
