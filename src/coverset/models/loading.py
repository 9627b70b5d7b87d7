"""Load a model from where the user says it is, or from where a calibration says it was."""

from collections.abc import Iterator, KeysView
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, explaining_imports, listing
from coverset.core.paths import PathLike, existing_file
from coverset.core.provenance import ModelRecord
from coverset.models.network import Network, check_model
from coverset.models.onnx_files import onnx_files
from coverset.models.plugins import file_of
from coverset.models.settings import COMMON_SETTINGS, MissingSettingError, Settings

type Kind = Literal["timm", "checkpoint", "hf", "py", "onnx", "weights"]

# The settings that only one kind of model takes.
_OWN_SETTINGS: dict[Kind, tuple[str, ...]] = {
    "checkpoint": ("checkpoint_key",),
    "onnx": ("output_name", "bands_last"),
}
_WEIGHT_SUFFIXES = (".safetensors", ".onnx", ".pt", ".pth")


@dataclass(frozen=True)
class _Source:
    """What a user writes for a model. `name` is what follows a prefix, and `file` holds the weights."""

    kind: Kind
    name: str = ""
    file: str = ""

    @classmethod
    def parse(cls, text: str) -> _Source:
        prefix, _, name = text.partition(":")
        if prefix == "timm":
            architecture, at, file = name.partition("@")
            return cls("checkpoint" if at else "timm", architecture, file)
        if prefix == "hf":
            folder = Path(name).expanduser()
            return cls("hf", str(folder.resolve()) if name and folder.is_dir() else name)
        if prefix == "py":
            return cls("py", name)
        return cls("onnx" if Path(text).suffix.lower() == ".onnx" else "weights", file=text)

    def resolved(self) -> _Source:
        """With the full path of its file, which must exist."""
        if self.kind in ("timm", "hf", "py"):
            return self
        path = Path(self.file).expanduser()
        if self.kind == "weights" and not path.exists() and path.suffix not in _WEIGHT_SUFFIXES:
            raise CoversetError(
                f"There is no file {self}. For a published model, write timm:{self} or hf:{self}."
            )
        return replace(self, file=str(existing_file(self.file).resolve()))

    def __str__(self) -> str:
        if self.kind == "checkpoint":
            return f"timm:{self.name}@{self.file}"
        return self.file if self.kind in ("onnx", "weights") else f"{self.kind}:{self.name}"


def load_model(
    source: PathLike, *, precision: str = "auto", device: str | None = None, **settings: Any
) -> Network:
    """Load a classifier with its own preprocessing and class names.

    Args:
        source: one of these.
            timm:NAME                published timm weights
            timm:ARCHITECTURE@FILE   your checkpoint: safetensors, or a torch file, which is read weights-only
            hf:NAME                  a Hugging Face image classifier, or a folder that holds one
            py:FILE.py:FUNCTION      a function that returns a torch module or a `Model`; or py:MODULE:FUNCTION
            FILE.onnx                run by onnxruntime, without torch
            FILE.safetensors         made by `train`
        precision, device: as for `Model`.
        settings: those of `Model`, which add to or replace the model's own. `subset` may also be "imagenet-r"
            or "imagenet-a". Where a file leaves a choice, `checkpoint_key` names a checkpoint's weights,
            `output_name` an ONNX graph's scores, and `bands_last` says where its input has the bands.

    Returns:
        A `Model`, or for ONNX a model that is used in the same way.

    Raises:
        CoversetError: the source is missing or damaged, cannot be run as its makers run it, or needs a
            setting; or a setting is wrong.
    """
    return check_model(_load(_Source.parse(str(source)), precision, device, settings))


def load_vae(
    source: PathLike, *, precision: str = "auto", device: str | None = None, **settings: Any
) -> Network:
    """Load a VAE.

    Args:
        source: a file that `train_vae` saved.
        precision, device, settings: as for `load_model`.

    Returns:
        A `Model` whose one output is an image's reconstruction loss.

    Raises:
        CoversetError: the file is missing or damaged, or holds a classifier.
    """
    return check_model(_load(_Source.parse(str(source)), precision, device, settings), "vae")


def reload(record: ModelRecord, role: str, source: str | None, beside: Path, device: str | None) -> Network:
    """The network that `record` describes, in the units and the precision that it was run in.

    Args:
        record: a calibration's model or VAE.
        role: "classifier" or "vae".
        source: where the model is. By default, where it was at calibration.
        beside: a folder to look in for a weights file that has moved.
        device: as for `Model`.

    Raises:
        CoversetError: the model cannot be found, must be named by the user, or is another one.
    """
    found = _Source.parse(source) if source else _recorded_source(record, role, beside)
    recorded: Settings = {}
    if found.kind in ("timm", "checkpoint", "hf"):
        # What a library says of a model's preprocessing can change. The thresholds hold for what was done.
        recorded = asdict(record.preprocessing)
    elif found.kind == "onnx":
        recorded = {"calibrated": True}
    try:
        model = _load(found, record.precision, device, record.settings, recorded)
    except MissingSettingError as error:
        raise CoversetError(f"{error} Then calibrate again.") from None
    return check_model(model, role).as_recorded(record)


def model_files(source: PathLike) -> list[Path]:
    """The local files that `load_model(source)` reads. No weights are loaded, and no user's code is run."""
    parsed = _Source.parse(str(source))
    path = Path(parsed.file).expanduser()
    files: list[Path | None] = [path]
    if parsed.kind == "onnx":
        files = [*onnx_files(path.resolve())]
    elif parsed.kind == "py":
        files = [file_of(parsed.name)]
    elif parsed.kind == "hf" and parsed.name and Path(parsed.name).is_dir():
        files = [*sorted(Path(parsed.name).iterdir())]
    return [file for file in files if file and file.is_file()]


def _recorded_source(record: ModelRecord, role: str, beside: Path) -> _Source:
    option = "`vae=`" if role == "vae" else "`model=`"
    if record.source is None:
        raise CoversetError(
            f"This calibration's {role} was a module in Python. Give it with {option}, where a function "
            "that makes it is written py:FILE.py:FUNCTION, or give saved outputs."
        )
    source = _Source.parse(record.source)
    if source.kind in ("timm", "hf"):
        return source
    if source.kind == "py" or (source.kind == "checkpoint" and not source.file.endswith(".safetensors")):
        raise CoversetError(
            f"A calibration never makes coverset import or unpickle anything. If you trust {source}, "
            f"name it yourself with {option}."
        )
    for place in (Path(source.file), beside / Path(source.file).name):
        if place.is_file():
            return replace(source, file=str(place))
    raise CoversetError(f"The calibration's {role} is no longer at {source.file}. Give it with {option}.")


@explaining_imports()
def _load(
    source: _Source, precision: str, device: str | None, settings: Settings, recorded: Settings | None = None
) -> Network:
    settings = _checked_settings(settings, source.kind)
    options = settings | (recorded or {})
    if precision != "auto":
        options["precision"] = precision
    if device:
        options["device"] = device
    if isinstance(options.get("subset"), str):
        from coverset.models import imagenet

        check_choice("subset", options["subset"], imagenet.SUBSETS)
        options["subset"] = imagenet.subset_wnids(options["subset"])
    source = source.resolved()
    model = _build(source, options)
    model.source = str(source)
    model.settings = settings
    return model


def _build(source: _Source, options: Settings) -> Network:
    """Each library is imported only for its own models."""
    if source.kind == "onnx":
        from coverset.models.onnx_model import OnnxModel

        return OnnxModel(Path(source.file), **options)
    if source.kind == "weights":
        from coverset.models.weights import load_weights

        return load_weights(Path(source.file), options)
    if source.kind == "hf":
        from coverset.models.hugging_face import from_hugging_face

        return from_hugging_face(source.name, options)
    if source.kind == "py":
        from coverset.models.factories import from_factory

        return from_factory(source.name, options)
    from coverset.models.timm_models import from_timm

    return from_timm(str(source).removeprefix("timm:"), options)


def _checked_settings(settings: Settings, kind: Kind) -> Settings:
    """The settings that were given, in types that a calibration can save."""
    known = (*COMMON_SETTINGS, *_OWN_SETTINGS.get(kind, ()))
    if unknown := settings.keys() - set(known):
        raise CoversetError(
            f"Unknown model setting {listing(sorted(unknown))}. This model takes {', '.join(known)}."
        )
    return {name: _plain(value) for name, value in settings.items() if value is not None}


def _plain(setting: object) -> object:
    if hasattr(setting, "tolist"):
        return setting.tolist()
    # Another model's classes keep their wnids.
    if isinstance(setting, tuple | range | KeysView | Iterator) and not isinstance(setting, Classes):
        return list(setting)
    return setting
