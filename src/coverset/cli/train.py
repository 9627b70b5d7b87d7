from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, note, print_json, say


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
    kind: o.Kind = "l2",
    region: o.Region = None,
    epochs: Annotated[int, Option(help="Passes over the images.")] = 10,
    batch_size: Annotated[int, Option(help="Images in one step.")] = 64,
    learning_rate: o.LearningRate = None,
    augment: Annotated[str, Option(help="flip, overhead (also turns images) or none.")] = "flip",
    size: o.Size = None,
    use_bands: o.TrainedBands = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Fine-tune a classifier on labelled images, with noise on chosen bands if you will certify it."""
    o.check_output(output, images)
    if sigma is None:
        o.refuse_unused("without --sigma", bands=bands, region=region, threat=None if kind == "l2" else kind)
    train_and_report(
        cs.train,
        images,
        output,
        json,
        architecture=model,
        noise=None
        if sigma is None
        else cs.Noise(sigma=o.amount([sigma], "--sigma"), **o.shape(kind, bands, region)),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment,
        size=size,
        bands=use_bands,
        image_bands=image_bands,
        scale=1.0 if scale is None else scale,
        device=device,
        seed=seed,
    )


def train_and_report(
    train: Callable[..., Any], images: Path, output: Path, json: bool, **settings: Any
) -> None:
    losses: list[float] = []

    def report(epoch: int, loss: float) -> None:
        losses.append(loss)
        note(f"Epoch {epoch}: loss {loss:.4f}")

    model = train(images, output=output, report=report, **settings)
    if json:
        print_json(
            {"classes": list(model.classes), "bands": model.bands, "losses": losses, "skipped": model.skipped}
        )
    else:
        say(f"Saved {output}. Calibrate on other images than these.")
    exit_if_failed(model.skipped)
