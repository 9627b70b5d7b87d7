"""`train`: fit a classifier, with noise if it is to be certified."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from coverset.certified.faults import Fault
from coverset.certified.threat import Noise
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice
from coverset.core.paths import PathLike
from coverset.data.sources import natural_order
from coverset.models import architectures
from coverset.models.devices import choose_device
from coverset.models.model import Model
from coverset.training.images import TrainingSet
from coverset.training.loop import Report, augmented, check_schedule, fit

# These images get a weaker noise, so that the model also serves clean images and smaller sigmas.
_WEAKER_SHARE = 0.25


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
    if architecture != architectures.SMALL and not architecture.startswith("timm:"):
        raise CoversetError(f"The architecture is timm:NAME or {architectures.SMALL}, not {architecture!r}.")
    check_choice("augmentation", augment, ("flip", "overhead", "none"))
    check_schedule(output, epochs, batch_size, learning_rate, seed)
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
        stack = augmented(stack, augment, generator)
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
    return fit(
        data,
        about,
        lambda rows: (data.batch(rows, change), truth[rows]),
        lambda module, batch, target: functional.cross_entropy(module(batch).float(), target),
        (epochs, batch_size, learning_rate, True),
        output,
        seed,
        report,
    )
