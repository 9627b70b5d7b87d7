from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.train import train_and_report

FromPreset = Annotated[int | None, Option(help="By default, the preset's.")]


def run(
    images: o.Images,
    output: o.Output,
    encoder: Annotated[str, Option(help="resnet or vit.")] = "resnet",
    preset: Annotated[
        str, Option(help="quick takes minutes on a CPU. paper is the WQLCP paper's recipe, for a GPU.")
    ] = "quick",
    beta: Annotated[float, Option(help="The weight of the KL divergence.")] = 1.2,
    epochs: FromPreset = None,
    batch_size: FromPreset = None,
    learning_rate: o.LearningRate = None,
    size: o.Size = None,
    use_bands: o.TrainedBands = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Train a beta-VAE for RLSCP and WQLCP, on source images that you will not calibrate on."""
    train_and_report(
        cs.train_vae,
        images,
        output,
        json,
        encoder=encoder,
        preset=preset,
        beta=beta,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        size=size,
        bands=use_bands,
        image_bands=image_bands,
        scale=1.0 if scale is None else scale,
        offset=offset or 0.0,
        nodata=nodata,
        device=device,
        seed=seed,
    )
