"""`train`: fit a classifier, with noise if it is to be certified."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.nn import functional

from coverset.certified.faults import Fault
from coverset.certified.threat import Noise
from coverset.core.errors import CoversetError, check_choice
from coverset.core.given import Images
from coverset.core.paths import PathLike
from coverset.data.sources import open_source
from coverset.models.architectures import SMALL
from coverset.models.devices import choose_device, has_bf16
from coverset.models.model import Model
from coverset.models.preprocessing import Preprocessing
from coverset.models.timm_models import timm_config
from coverset.models.training_summary import TrainingSummary
from coverset.models.weights import Header
from coverset.storage.destinations import Kind, check_destination
from coverset.training.images import AUGMENTATIONS, TrainingSet, augmented
from coverset.training.labels import classes_of
from coverset.training.loop import Report, Schedule, fit
from coverset.training.saving import save_weights

# These images get a weaker noise, so that the model also serves clean images and smaller sigmas.
_WEAKER_SHARE = 0.25
_MOST_SCORED_IMAGES = 2000


def train(
    images: Images,
    *,
    labels: ArrayLike | None = None,
    output: PathLike | None = None,
    architecture: str = "timm:resnet18.a1_in1k",
    noise: Noise | None = None,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float | None = None,
    augment: str = "flip",
    size: int | None = None,
    bands: str | Sequence[str] | None = None,
    image_bands: str | Sequence[str] | None = None,
    scale: float = 1.0,
    offset: float = 0.0,
    nodata: float | None = None,
    label_column: str | None = None,
    seed: int = 0,
    device: str | None = None,
    report: Report | None = None,
) -> Model:
    """Train a classifier on labelled images.

    Args:
        images: a folder with a folder for each class, a manifest, a list of files, an array or a Dataset.
        labels: (n,) class names or numbers. By default, those that `images` carry.
        output: a safetensors file to save the model in.
        architecture: "timm:NAME" is fine-tuned from its published weights; "small" is a CNN from scratch.
        noise: add this noise to the images, as `certify` will.
        epochs: passes over the images.
        batch_size: images in one step.
        learning_rate: by default 3e-3 for a network with batch norm, and 1e-4 for one without, such as a ViT.
        augment: "flip" mirrors images; "overhead" also turns them, for views from above; or "none".
        size: the side that images are resized to. By default the first image's size, up to 224.
        bands: the bands to train on, by name. By default, all.
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset, nodata: as for `Model`, which keeps them.
        label_column: the column of a manifest that holds the labels.
        seed: fixes the first weights, the order of the images and the noise.
        device: by default, CUDA if there is one.
        report: called with the number of each epoch and its mean loss.

    Returns:
        The model. Its `training` has the images of each class, its accuracy on them, the losses and the
        images that were skipped.

    Raises:
        CoversetError: an option or a label is wrong, `output` is a file of another kind, or training diverges.
    """
    name = _architecture_name(architecture)
    check_choice("augmentation", augment, AUGMENTATIONS)
    schedule = Schedule(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, decay=True, seed=seed
    )
    steps = Preprocessing(bands=bands, scale=scale, offset=offset, nodata=nodata, size=size, fit="squash")
    if output is not None:
        check_destination(output, Kind.WEIGHTS)
    source = open_source(images, labels, image_bands=image_bands, label_column=label_column)
    data = TrainingSet(source, steps, choose_device(device))
    classes, truth = classes_of(source.raw_labels())
    change = _random_change(data, augment, noise, seed)
    data.survey()
    counts = np.bincount(truth[data.rows], minlength=len(classes))
    if not counts.all():
        raise CoversetError(
            f"No image of the class {classes[counts.argmin()]!r} can be used. Give some, or leave it out."
        )

    def cross_entropy(module: nn.Module, batch: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return functional.cross_entropy(module(batch).float(), torch.from_numpy(truth[rows]).to(batch.device))

    header = Header(
        role="classifier",
        architecture=name,
        preprocessing=data.steps,
        classes=classes,
        noise=asdict(noise) if noise else None,
    )
    fitted = fit(header, data, lambda rows: data.batch(rows, change), cross_entropy, schedule, report)
    model = header.model_of(fitted.module, data.digests, {"device": data.device})
    if output is not None:
        save_weights(model, header, output)
    model.training = TrainingSummary(
        image_count=len(data.rows),
        class_counts=dict(zip(classes, counts.tolist(), strict=True)),
        accuracy=_accuracy(fitted.module, data, truth, schedule),
        losses=fitted.losses,
        skipped=data.skipped,
    )
    return model


def _architecture_name(architecture: str) -> str:
    if architecture == SMALL:
        return SMALL
    if not isinstance(architecture, str) or not architecture.startswith("timm:"):
        raise CoversetError(f"The architecture is timm:NAME or {SMALL}, not {architecture!r}.")
    name = architecture.removeprefix("timm:")
    timm_config(name)  # refuses an unknown name before the images are read
    return name


def _random_change(
    data: TrainingSet, augment: str, noise: Noise | None, seed: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """What is done to a stack of images at their own size, each time that they are used."""
    generator = torch.Generator(data.device).manual_seed(seed)
    if noise is None:
        return lambda stack: augmented(stack, augment, generator)
    fault = Fault(noise, data.steps.bands, len(data.steps.mean))
    levels = noise.levels(len(fault.bands))
    rng = np.random.default_rng(seed)

    def change(stack: torch.Tensor) -> torch.Tensor:
        # The fault comes last: a region or a stripe stays where the sensor has it.
        stack = augmented(stack, augment, generator)
        strength = np.minimum(1, rng.random((len(stack), 1)) / _WEAKER_SHARE)
        return fault.add_noise(stack, levels * strength, generator)

    return change


def _accuracy(module: nn.Module, data: TrainingSet, truth: np.ndarray, schedule: Schedule) -> float:
    rows = np.random.default_rng(schedule.seed).permutation(data.rows)[:_MOST_SCORED_IMAGES]
    correct = 0
    with torch.no_grad(), torch.autocast(data.device.type, torch.bfloat16, enabled=has_bf16(data.device)):
        for part in np.array_split(rows, max(1, len(rows) // schedule.batch_size)):
            batch = data.batch(part, lambda stack: stack).contiguous(memory_format=torch.channels_last)
            correct += int(np.sum(module(batch).argmax(dim=1).cpu().numpy() == truth[part]))
    return correct / len(rows)
