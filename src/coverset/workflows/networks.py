"""From what a user names to the model, the VAE, the score and the engine of a job."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from coverset.core.errors import CoversetError, check_choice, refuse_unused
from coverset.core.paths import PathLike, existing_file
from coverset.core.scores import ScoreFunction
from coverset.execution.engines import Engine
from coverset.execution.journal import Journal
from coverset.execution.ray_data import Ray
from coverset.models.loading import load_model, load_vae, model_files
from coverset.models.network import Network, check_model
from coverset.models.plugins import import_named
from coverset.workflows.inputs import files_of
from coverset.workflows.options import ImageOptions

type ModelSource = Network | PathLike
type ModelSettings = Mapping[str, Any] | PathLike


def open_model(
    model: ModelSource,
    settings: ModelSettings | None,
    precision: str,
    device: str | None,
    units: ImageOptions,
) -> Network:
    """The classifier of a new job. The `units` of its images become part of it, so that a calibration keeps them."""
    if isinstance(model, Network):
        unused = {"model_settings": settings, "precision": precision != "auto", "device": device}
        refuse_unused("on a model that is already loaded", **unused)
        return check_model(model)
    return load_model(
        model, precision=precision, device=device, **{**_read_settings(settings), **_units(units)}
    )


def open_vae(vae: ModelSource | None, model: Network, precision: str, device: str | None) -> Network | None:
    if vae is None or isinstance(vae, Network):
        return vae
    precision = "auto" if precision == "int8" else precision  # a VAE may have no layer that int8 is for
    return load_vae(vae, precision=precision, device=device, **_units(model.settings))


def _units(options: Mapping[str, object]) -> dict[str, object]:
    return {name: options[name] for name in ("scale", "offset", "nodata") if options.get(name) is not None}


def _read_settings(settings: ModelSettings | None) -> Mapping[str, Any]:
    if settings is None or isinstance(settings, Mapping):
        return settings or {}
    try:
        found = json.loads(existing_file(settings).read_bytes())
    except ValueError as error:
        raise CoversetError(f"{settings} is not JSON ({error}). Fix that.") from None
    if not isinstance(found, dict) or found.keys() & {"source", "precision", "device"}:
        raise CoversetError(f'{settings} must hold one JSON object of settings, such as {{"size": 224}}.')
    return found


def network_files(*sources: object) -> Iterator[Path]:
    """The local files of models, VAEs and their settings."""
    for source in sources:
        named = source.source if isinstance(source, Network) else source
        if isinstance(named, str | Path):
            yield from model_files(str(named))


def own_function(name: Any) -> Any:
    """The function that py:FILE.py:FUNCTION names. Anything else comes back as it is."""
    return (
        import_named(name.removeprefix("py:")) if isinstance(name, str) and name.startswith("py:") else name
    )


def own_score(score: ScoreFunction | str | None) -> ScoreFunction | None:
    """The user's score function, for a calibration that was made with it."""
    function = own_function(score)
    if isinstance(function, str):
        raise CoversetError(f"Here `score=` names your own function, as py:FILE.py:FUNCTION, not {score!r}.")
    return function


def engine_of(engine: Engine | str | None) -> Engine | None:
    """None stands for this process."""
    if not isinstance(engine, str):
        return engine
    check_choice("engine", engine, ("local", "ray"))
    return Ray() if engine == "ray" else None


def running(engine: Engine | None) -> AbstractContextManager[object]:
    """Keep an engine up for all the passes of a job."""
    return engine if isinstance(engine, AbstractContextManager) else nullcontext()


def input_files(data: list[object], *networks: object) -> Iterator[PathLike]:
    return itertools.chain(network_files(*networks), *map(files_of, data))


def journal_for(output: PathLike | None) -> AbstractContextManager[Journal | None]:
    """Progress is kept beside the output until that is written."""
    return Journal(f"{output}.progress") if output else nullcontext()
