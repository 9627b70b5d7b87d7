from typing import Annotated

from typer import Context, Exit, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.predict import figures_of
from coverset.cli.printing import exit_if_failed, note, print_json, print_table, say
from coverset.core.verdict import CoverageVerdict
from coverset.report.answers import explain, explain_measured_review

GATE_FAILED = 5
_MOST_ROWS = 25


def run(
    context: Context,
    calibration: o.CalibrationFile,
    data: o.DataOrScene,
    alpha: Annotated[float | None, Option(help="Use another miss rate than the calibration's.")] = None,
    fail_under: Annotated[
        float | None, Option(help="Exit with status 5 if the coverage is under this.")
    ] = None,
    max_size: Annotated[
        float | None, Option(help="Exit with status 5 if the mean set size is over this.")
    ] = None,
    max_error: o.MaxError = None,
    confidence: o.Confidence = None,
    labels: o.Labels = None,
    adapt: o.Adapt = None,
    adapt_model: o.AdaptModel = False,
    witness: o.NoWitness = None,
    score: o.OwnScore = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    layer: o.Layer = None,
    labels_crs: o.LabelsCrs = None,
    window: o.Window = None,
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
    json: o.Json = False,
) -> None:
    """Score the sets that predict would give, on labelled images."""
    result, sets, failures = cs.workflows.evaluate(
        calibration,
        data,
        alpha=alpha,
        labels=labels,
        adapt=adapt,
        adapt_model=adapt_model,
        witness=witness,
        score=score,
        model=model,
        vae=vae,
        layer=layer,
        labels_crs=labels_crs,
        window=window,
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
        fail_under=fail_under,
        max_size=max_size,
        max_error=max_error,
        confidence=confidence,
    )
    if json:
        print_json(result.to_dict() | figures_of(sets, adapt_model) | {"failures": failures})
    else:
        _print_figures(result)
        say(*explain(sets.guarantee, sets.shift, sets, adapt_model))
        say(*explain_measured_review(sets, result))
        if result.verdict is CoverageVerdict.BELOW and sets.guarantee.kind != "estimated":
            say("These images probably break that assumption. Calibrate on images like them.")
        _print_tables(result)
    for failure in failures:
        note(failure, "failed")
    if failures:
        raise Exit(GATE_FAILED)
    exit_if_failed(sets.skipped)


def _print_figures(result: cs.Evaluation) -> None:
    low, high = result.interval
    slab = ""
    if result.worst_slab_coverage is not None:
        slab = f" The worst fifth of similar images (the worst slab) has {result.worst_slab_coverage:.3f}."
    say(
        f"Coverage {result.coverage:.3f} on {result.images} {result.unit}s "
        f"(95% interval {low:.3f} to {high:.3f}): {result.verdict}.",
        f"Measured accuracy {result.accuracy:.3f}.",
        f"Mean size {result.mean_size:.2f}; {result.singleton_rate:.0%} of the sets have one class "
        f"and {result.empty_rate:.0%} none.",
        f"Classes are {result.class_gap:.3f} from the target on average.{slab}",
    )


def _print_tables(result: cs.Evaluation) -> None:
    tables = {
        "class": dict(sorted(result.per_class.items(), key=lambda item: item[1].coverage)),
        "group": result.per_group,
        "set size": result.by_size,
        "severity": result.by_severity,
    }
    for what, summaries in tables.items():
        if summaries:
            say("")
            rows = [(name, each.images, each.coverage, each.mean_size) for name, each in summaries.items()]
            print_table([what, f"{result.unit}s", "coverage", "mean size"], rows, _MOST_ROWS)
