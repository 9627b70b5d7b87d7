"""`train_vae`: fit the beta-VAE that RLSCP and WQLCP need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from coverset.core.errors import check_choice, check_positive
from coverset.core.given import Images
from coverset.core.paths import PathLike
from coverset.data.sources import open_source
from coverset.models.devices import choose_device
from coverset.models.model import Model
from coverset.models.preprocessing import Preprocessing
from coverset.models.training_summary import TrainingSummary
from coverset.models.vae import BetaVAE
from coverset.models.weights import Header
from coverset.storage.destinations import Kind, check_destination
from coverset.training.images import TrainingSet, augmented
from coverset.training.loop import Report, Schedule, fit
from coverset.training.saving import save_weights


@dataclass(kw_only=True)
class Preset:
    """A recipe for a VAE.

    Attributes:
        encoders: the network behind each choice of `encoder`.
        tile: the longest side of a training crop. A shorter one is a multiple of `stride`.
        tiles: stop before `epochs` once about this many crops have been seen.
    """

    encoders: dict[str, str]
    batch_size: int
    learning_rate: float
    decay: bool
    tile: int
    stride: int
    epochs: int = 100
    tiles: int | None = None
    size: int | None = None


VAE_PRESETS = {
    "quick": Preset(
        encoders={"resnet": "resnet", "vit": "vit"},
        batch_size=32,
        learning_rate=2e-3,
        decay=True,
        tile=64,
        stride=8,
        tiles=40_000,
    ),
    "paper": Preset(
        encoders={"resnet": "resnet50", "vit": "vit-base"},
        batch_size=256,
        learning_rate=1e-4,
        decay=False,
        tile=224,
        stride=32,
        size=224,
    ),
}


def train_vae(
    images: Images,
    *,
    output: PathLike | None = None,
    encoder: str = "resnet",
    preset: str = "quick",
    beta: float = 1.2,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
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
    """Train a beta-VAE for RLSCP and WQLCP.

    Args:
        images: source images that are not the calibration images. They need no labels.
        output: a safetensors file to save the VAE in.
        encoder: "resnet" or "vit".
        preset: "quick" trains a small encoder on 64-pixel crops, in minutes on a CPU. "paper" is the WQLCP
            paper's recipe: ResNet-50 or ViT-B, 100 epochs of AdamW at 1e-4, batches of 256. It needs a GPU.
        beta: the weight of the KL divergence.
        epochs, batch_size, learning_rate, size: as for `train`. By default, the preset's.
        bands, image_bands, scale, offset, nodata, label_column, seed, device, report: as for `train`.

    Returns:
        A model whose one output is an image's reconstruction loss. Its `training` has the losses and the
        images that were skipped.

    Raises:
        CoversetError: an option is wrong, `output` is a file of another kind, or training diverges.
    """
    check_choice("preset", preset, VAE_PRESETS)
    recipe = VAE_PRESETS[preset]
    check_choice("encoder", encoder, recipe.encoders)
    check_positive("beta", beta)
    schedule = Schedule(
        epochs=recipe.epochs if epochs is None else epochs,
        batch_size=recipe.batch_size if batch_size is None else batch_size,
        learning_rate=recipe.learning_rate if learning_rate is None else learning_rate,
        decay=recipe.decay,
        seed=seed,
    )
    size = recipe.size if size is None else size
    steps = Preprocessing(bands=bands, scale=scale, offset=offset, nodata=nodata, size=size, fit="squash")
    if output is not None:
        check_destination(output, Kind.VAE)
    source = open_source(images, image_bands=image_bands, label_column=label_column)
    data = TrainingSet(source, steps, choose_device(device))
    data.survey()
    if epochs is None and recipe.tiles:
        schedule = replace(schedule, epochs=min(recipe.epochs, math.ceil(recipe.tiles / len(data.rows))))
    tile = min(recipe.tile, math.ceil(min(data.steps.size) / recipe.stride) * recipe.stride)
    generator = torch.Generator(data.device).manual_seed(seed)

    def make_batch(rows: np.ndarray) -> torch.Tensor:
        batch = data.batch(rows, lambda stack: augmented(stack, "flip", generator))
        return _random_crops(batch, tile, generator)

    def negative_elbo(module: BetaVAE, batch: torch.Tensor, _: np.ndarray) -> torch.Tensor:
        error, divergence = module.loss_terms(module.pad(batch))
        return error + beta * divergence

    header = Header(
        role="vae",
        architecture=recipe.encoders[encoder],
        preprocessing=data.steps,
        tile=tile,
        beta=float(beta),
    )
    fitted = fit(header, data, make_batch, negative_elbo, schedule, report)
    model = header.model_of(fitted.module, data.digests, {"device": data.device})
    model.training = TrainingSummary(image_count=len(data.rows), losses=fitted.losses, skipped=data.skipped)
    if output is not None:
        save_weights(model, header, output)
    return model


def _random_crops(batch: torch.Tensor, tile: int, generator: torch.Generator) -> torch.Tensor:
    def starts(side: int) -> list[int]:
        places = max(1, side - tile + 1)
        return torch.randint(places, (len(batch),), generator=generator, device=batch.device).tolist()

    tops = starts(batch.shape[2])
    lefts = starts(batch.shape[3])
    corners = zip(batch, tops, lefts, strict=True)
    return torch.stack([image[:, top : top + tile, left : left + tile] for image, top, left in corners])
