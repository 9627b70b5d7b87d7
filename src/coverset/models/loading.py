"""Load a model from where the user says it is, or from where a calibration says it was."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, explaining_imports, listing
from coverset.core.paths import PathLike, existing_file
from coverset.core.provenance import ModelRecord
from coverset.models.network import Network, check_model

SETTINGS = (
    "classes",
    "subset",
    "bands",
    "size",
    "crop",
    "fit",
    "interpolation",
    "mean",
    "std",
    "scale",
    "value_range",
)


def load_model(
    source: PathLike, *, precision: str = "auto", device: str | None = None, **settings: Any
) -> Network:
    """Load a classifier with its own preprocessing and class names. `source` is one of:

    timm:NAME                    published timm weights
    timm:ARCHITECTURE@FILE       your checkpoint: safetensors, or a state dict, which is loaded weights-only
    hf:NAME                      a Hugging Face image classifier, or a folder that holds one
    py:FILE.py:FUNCTION          a function that returns a torch module or a `Model`; also py:MODULE:FUNCTION
    FILE.onnx                    run by onnxruntime, without torch
    FILE.safetensors             made by `train`

    `settings` are `Model`'s, and add to or replace the model's own. subset may also be "imagenet-r" or
    "imagenet-a".
    """
    return check_model(_load(str(source), precision, device, settings))


def load_vae(
    source: PathLike, *, precision: str = "auto", device: str | None = None, **settings: Any
) -> Network:
    """Load a file that `train_vae` saved."""
    return check_model(_load(str(source), precision, device, settings), "vae")


def reload(record: ModelRecord, role: str, source: str | None, beside: Path, device: str | None) -> Network:
    """The network that `record` describes, from `source` or else from where it was at calibration.

    A weights file that has moved is looked for in the folder `beside`.
    """
    source = source or _recorded_source(record, role, beside)
    model = check_model(_load(source, record.precision, device, record.settings), role)
    record.check_same(model.record, role)
    return model


def _recorded_source(record: ModelRecord, role: str, beside: Path) -> str:
    source, option = record.source, "--vae" if role == "vae" else "--model"
    if source is None:
        raise CoversetError(
            f"This calibration's {role} was a module in Python. Name a function that makes it, with "
            f"{option} py:FILE.py:FUNCTION, or give saved outputs."
        )
    if source.startswith("hf:") or (source.startswith("timm:") and "@" not in source):
        return source
    before, at, file = source.partition("@") if source.startswith("timm:") else ("", "", source)
    if source.startswith("py:") or (at and not file.endswith(".safetensors")):
        raise CoversetError(
            f"A calibration never makes coverset import or unpickle anything. If you trust {source}, "
            f"name it yourself with {option}."
        )
    for place in (Path(file), beside / Path(file).name):
        if place.is_file():
            return f"{before}{at}{place.resolve()}"
    raise CoversetError(f"The calibration's {role} is no longer at {file}. Give it with {option}.")


def _plain(setting: Any) -> Any:
    """A setting in types that a calibration can save. Another model's classes keep their wnids."""
    if hasattr(setting, "tolist"):
        return setting.tolist()
    if isinstance(setting, tuple | range) and not isinstance(setting, Classes):
        return list(setting)
    return setting


@explaining_imports()
def _load(source: str, precision: str, device: str | None, settings: dict[str, Any]) -> Network:
    if unknown := settings.keys() - set(SETTINGS):
        raise CoversetError(
            f"Unknown model setting {listing(sorted(unknown))}. They are {', '.join(SETTINGS)}."
        )
    settings = {name: _plain(value) for name, value in settings.items() if value is not None}
    options = (
        settings
        | ({} if precision == "auto" else {"precision": precision})
        | ({"device": device} if device else {})
    )
    if isinstance(subset := settings.get("subset"), str):
        if subset not in ("imagenet-r", "imagenet-a"):
            raise CoversetError(f"subset is a list of classes, imagenet-r or imagenet-a, not {subset!r}.")
        options["subset"] = (
            (files("timm.data") / f"_info/{subset.replace('-', '_')}_synsets.txt").read_text().split()
        )

    kind, _, name = source.partition(":")
    model: Network
    if kind in ("timm", "hf", "py"):
        from coverset.models import foreign

        model = {"timm": foreign.from_timm, "hf": foreign.from_hugging_face, "py": foreign.from_factory}[
            kind
        ](name, options)
        architecture, at, checkpoint = name.partition("@")
        if kind == "timm" and at:
            source = f"timm:{architecture}@{existing_file(checkpoint).resolve()}"
        elif kind == "hf" and Path(name).is_dir():
            source = f"hf:{Path(name).resolve()}"
    else:
        path = Path(source).expanduser()
        if not path.exists() and path.suffix not in (".safetensors", ".onnx", ".pt", ".pth"):
            raise CoversetError(
                f"There is no file {source}. For a published model, write timm:{source} or hf:{source}."
            )
        if existing_file(path).suffix.lower() == ".onnx":
            from coverset.models.onnx_model import OnnxModel

            model = OnnxModel(path, **options)
        else:
            from coverset.models.weights import load_weights

            model = load_weights(path, options)
        source = str(path.resolve())
    model.source, model.settings = source, settings
    return model
