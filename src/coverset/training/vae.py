"""`train_vae`: fit the beta-VAE that RLSCP and WQLCP need."""

import math
from typing import Any

import numpy as np
import torch

from coverset.core.errors import check_choice, check_positive
from coverset.core.paths import PathLike
from coverset.models import architectures
from coverset.models.devices import choose_device
from coverset.models.model import Model
from coverset.training.images import TrainingSet
from coverset.training.loop import Report, augmented, check_schedule, fit

VAE_PRESETS: dict[str, dict[str, Any]] = {
    # Epochs are chosen so that about this many tiles are seen, however many images there are.
    "quick": {"batch_size": 32, "learning_rate": 2e-3, "tile": 64, "tiles": 40_000},
    "paper": {"batch_size": 256, "learning_rate": 1e-4, "tile": 224, "epochs": 100, "size": 224},
}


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
    check_schedule(output, recipe.get("epochs", 1), recipe["batch_size"], recipe["learning_rate"], seed)
    data = TrainingSet(images, None, bands, image_bands, scale, recipe.get("size"), choose_device(device))
    data.survey()
    stride = 32 if preset == "paper" else 8
    tile = min(recipe["tile"], math.ceil(min(data.steps.size) / stride) * stride)
    generator = torch.Generator(data.device).manual_seed(seed)

    def crops(rows: np.ndarray) -> tuple[torch.Tensor]:
        batch = data.batch(rows, lambda stack: augmented(stack, "flip", generator))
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

    def negative_elbo(module: architectures.BetaVAE, batch: torch.Tensor) -> torch.Tensor:
        error, divergence = module.loss_terms(module.pad(batch))
        return error + beta * divergence

    architecture = {"resnet": "resnet50", "vit": "vit-base"}[encoder] if preset == "paper" else encoder
    if "epochs" not in recipe:
        recipe["epochs"] = min(100, math.ceil(recipe["tiles"] / len(data.rows)))
    return fit(
        data,
        {"role": "vae", "architecture": architecture, "tile": tile, "beta": beta},
        crops,
        negative_elbo,
        (recipe["epochs"], recipe["batch_size"], recipe["learning_rate"], preset != "paper"),
        output,
        seed,
        report,
    )
