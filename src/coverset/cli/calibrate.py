from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, print_json, say
from coverset.core.errors import listing
from coverset.core.fitting import WAYS
from coverset.core.scores import SCORES
from coverset.report.answers import explain_witness, unit_of

if TYPE_CHECKING:
    from coverset.workflows.fitted import Fitted

_SCORE_HELP = f"lac (the default), {o.others(SCORES, 'lac', 'custom')}, auto, or py:FILE.py:FUNCTION."
_BY_HELP = f"A threshold for each: none, {o.others(WAYS)}, group, or a pair such as class,group."
_FROM_HELP = "An old calibration, to learn from along with these few labels. It names the model."
_REHEARSE_HELP = "Passes on corrupted images, such as 5000, which teach predict to adapt without a witness."


def run(
    data: o.DataOrScene,
    output: o.Output,
    model: o.MaybeModel = None,
    model_settings: o.ModelSettings = None,
    vae: o.Vae = None,
    witness: o.Witness = "auto",
    labels: o.Labels = None,
    from_: Annotated[Path | None, Option("--from", help=_FROM_HELP)] = None,
    alpha: Annotated[float | None, Option(help="The share of misses to allow: 0.1 by default.")] = None,
    max_error: o.MaxError = None,
    confidence: o.Confidence = None,
    score: Annotated[str | None, Option(help=_SCORE_HELP)] = None,
    temperature: Annotated[str | None, Option(help="Divide the logits by this, or auto to fit it.")] = None,
    penalty: Annotated[float | None, Option(help="The penalty for each rank, in raps and saps.")] = None,
    randomize: Annotated[
        bool | None, Option("--randomize/--deterministic", help="For aps, raps, saps and topk.")
    ] = None,
    by: Annotated[str, Option(help=_BY_HELP)] = "none",
    delta: Annotated[
        float | None, Option(help="Hold the coverage with probability 1 - delta, not on average.")
    ] = None,
    weighted: Annotated[bool, Option("--weighted", help="Use the weight column of saved outputs.")] = False,
    multilabel: Annotated[
        bool, Option("--multilabel", help="Images have several classes, joined by | in the table.")
    ] = False,
    allow_empty: o.AllowEmpty = False,
    allow_chance: o.AllowChance = False,
    classes: o.ClassNames = None,
    label_column: o.LabelColumn = None,
    id_column: o.IdColumn = None,
    kind: o.OutputsKind = None,
    rehearse: Annotated[int | None, Option(help=_REHEARSE_HELP)] = None,
    adapt_model: Annotated[
        bool, Option("--adapt-model", help="Rehearse for predict --adapt-model, in 15,000 passes.")
    ] = False,
    noise: o.MatchedNoise = None,
    bands: o.Bands = None,
    estimated: o.Estimated = False,
    layer: o.Layer = None,
    labels_crs: o.LabelsCrs = None,
    window: o.Window = None,
    margin: o.Margin = None,
    resolution: o.Resolution = None,
    mask: o.Mask = None,
    min_valid: o.MinValid = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Calibrate on labelled images, a scene with labels, or saved outputs."""
    result = cs.workflows.calibrate(
        data,
        output=output,
        model=model,
        model_settings=model_settings,
        vae=vae,
        witness=witness,
        labels=labels,
        from_=from_,
        alpha=alpha,
        max_error=max_error,
        confidence=confidence,
        score=parsing.score(score, temperature, penalty, randomize),
        by=parsing.division(by),
        delta=delta,
        weighted=weighted,
        multilabel=multilabel,
        allow_empty=allow_empty,
        allow_chance=allow_chance,
        classes=parsing.class_names(classes),
        label_column=label_column,
        id_column=id_column,
        kind=kind,
        rehearse=rehearse,
        adapt_model=adapt_model,
        noise=parsing.noise(noise or [], "--noise", "l2", bands, None, estimated),
        layer=layer,
        labels_crs=labels_crs,
        window=window,
        margin=margin,
        resolution=resolution,
        mask=mask,
        min_valid=min_valid,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        precision=precision,
        device=device,
        seed=seed,
    )
    calibration = result.calibration
    tuned = f" with the {calibration.score.name} score" if score == "auto" else ""  # type: ignore[union-attr]
    unit = unit_of(calibration)
    among = (
        f" of {result.images_read}"
        if calibration.image_count < result.images_read and unit != "polygon"
        else ""
    )
    done = "Recalibrated" if from_ else "Calibrated"
    print_fitted(
        result,
        f"{done} on {calibration.image_count}{among} {unit}s{tuned}, and saved {output}.",
        json,
    )


def print_fitted(result: Fitted, headline: str, json: bool) -> None:
    """Say what was understood of the data, and what is promised."""
    calibration = result.calibration
    if json:
        figures = {"accuracy": result.accuracy, "mean_size": result.mean_size, "skipped": result.skipped}
        print_json(cs.workflows.inspect(calibration) | figures)
    else:
        plain = calibration.plain if isinstance(calibration, cs.Certificate) else calibration
        plain = plain.unlearnt if isinstance(plain, cs.Calibration) else plain
        say(
            headline,
            f"{len(calibration.classes)} classes: {listing(calibration.classes, 12)}.",
            f"Preprocessing: {plain.model.preprocessing}."
            if plain.model
            else f"The outputs are {plain.kind}.",
            f"On these {unit_of(calibration)}s the accuracy is {result.accuracy:.3f}, "
            f"and the mean set size {result.mean_size:.2f}.",
            *explain_witness(plain),
            calibration.guarantee,
            *filter(None, [getattr(calibration, "acceptance", None)]),
        )
    exit_if_failed(result.skipped)
