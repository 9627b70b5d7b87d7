"""Load a model by its timm name or from a weights file, and write weights files."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import timm
import torch

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.provenance import ModelRecord
from coverset.io.atomic import PathLike, existing_file, replacing
from coverset.robust.threat import Noise
from coverset.vision import networks
from coverset.vision.model import Model, check_model

VERSION = 1
_TRAINED_ON = "coverset.trained_on"


def load_model(
    source: PathLike, *, scale: float | None = None, precision: str = "auto", device: str | None = None
) -> Model:
    """Load "timm:NAME" with its own preprocessing and class names, or a file that `train` saved.

    scale: divide images that are not 8-bit by this, such as 65535 or 10000, to reach the model's units.
    """
    return check_model(_load(source, scale, precision, device))


def load_vae(
    source: PathLike, *, scale: float | None = None, precision: str = "auto", device: str | None = None
) -> Model:
    """Load a file that `train_vae` saved."""
    return check_model(_load(source, scale, precision, device), "vae")


def reload(record: ModelRecord, role: str, source: str | None, beside: Path, device: str | None) -> Model:
    """The network that `record` describes, from `source` or else from where it was at calibration.

    A weights file that has moved is looked for in the folder `beside`.
    """
    option = "--vae" if role == "vae" else "--model"
    if source is None:
        source = record.source
        if source is None:
            raise CoversetError(
                f"This calibration's {role} was a module in Python, which no file can reload. "
                "Predict in Python, or save its outputs there and give those."
            )
        if not source.startswith("timm:") and not Path(source).is_file():
            if not (beside / Path(source).name).is_file():
                raise CoversetError(
                    f"The calibration's {role} is no longer at {source}. Give it with {option}."
                )
            source = str(beside / Path(source).name)
    model = check_model(_load(source, record.preprocessing["scale"], record.precision, device), role)
    record.check_same(model.record, role)
    return model


def _load(source: PathLike, scale: float | None, precision: str, device: str | None) -> Model:
    options: dict[str, Any] = {"precision": precision, "device": device} | (
        {} if scale is None else {"scale": scale}
    )
    if str(source).startswith("timm:"):
        model = _from_timm(str(source).removeprefix("timm:"), options)
        model.source = str(source)
        return model
    if not Path(source).expanduser().exists() and timm.is_model(str(source)):
        raise CoversetError(f"There is no file {source}. For the timm model, write timm:{source}.")
    return _from_file(existing_file(source), options)


def _from_timm(name: str, options: dict[str, Any]) -> Model:
    module = networks.pretrained_timm(name)
    config = timm.data.resolve_model_data_config(module)
    return Model(
        module,
        classes=networks.timm_classes(module),
        bands="rgb" if config["input_size"][0] == 3 else None,
        size=config["input_size"][1:],
        crop=min(config["crop_pct"], 1.0),
        fit=config["crop_mode"],
        interpolation=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
        value_range=(0, 1),
        **options,
    )


def _from_file(path: Path, options: dict[str, Any]) -> Model:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("coverset")
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise CoversetError(
            f"{path} is truncated, or is not a safetensors file ({error}). Give a file made by coverset train."
        ) from None
    if header is None:
        raise CoversetError(
            f"{path} was not made by coverset train, so its architecture is unknown. "
            "Build the module in Python and pass it to cs.Model."
        )
    try:
        about = json.loads(header)
        if about["version"] > VERSION:
            raise CoversetError(f"{path} was written by a newer coverset. Upgrade coverset.")
        trained_on = tensors.pop(_TRAINED_ON).numpy()
        with torch.device("meta"):  # the file's tensors bound the memory, whatever its header claims
            module = build(about)
        module.load_state_dict(tensors, assign=True)
        if any(buffer.is_meta for buffer in module.buffers()):  # computed at construction, and not saved
            module = build(about)
            module.load_state_dict(tensors)
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise CoversetError(
            f"{path} is damaged ({str(error)[:100]}). Copy it again, or train anew."
        ) from None
    model = assemble(module, about, trained_on, options)
    model.source = str(path.resolve())
    return model


def build(about: dict[str, Any], pretrained: bool = False) -> torch.nn.Module:
    """The network that a weights file's header describes."""
    steps = about["preprocessing"]
    if about["role"] == "vae":
        return networks.BetaVAE(about["architecture"], len(steps["mean"]), about["tile"])
    return networks.classifier(
        about["architecture"], len(steps["mean"]), len(about["classes"]), steps["size"], pretrained
    )


def assemble(
    module: torch.nn.Module, about: dict[str, Any], trained_on: Any, options: dict[str, Any]
) -> Model:
    classes = Classes(about["classes"], numbered=about["numbered"]) if "classes" in about else None
    model = Model(module.eval(), classes=classes, **about["preprocessing"] | options)
    model.role, model.trained_on = about["role"], trained_on
    model.trained_noise = Noise(**about["noise"]) if about.get("noise") else None
    return model


def save_weights(model: Model, about: dict[str, Any], path: PathLike) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in model.module.state_dict().items()}
    tensors[_TRAINED_ON] = torch.from_numpy(model.trained_on)
    header = json.dumps({"version": VERSION, **about})
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {"coverset": header}))
    model.source = str(Path(path).expanduser().resolve())
