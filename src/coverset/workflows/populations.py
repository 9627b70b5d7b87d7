"""Open the predictions that `sample` draws from and that `assess` judges."""

from pathlib import Path

from coverset.assessment.population import Listed, Population
from coverset.core.classes import Classes
from coverset.core.errors import refuse_unused
from coverset.core.outputs import Outputs
from coverset.core.paths import existing_file
from coverset.storage.outputs import saved_outputs
from coverset.storage.sets_reading import holds_sets, read_sets
from coverset.workflows.inputs import is_raster
from coverset.workflows.options import TableOptions, given


def open_predictions(
    path: Path, options: TableOptions, nodata: float | None = None
) -> Population | Outputs | None:
    """A map, a file of sets, or saved outputs. None for images, which have no predictions."""
    if is_raster(path):
        from coverset.assessment.pixels import Pixels

        refuse_unused(
            "on a raster", id_column=options.get("id_column"), label_column=options.get("label_column")
        )
        names = options.get("classes")
        return Pixels(
            existing_file(path), None if names is None else Classes.of(names), options.get("kind"), nodata
        )
    refuse_unused("unless the predictions are a raster", nodata=nodata)
    if not holds_sets(path):
        return saved_outputs(path, None, **given(options, TableOptions))
    refuse_unused("on a file of sets", **given(options, TableOptions))
    population = Listed.of_masks(*read_sets(path))
    population.open_ended = True
    return population
