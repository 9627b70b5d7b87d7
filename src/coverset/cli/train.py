from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, note, print_json, say
from coverset.core.errors import listing


def run(
    images: o.LabelledImages,
    output: o.Output,
    model: Annotated[
        str, Option(help="timm:NAME to fine-tune, or small for a CNN from scratch.")
    ] = "timm:resnet18.a1_in1k",
    sigma: Annotated[
        str | None, Option(help="Train with noise of this level, or one for each band, as certify adds it.")
    ] = None,
    bands: o.Bands = None,
    threat: o.Threat = "l2",
    region: o.Region = None,
    epochs: Annotated[int, Option(help="Passes over the images.")] = 10,
    batch_size: Annotated[int, Option(help="Images in one step.")] = 64,
    learning_rate: o.LearningRate = None,
    augment: Annotated[str, Option(help="flip, overhead (also turns images) or none.")] = "flip",
    size: o.Size = None,
    use_bands: o.TrainedBands = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Fine-tune a classifier on labelled images, with noise on chosen bands if you will certify it."""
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
        image_bands=image_bands,
        scale=1.0 if scale is None else scale,
        offset=offset or 0.0,
        nodata=nodata,
        label_column=label_column,
        device=device,
        seed=seed,
    )


def train_and_report(
    train: Callable[..., Any], images: Path, output: Path, json: bool, **settings: Any
) -> None:
    def report(epoch: int, loss: float) -> None:
        note(f"Epoch {epoch}: loss {loss:.4f}")

    model = train(images, output=output, report=report, **settings)
    summary = model.training
    if json:
        print_json({"classes": list(model.classes), "bands": model.bands, **vars(summary)})
    else:
        say(f"Trained on {summary.image_count} images, and saved {output}.")
        if summary.class_counts:
            counts = [f"{name} ({count})" for name, count in summary.class_counts.items()]
            say(f"{len(counts)} classes: {listing(counts, 12)}.")
        say(f"Preprocessing: {model.preprocessing}.")
        if summary.accuracy is not None:
            say(f"On these images the accuracy is {summary.accuracy:.3f}. On new ones it will be lower.")
        say("Calibrate on other images than these.")
    exit_if_failed(summary.skipped)
