import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, note, print_json, say
from coverset.online.trackers import TRACKERS
from coverset.report.answers import explain, explain_review

if TYPE_CHECKING:
    from coverset.workflows.prediction import Prediction

_OUTPUT_HELP = "A .csv, .jsonl or .parquet file, or .tif for a map. By default, CSV on standard output."
_ALPHA_HELP = "Another miss rate, or several (0.05,0.1): each then gets its own file."
_P_VALUES_HELP = "Also write conformal p-values, confidence and credibility to this CSV file."
_TRACKER_HELP = f"A new stream's method: aci (the default), {o.others(TRACKERS, 'aci')}."


def run(
    context: Context,
    calibration: o.CalibrationFile,
    data: o.DataOrScene,
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    adapt: o.Adapt = None,
    adapt_model: o.AdaptModel = False,
    witness: o.NoWitness = None,
    alpha: Annotated[str | None, Option(help=_ALPHA_HELP)] = None,
    max_error: o.MaxError = None,
    confidence: o.Confidence = None,
    p_values: Annotated[Path | None, Option(help=_P_VALUES_HELP)] = None,
    window: o.Window = None,
    stride: Annotated[
        int | None, Option(help="Pixels from one window to the next. By default, the window.")
    ] = None,
    stream: Annotated[
        Path | None,
        Option(help="Pool recent images in this state file, and follow the labels that update feeds it."),
    ] = None,
    tracker: Annotated[str | None, Option(help=_TRACKER_HELP)] = None,
    step: Annotated[float | None, Option(help="The step of aci or quantile.")] = None,
    half_life: Annotated[
        float | None, Option(help="Images over which a label's weight halves, for recency.")
    ] = None,
    id_prefix: Annotated[
        str | None, Option(help="Put this before each id, to keep ids unique in a stream.")
    ] = None,
    score: o.OwnScore = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    mask: o.Mask = None,
    min_valid: o.MinValid = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    id_column: o.IdColumn = None,
    kind: o.OutputsKind = None,
    classes: o.ClassNames = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    report: o.Report = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    json: o.Json = False,
) -> None:
    """Write a prediction set for each image, or map a scene. Run it again to resume if it was stopped."""
    alphas = parsing.numbers(alpha, "--alpha") if alpha else []
    if output is None and (json or len(alphas) > 1):
        raise cs.CoversetError("With --json or several alphas, the sets need a file. Give one with -o.")
    results = cs.workflows.predict(
        calibration,
        data,
        alpha=alphas,
        output=output,
        adapt=adapt,
        adapt_model=adapt_model,
        witness=witness,
        p_values=p_values,
        window=window,
        stride=stride,
        stream=stream,
        tracker=tracker,
        step=step,
        half_life=half_life,
        id_prefix=id_prefix,
        score=score,
        model=model,
        vae=vae,
        mask=mask,
        min_valid=min_valid,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        id_column=id_column,
        kind=kind,
        classes=parsing.class_names(classes),
        device=device,
        seed=seed,
        report=report,
        command=context.obj,
        max_error=max_error,
        confidence=confidence,
        engine=parsing.engine(engine, address, workers, gpus),
    )
    if json:
        summaries = [_summary(result, adapt_model) for result in results]
        print_json(summaries if len(summaries) > 1 else summaries[0])
    else:
        for result in results:
            _print(result, adapt_model)
    exit_if_failed(results[0].skipped)


def figures_of(sets: cs.PredictionSets, adapt_model: bool) -> dict[str, object]:
    """How the sets were made, for JSON."""
    figures: dict[str, object] = {
        "shift": sets.shift,
        "estimated_accuracy": sets.estimated_accuracy,
        "skipped": sets.skipped,
    }
    if isinstance(sets.calibration, cs.Calibration) and sets.calibration.adaptation:
        adaptation = sets.calibration.adaptation
        figures["adaptation"] = {"method": adaptation.method, **adaptation.diagnostics}
    if sets.passes is not None:
        figures["mean_passes"] = sets.mean_passes
        figures["certified_images"] = int((sets.guarantees == "certified").sum())
    if adapt_model:
        figures["model_adapted"] = sets.model_adapted
    return figures


def _summary(result: Prediction, adapt_model: bool) -> dict[str, object]:
    summary = {"mean_size": result.mean_size, "guarantee": result.guarantee, "shift": result.shift}
    if result.accepted_share is not None:
        summary["accepted_share"] = result.accepted_share
    if result.sets is None:
        return {
            "pixels": result.count,
            **summary,
            "estimated_accuracy": result.shift.accuracy,
            "skipped": result.skipped,
        }
    return {"images": result.count, **summary, **figures_of(result.sets, adapt_model)}


def _print(result: Prediction, adapt_model: bool) -> None:
    lines = explain(result.guarantee, result.shift, result.sets, adapt_model)
    lines += explain_review(result.calibration, result.shift, result.accepted_share)
    if result.output is not None:
        what = f"{result.count} sets" if result.sets is not None else f"the sets of {result.count} pixels,"
        preview = f", with a preview in {result.preview}" if result.preview else ""
        say(f"Wrote {what} of mean size {result.mean_size:.2f} to {result.output}{preview}.", *lines)
        return
    from coverset.storage.sets import write_csv

    assert result.sets is not None
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as in a file, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
    write_csv(result.sets, sys.stdout)
    for line in lines:
        note(line)
