"""The call behind `monitor`."""

from typing import NamedTuple, Unpack

from coverset.core.given import Images, ModelOutputs
from coverset.core.paths import PathLike
from coverset.online.monitor import Monitor, MonitorStatus
from coverset.storage.destinations import Kind, check_destinations
from coverset.workflows.networks import ModelSource
from coverset.workflows.options import DataOptions
from coverset.workflows.predicting import refuse_unused_networks
from coverset.workflows.predictor import AnyCalibration, Predictor


class Monitored(NamedTuple):
    """The result of `monitor`, with the images that could not be used."""

    status: MonitorStatus
    skipped: dict[str, str]


def monitor(
    calibration: AnyCalibration | PathLike,
    data: Images | ModelOutputs,
    *,
    state: PathLike,
    false_alarm_rate: float | None = None,
    seed: int | None = None,
    model: ModelSource | None = None,
    vae: ModelSource | None = None,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> Monitored:
    """Show a batch of unlabelled data to the `Monitor` whose evidence is in the file `state`.

    Args:
        state, false_alarm_rate, seed: as for `Monitor`.
        calibration, data, model, vae, device, options: as for `predict`.

    Returns:
        The monitor's status, and the images that were skipped.

    Raises:
        CoversetError: the state file is damaged, or follows another calibration.
    """
    predictor = Predictor(calibration, model=model, vae=vae, device=device)
    opened = predictor.open(data, {**options})
    refuse_unused_networks(opened, model=model, vae=vae, device=device)
    check_destinations([(state, Kind.STATE)], list)
    watcher = Monitor(predictor.calibration, state, false_alarm_rate=false_alarm_rate, seed=seed)
    outputs = predictor.outputs_of(opened, {**options})
    return Monitored(
        watcher.observe(outputs, look=predictor.witness_of(opened, outputs, {})), outputs.skipped
    )
