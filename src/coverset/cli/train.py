from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, note, print_json, say
from coverset.core.errors import listing

if TYPE_CHECKING:
    from coverset.models.training_summary import HeldOut

_MODEL_HELP = (
    "timm:NAME to fine-tune (a ResNet-18 by default), small for a new CNN, or pixel, a scene's default."
)
_EVERY_EPOCH_UP_TO = 10


def run(
    images: o.LabelledData,
    output: o.Output,
    model: Annotated[str | None, Option(help=_MODEL_HELP)] = None,
    sigma: Annotated[
        str | None, Option(help="Train with noise of this level, or one for each band, as certify adds it.")
    ] = None,
    bands: o.Bands = None,
    threat: o.Threat = "l2",
    region: o.Region = None,
    epochs: Annotated[
        int | None, Option(help="Passes over the images: 10, or more for a scene with few labels.")
    ] = None,
    batch_size: Annotated[int, Option(help="Images in one step.")] = 64,
    learning_rate: o.LearningRate = None,
    augment: Annotated[
        str | None, Option(help="flip, overhead (also turns images, and is a scene's default) or none.")
    ] = None,
    size: o.Size = None,
    use_bands: o.TrainedBands = None,
    labels: o.Labels = None,
    holdout: Annotated[
        float, Option(help="The share of the labels to keep back for calibrate, such as 0.4.")
    ] = 0.0,
    layer: o.Layer = None,
    labels_crs: o.LabelsCrs = None,
    window: o.Window = None,
    resolution: o.Resolution = None,
    mask: o.Mask = None,
    min_valid: o.MinValid = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Train a classifier on labelled images or a scene, with noise on chosen bands if you will certify it."""
    train_and_report(
        cs.train,
        images,
        output,
        json,
        architecture=model,
        noise=parsing.noise([sigma] if sigma else [], "--sigma", threat, bands, region),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment,
        size=size,
        bands=use_bands,
        labels=labels,
        holdout=holdout,
        layer=layer,
        labels_crs=labels_crs,
        window=window,
        resolution=resolution,
        mask=mask,
        min_valid=min_valid,
        image_bands=image_bands,
        scale=1.0 if scale is None else scale,
        offset=offset or 0.0,
        nodata=nodata,
        label_column=label_column,
        device=device,
        seed=seed,
    )


def train_and_report(
    train: Callable[..., Any], images: Path | str, output: Path, json: bool, **settings: Any
) -> None:
    def report(epoch: int, loss: float) -> None:
        if epoch <= _EVERY_EPOCH_UP_TO or epoch % _EVERY_EPOCH_UP_TO == 0:
            note(f"Epoch {epoch}: loss {loss:.4f}")

    model = train(images, output=output, report=report, **settings)
    summary = model.training
    if json:
        print_json({"classes": list(model.classes), "bands": model.bands, **vars(summary)})
    else:
        say(
            f"Trained on {summary.image_count} {'windows' if model.trained_scene else 'images'}, and saved {output}."
        )
        if summary.class_counts:
            counts = [f"{name} ({count})" for name, count in summary.class_counts.items()]
            say(f"{len(counts)} classes: {listing(counts, 12)}.")
        say(f"Preprocessing: {model.preprocessing}.")
        if summary.accuracy is not None:
            say(f"On these images the accuracy is {summary.accuracy:.3f}. On new ones it will be lower.")
        say(*_advice(summary.held_out))
    exit_if_failed(summary.skipped)


def _advice(held_out: HeldOut | None) -> list[str]:
    if held_out is None:
        return ["Calibrate on other images than these."]
    kept = {"image": "images", "polygon": "polygons", "block": "points in blocks"}[held_out.by]
    return [
        f"On the {held_out.count} {kept} that were kept back, the accuracy is {held_out.accuracy:.3f}.",
        "Give calibrate or certify the same labels, and they will use that part alone.",
    ]
