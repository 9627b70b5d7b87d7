"""`train`: fit a classifier, with noise if it is to be certified."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.nn import functional

from coverset.certified.faults import Fault
from coverset.certified.threat import Noise
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, listing, refuse_unused, warn
from coverset.core.given import Images
from coverset.core.paths import PathLike
from coverset.data.sources import Source, open_source
from coverset.models.architectures import PIXEL, SMALL
from coverset.models.devices import choose_device, has_bf16
from coverset.models.model import Model
from coverset.models.preprocessing import Preprocessing
from coverset.models.timm_models import timm_config
from coverset.models.training_summary import TrainingSummary
from coverset.models.weights import Header
from coverset.storage.destinations import Kind, check_destination
from coverset.training.holdout import check_holdout, scored, split_images, split_places
from coverset.training.images import AUGMENTATIONS, TrainingSet, augmented
from coverset.training.labels import classes_of
from coverset.training.loop import Report, Schedule, fit
from coverset.training.saving import save_weights

# These images get a weaker noise, so that the model also serves clean images and smaller sigmas.
_WEAKER_SHARE = 0.25
_MOST_SCORED_IMAGES = 2000
_EPOCHS = 10
_FEWEST_SCENE_STEPS = 600


def train(
    images: Images,
    *,
    labels: ArrayLike | PathLike | None = None,
    output: PathLike | None = None,
    architecture: str | None = None,
    holdout: float = 0.0,
    noise: Noise | None = None,
    epochs: int | None = None,
    batch_size: int = 64,
    learning_rate: float | None = None,
    augment: str | None = None,
    size: int | None = None,
    bands: str | Sequence[str] | None = None,
    image_bands: str | Sequence[str] | None = None,
    scale: float = 1.0,
    offset: float = 0.0,
    nodata: float | None = None,
    label_column: str | None = None,
    window: int | None = None,
    resolution: float | None = None,
    mask: PathLike | None = None,
    min_valid: float | None = None,
    layer: str | None = None,
    labels_crs: str | None = None,
    seed: int = 0,
    device: str | None = None,
    report: Report | None = None,
) -> Model:
    """Train a classifier on labelled images, or on a scene with labelled points or polygons.

    Args:
        images: a folder with a folder for each class, a manifest, a list of files, an array or a Dataset; or a
            scene of any kind that `Scene` takes.
        labels: (n,) class names or numbers. By default, those that `images` carry. For a scene, the file of its
            points or polygons.
        output: a safetensors file to save the model in.
        architecture: "timm:NAME" is fine-tuned from its published weights; "small" is a CNN from scratch; "pixel" is
            a small network that maps each pixel of a scene. By default "pixel" for a scene, and else a ResNet-18.
        holdout: the share of the labels to keep back, for `calibrate` to find: by polygon or by block of a scene, and
            otherwise by image.
        noise: add this noise to the images, as `certify` will.
        epochs: passes over the images: 10, or for a scene with few labels enough for 600 steps.
        batch_size: images in one step.
        learning_rate: by default 3e-3 for a network with batch norm, and 1e-4 for one without, such as a ViT.
        augment: "flip" mirrors images; "overhead" also turns them, for views from above; or "none". By default
            "overhead" for a scene, and else "flip".
        size: the side that images are resized to. By default the first image's size, up to 224.
        bands: the bands to train on, by name. By default, all.
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset, nodata: as for `Model`, which keeps them.
        label_column: the column of a manifest, or the field of a GIS file, that holds the labels.
        window: the side of the windows to cut around a scene's labels: 3 for a pixel model.
        resolution, mask, min_valid: as for `Scene`.
        layer, labels_crs: the labels' layer and coordinate system, where their file does not settle those.
        seed: fixes the first weights, the order of the images and the noise.
        device: by default, CUDA if there is one.
        report: called with the number of each epoch and its mean loss.

    Returns:
        The model. Its `training` has the images of each class, its accuracy on them and on those kept back,
        the losses, and the images that were skipped.

    Raises:
        CoversetError: an option or a label is wrong, `output` is a file of another kind, or training diverges.
    """
    on_scene = isinstance(labels, str | os.PathLike)
    name = _architecture_name(architecture, on_scene)
    augment = augment or ("overhead" if on_scene else "flip")
    check_choice("augmentation", augment, AUGMENTATIONS)
    check_holdout(holdout)
    schedule = Schedule(
        epochs=_EPOCHS if epochs is None else epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        decay=True,
        seed=seed,
    )
    steps = Preprocessing(bands=bands, scale=scale, offset=offset, nodata=nodata, size=size, fit="squash")
    if output is not None:
        check_destination(output, Kind.WEIGHTS)
    reading: dict[str, Any] = {"image_bands": image_bands, "label_column": label_column}
    of_scene: dict[str, Any] = {
        "window": window,
        "resolution": resolution,
        "mask": mask,
        "min_valid": min_valid,
        "layer": layer,
        "labels_crs": labels_crs,
    }
    windows = None
    if isinstance(labels, str | os.PathLike):
        from coverset.training.scenes import training_windows

        refuse_unused("on a pixel model", size=name == PIXEL and size)
        windows = training_windows(
            images, labels, per_pixel=name == PIXEL, bands=bands, **reading, **of_scene
        )
        whole: Source = windows
        split = split_places(windows, holdout, seed)
    else:
        refuse_unused("unless `labels=` are a scene's points or polygons", **of_scene)
        whole = open_source(images, labels, **reading)
        split = split_images(whole, holdout, seed)
    source = split.training
    data = TrainingSet(source, steps, choose_device(device))
    classes, every_truth = classes_of(whole.raw_labels())
    classes = windows.field_labels.other_names.added_to(classes) if windows else classes
    truth = every_truth[whole.places(np.array(source.ids))] if holdout else every_truth
    change = _random_change(data, augment, noise, seed)
    data.survey()
    counts = np.bincount(truth[data.rows], minlength=len(classes))
    _check_all_seen(classes, counts, may_lack=bool(holdout or windows))
    if windows and epochs is None:
        needed = math.ceil(_FEWEST_SCENE_STEPS / max(1, len(data.rows) // batch_size))
        schedule = replace(schedule, epochs=max(_EPOCHS, needed))

    def cross_entropy(module: nn.Module, batch: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return functional.cross_entropy(
            module(batch).flatten(1).float(), torch.from_numpy(truth[rows]).to(batch.device)
        )

    header = Header(
        role="classifier",
        architecture=name,
        preprocessing=replace(data.steps, size=None) if name == PIXEL else data.steps,
        scene=windows.only(np.isin(windows.ids, np.array(source.ids)[data.rows])).footprint()
        if windows
        else None,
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
        held_out=scored(model, split),
        losses=fitted.losses,
        skipped=data.skipped,
    )
    return model


def _check_all_seen(classes: Classes, counts: np.ndarray, may_lack: bool) -> None:
    """A class whose labels were kept back, or lie off the data, stays a class, so that it can be calibrated."""
    unseen = [name for name, count in zip(classes, counts, strict=True) if not count]
    if unseen and not (may_lack and np.count_nonzero(counts) > 1):
        raise CoversetError(f"No image of the class {unseen[0]!r} can be used. Give some, or leave it out.")
    if unseen:
        warn(
            f"No label of {listing(unseen)} is left to train on, so the model will never put that on top. Add some."
        )


def _architecture_name(architecture: str | None, on_scene: bool) -> str:
    if architecture is None:
        architecture = PIXEL if on_scene else "timm:resnet18.a1_in1k"
    if architecture == PIXEL and not on_scene:
        raise CoversetError(
            "A pixel model is trained on a scene. Give its points or polygons with `labels=`."
        )
    if architecture in (SMALL, PIXEL):
        return architecture
    if not isinstance(architecture, str) or not architecture.startswith("timm:"):
        raise CoversetError(f"The architecture is timm:NAME, {SMALL} or {PIXEL}, not {architecture!r}.")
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
            correct += int(np.sum(module(batch).flatten(1).argmax(dim=1).cpu().numpy() == truth[part]))
    return correct / len(rows)
