"""Steps that several commands share: from paths and options to models and outputs."""

import json
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coverset as cs
from coverset.core.provenance import ModelRecord

if TYPE_CHECKING:
    from coverset.models.network import Network


def own_score(name: str | None) -> Any:
    """The function of py:FILE.py:FUNCTION."""
    from coverset.models.plugins import import_named

    if name is not None and not name.startswith("py:"):
        raise cs.CoversetError(f"Here --score names your own function, as py:FILE.py:FUNCTION, not {name!r}.")
    return name and import_named(name.removeprefix("py:"))


def load_calibration(path: Path, score: str | None = None) -> Any:
    loaded = cs.load(path, score=own_score(score))
    if isinstance(loaded, cs.Outputs):
        raise cs.CoversetError(f"{path} holds a model's outputs. Make a calibration of them with calibrate.")
    return loaded


def load_model(
    source: str, settings: Path | None, scale: float | None, precision: str, device: str | None
) -> "Network":
    from coverset.core.paths import existing_file

    try:
        given = json.loads(existing_file(settings).read_bytes()) if settings else {}
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise cs.CoversetError(f"{settings} is not JSON ({error}). Fix that.") from None
    if not isinstance(given, dict) or given.keys() & {"source", "precision", "device"}:
        raise cs.CoversetError(f'{settings} must hold one JSON object of settings, such as {{"size": 224}}.')
    return cs.load_model(
        source, precision=precision, device=device, **given | ({} if scale is None else {"scale": scale})
    )


def load_vae(source: str | None, model: "Network", precision: str, device: str | None) -> "Network | None":
    return (
        cs.load_vae(source, scale=model.settings.get("scale"), precision=precision, device=device)
        if source
        else None
    )


def reload(
    record: ModelRecord | None, role: str, source: str | None, calibration: Path, device: str | None
) -> "Network":
    if record is None and source is None:
        raise cs.CoversetError(
            f"{calibration} was made from saved outputs and names no model. Give saved outputs, or --model."
        )
    if record is None:
        return cs.load_model(str(source), device=device)
    from coverset.models import loading

    return loading.reload(record, role, source, calibration.parent, device)


def open_images(images: Any, model: "Network", labelled: bool) -> Any:
    from coverset.data.sources import open_source
    from coverset.execution.inference import check_labelled

    source = open_source(images)
    if labelled:
        check_labelled(model, source)
    return source


def journal_for(output: Path | None) -> AbstractContextManager[Any]:
    """Progress is kept beside the output until that is written."""
    return cs.Journal(f"{output}.progress") if output else nullcontext()


def class_names(text: str | None) -> Any:
    """Names, or numbers where all are whole numbers, as in a label raster."""
    if text is None:
        return None
    names = [name.strip() for name in text.split(",")]
    return (
        [int(name) for name in names]
        if all(name.isdecimal() and str(int(name)) == name for name in names)
        else names
    )
