"""The call behind `predict`: a `Predictor`, and the files of its results."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import Images, ModelOutputs
from coverset.core.p_values import PValues
from coverset.core.paths import PathLike
from coverset.core.scores import ScoreFunction
from coverset.core.sets import PredictionSets
from coverset.data.data_arrays import is_data_array, map_as_array
from coverset.data.sources import Source
from coverset.execution.engines import Engine
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.sets import write_p_values, write_sets
from coverset.workflows.inputs import BareOutputs, OpenedData, PixelRaster, as_path, files_of
from coverset.workflows.networks import ModelSource, engine_of, journal_for, running
from coverset.workflows.options import PredictOptions
from coverset.workflows.prediction import Prediction, with_own_ids
from coverset.workflows.predictor import AnyCalibration, Predictor


class _Files(NamedTuple):
    """Where the results at one alpha go."""

    output: Path | None
    report: Path | None
    made_from: dict[str, object]

    @property
    def is_map(self) -> bool:
        return self.output is not None and self.output.suffix.lower() in (".tif", ".tiff")

    @property
    def preview(self) -> Path | None:
        return self.output.with_suffix(".preview.png") if self.output and self.is_map else None

    def destinations(self) -> Iterator[tuple[Path | None, Kind]]:
        yield self.output, Kind.MAP if self.is_map else Kind.SETS
        yield self.preview, Kind.FIGURE
        yield self.report, Kind.REPORT


def predict(
    calibration: AnyCalibration | PathLike,
    data: Images | ModelOutputs,
    *,
    output: PathLike | None = None,
    alpha: float | Sequence[float] | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
    p_values: PathLike | None = None,
    report: PathLike | None = None,
    command: str | None = None,
    stream: PathLike | None = None,
    tracker: str | None = None,
    step: float | None = None,
    half_life: float | None = None,
    model: ModelSource | None = None,
    vae: ModelSource | None = None,
    score: ScoreFunction | str | None = None,
    device: str | None = None,
    engine: Engine | str | None = None,
    **options: Unpack[PredictOptions],
) -> list[Prediction]:
    """Make sets as `Predictor.predict` does, and write them. A job with an `output` resumes if it was stopped.

    Args:
        calibration, model, vae, stream, tracker, step, half_life, score, device, engine, max_error, confidence: as for
            `Predictor`.
        data, options: as for `Predictor.predict`.
        output: a .csv, .jsonl or .parquet file, or a .tif for a map, which also gets a .preview.png and a .qml.
        alpha: another miss rate, or several. Each then gets its own files, such as sets-0.05.csv.
        p_values: a CSV file for the p-values, which agree with the sets.
        report, command: an HTML page, and the command line to show in it.

    Returns:
        The result at each alpha.

    Raises:
        CoversetError: as `Predictor.predict` does; or a result would replace an input or a file of another kind.
    """
    alphas = [] if alpha is None else np.ravel(alpha).tolist()
    engine = engine_of(engine)
    predictor = Predictor(
        calibration,
        model=model,
        vae=vae,
        stream=stream,
        tracker=tracker,
        step=step,
        half_life=half_life,
        engine=engine,
        score=score,
        device=device,
        max_error=max_error,
        confidence=confidence,
    )
    files = [
        _Files(
            _for_alpha(output, each, alphas),
            _for_alpha(report, each, alphas),
            sources_named(calibration, data, command),
        )
        for each in alphas or [0]
    ]
    if output is None and is_data_array(data) and not options.get("labels"):
        from coverset.workflows.mapping import map_in_memory

        refuse_unused("on a map in memory", report=report, p_values=p_values)
        return map_in_memory(predictor, data, alphas, options)
    opened = predictor.open(data, options, as_map=files[0].is_map)
    refuse_unused_networks(opened, model=model, vae=vae, device=device, engine=engine)
    if p_values:
        _check_has_p_values(predictor.calibration, opened)
    results = itertools.chain.from_iterable(each.destinations() for each in files)
    check_destinations(
        [*results, (p_values, Kind.P_VALUES), (stream, Kind.STATE)],
        lambda: files_read(predictor, data, opened),
    )

    if files[0].is_map:
        from coverset.workflows.mapping import write_maps

        made = write_maps(predictor, opened, alphas, options, [each.output for each in files if each.output])
    else:
        made = _write_tables(predictor, opened, alphas, options, files)
    if p_values:
        found = [each.sets for each in made if each.sets is not None]
        write_p_values(p_values_of(found), found[0].ids, p_values)
    return [_finish(each, predictor, data, opened, own) for each, own in zip(made, files, strict=True)]


def _write_tables(
    predictor: Predictor,
    opened: OpenedData,
    alphas: Sequence[float],
    options: PredictOptions,
    files: list[_Files],
) -> list[Prediction]:
    kept_beside = files[0].output if isinstance(opened, Source) else None
    with running(predictor.engine), journal_for(kept_beside) as journal:
        found = predictor.sets_of(opened, alphas, options, journal)
        for sets, own in zip(found, files, strict=True):
            if own.output:
                write_sets(sets, own.output)
    return [Prediction.of(sets, own.output) for sets, own in zip(found, files, strict=True)]


def p_values_of(results: Sequence[PredictionSets]) -> PValues:
    """One table of p-values that agrees with the sets at each alpha, however those were moved."""
    first = results[0]
    assert isinstance(first.calibration, Calibration) and first.outputs is not None
    groups = first.groups if first.calibration.partition.groups is not None else None
    found = first.calibration.p_values(first.outputs, groups=groups)
    for sets in results:
        assert isinstance(sets.calibration, Calibration)
        alpha = sets.calibration.alpha
        # A top class that only fills an empty set keeps its low p-value, which says that the image is unusual.
        filled = (sets.sizes == 1) & (found.credibility <= alpha) & (not sets.calibration.allow_empty)
        found = found.agreeing_with(sets.mask & ~filled[:, None], alpha)
    return found


def sources_named(calibration: object, data: object, command: str | None) -> dict[str, object]:
    return {"calibration": as_path(calibration), "data": as_path(data), "command": command}


def _for_alpha(path: PathLike | None, alpha: float, alphas: Sequence[float]) -> Path | None:
    if path is None:
        return None
    return Path(path) if len(alphas) < 2 else Path(path).with_stem(f"{Path(path).stem}-{alpha:g}")


def refuse_unused_networks(opened: OpenedData, **options: object) -> None:
    if not isinstance(opened, Source):
        refuse_unused("on saved outputs", **options)


def _check_has_p_values(calibration: AnyCalibration, opened: OpenedData) -> None:
    per_pixel = isinstance(opened, Source) and opened.per_pixel
    if not isinstance(calibration, Calibration) or isinstance(opened, PixelRaster) or per_pixel:
        raise CoversetError("p-values need a calibration with one label an image, and images or a table.")
    calibration.check_has_p_values()


def files_read(predictor: Predictor, data: object, opened: OpenedData) -> Iterator[PathLike]:
    return itertools.chain(predictor.files(), files_of(data), files_of(opened))


def _finish(
    result: Prediction, predictor: Predictor, data: object, opened: OpenedData, files: _Files
) -> Prediction:
    """Add what people look at: a map's preview, and the report."""
    if files.output and files.preview:
        from coverset.report.previews import map_preview
        from coverset.report.style import save_figure

        save_figure(map_preview(files.output, getattr(opened, "imagery", None)), files.preview)
    if files.report and result.sets is not None:
        report_on(result.sets, predictor, opened, files.report, files.made_from)
    elif files.report and files.output:
        from coverset.report.reports import write_report

        write_report(files.output, files.report, made_from=files.made_from)
    array = map_as_array(files.output) if files.output and files.is_map and is_data_array(data) else None
    return replace(result, preview=files.preview, array=array)


def report_on(
    sets: PredictionSets,
    predictor: Predictor,
    opened: OpenedData,
    path: PathLike,
    made_from: dict[str, object],
) -> None:
    from coverset.report.reports import write_report

    if isinstance(opened, BareOutputs | PixelRaster):
        write_report(sets, path, made_from=made_from)
        return
    model = (
        predictor.network()
        if isinstance(predictor.calibration, Certificate) and not opened.per_pixel
        else None
    )
    write_report(with_own_ids(sets, opened), path, images=opened, model=model, made_from=made_from)
