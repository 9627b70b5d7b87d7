from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, print_json, say
from coverset.report.answers import explain_recent

ALARM = 4


def run(
    calibration: o.CalibrationFile,
    data: o.Data,
    state: Annotated[Path, Option(help="The file that carries the evidence from call to call.")],
    false_alarm_rate: Annotated[
        float | None, Option(help="The chance of ever alarming without drift: 0.01 by default.")
    ] = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    id_column: o.IdColumn = None,
    kind: o.OutputsKind = None,
    classes: o.ClassNames = None,
    device: o.Device = None,
    seed: Annotated[int | None, Option(min=0, help="Repeat a run.")] = None,
    json: o.Json = False,
) -> None:
    """Watch batches of new images for drift, without labels. The exit status is 4 once it is found."""
    status, skipped = cs.workflows.monitor(
        calibration,
        data,
        state=state,
        false_alarm_rate=false_alarm_rate,
        seed=seed,
        model=model,
        vae=vae,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        id_column=id_column,
        kind=kind,
        classes=parsing.class_names(classes),
        device=device,
    )
    if json:
        print_json(vars(status) | {"estimated_accuracy": status.estimated_accuracy, "skipped": skipped})
    elif status.alarm:
        say(
            f"Drift was found after {status.alarm_after} of {status.images} images, "
            f"most clearly in the {status.strongest_signal}."
        )
        say(*explain_recent(status.recent))
        say("Calibrate again on new labelled images, and start a new state file.")
    else:
        say(
            f"No drift in {status.images} images. "
            f"The evidence is {status.evidence:.1f}; the alarm comes at {status.needed:g}."
        )
    if status.alarm:
        raise Exit(ALARM)
    exit_if_failed(skipped)
