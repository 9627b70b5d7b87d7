from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, say
from coverset.cli.request import Request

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
    device: o.Device = None,
    seed: Annotated[int | None, Option(min=0, help="Repeat a run.")] = None,
    json: o.Json = False,
) -> None:
    """Watch batches of new images for drift, without labels. The exit status is 4 once it is found."""
    request = Request.of(locals())
    o.check_output(state, calibration, data)
    monitor = cs.Monitor(request.loaded, state, false_alarm_rate=false_alarm_rate, seed=seed)
    outputs = request.outputs()
    status = monitor.observe(outputs)
    if json:
        print_json(vars(status) | {"skipped": outputs.skipped})
    elif status.alarm:
        say(
            f"Drift was found after {status.alarm_after} of {status.images} images, "
            f"most clearly in the {status.strongest_signal}."
        )
        say("Calibrate again on new labelled images, and start a new state file.")
    else:
        say(
            f"No drift in {status.images} images. "
            f"The evidence is {status.evidence:.1f}; the alarm comes at {status.needed:g}."
        )
    if status.alarm:
        raise Exit(ALARM)
    exit_if_failed(outputs.skipped)
