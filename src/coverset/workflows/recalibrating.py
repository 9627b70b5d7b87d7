"""The call behind `calibrate --from`, and the sheets that `calibrate` reads."""

from typing import Any

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, naming
from coverset.core.given import Images, ModelOutputs
from coverset.core.paths import PathLike
from coverset.core.tables import roles
from coverset.core.tables.columns import Table
from coverset.data import sheets
from coverset.data.draws import read_draws
from coverset.data.sources import Source
from coverset.shift.recalibration import recalibrate
from coverset.storage.archive import save
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.sample_sheet import as_drawn, check_filled_in
from coverset.workflows.fitted import Fitted, understood
from coverset.workflows.inputs import as_path, files_of, of_pixels
from coverset.workflows.options import DataOptions, PredictOptions
from coverset.workflows.predictor import Predictor


def drawn_sheet(data: object, options: DataOptions) -> Table | None:
    """The table, if `data` is a sheet of images from `sample`. Blank labels are refused before any model runs."""
    path = as_path(data)
    if path is None or path.suffix.lower() not in sheets.SUFFIXES or path.is_dir():
        return None
    with naming(path):
        table = sheets.read_sheet(path)
        if read_draws(table) is None:
            return None
        check_filled_in(roles.labels_of(table, options.get("label_column")).texts())
    return table


def recalibrated(
    predictor: Predictor,
    data: Images | ModelOutputs,
    output: PathLike | None,
    options: PredictOptions,
    **aims: Any,
) -> Fitted:
    """Recalibrate the predictor's calibration on `data`, and save that. `aims` are those of `cs.recalibrate`."""
    old = predictor.calibration
    if not isinstance(old, Calibration):
        raise CoversetError("`from_=` needs a calibration with one label an image, and not a certificate.")
    opened = predictor.open(data, options)
    if of_pixels(opened):
        raise CoversetError("A raster of probabilities cannot be recalibrated. Leave `from_=` out.")
    check_destinations(
        [(output, Kind.CALIBRATION)], lambda: (*predictor.files(), *files_of(data), *files_of(opened))
    )
    if isinstance(opened, Source) and opened.polygons is not None:
        raise CoversetError(
            "`from_=` learns from independent labels, which a polygon's pixels are not. Give points."
        )
    sheet = drawn_sheet(data, options) if isinstance(opened, Source) else None
    predictor.check_labelled(opened)
    outputs = predictor.own_outputs(opened, options, witnessed=True)
    with naming(as_path(data) or ""):
        calibration = recalibrate(old, as_drawn(outputs, sheet) if sheet else outputs, **aims)
    if output is not None:
        save(calibration, output)
    return understood(calibration, outputs)
