"""The call behind `sample`: draw images or pixels to label."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from coverset.assessment.planning import allocation, labels_for
from coverset.assessment.population import Listed, Population
from coverset.core.errors import CoversetError, check_count, explaining_imports, refuse_unused
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.planning import coverage_range, images_for
from coverset.data.draws import Drawn
from coverset.data.file_names import printable
from coverset.storage.sample_sheet import check_new_sheet, with_stated_kind, write_sheet
from coverset.workflows.inputs import is_raster
from coverset.workflows.options import TableOptions, check_known
from coverset.workflows.populations import open_predictions

_DEFAULT_COUNT = 100
_USUAL_COUNTS = (30, 100, 300)
MOST_DRAWN = 1_000_000


class Sampled(NamedTuple):
    """The result of `sample`.

    Attributes:
        images: how many were drawn.
        coverage_ranges: the `coverage_range` of a few counts.
        strata: how many were drawn of each predicted class, if the sample is stratified.
    """

    images: int
    coverage_ranges: dict[int, tuple[float, float]]
    strata: dict[str, int]


@explaining_imports()
def sample(
    data: PathLike,
    *,
    output: PathLike,
    count: int | None = None,
    stratify: bool = False,
    margin: float | None = None,
    expected_accuracy: float | None = None,
    precision: float | None = None,
    alpha: float = 0.1,
    seed: int | None = None,
    **options: Unpack[TableOptions],
) -> Sampled:
    """Draw at random, and write a sheet with blank labels, for `calibrate`, `update` and `assess` to read.

    Args:
        data: a folder, a manifest, saved outputs, a file of sets, or a map.
        output: a new CSV file, or for a map also a GeoPackage.
        count: how many to draw (100), or all if there are fewer.
        stratify: draw from each predicted class, so that rare ones get enough labels.
        margin, expected_accuracy: or draw enough for a 95% interval of +/- `margin` on an accuracy of about this.
            The default, 0.5, is enough for any accuracy and any class's share.
        precision, alpha: or draw enough for a coverage within `precision` of 1 - alpha.
        seed: repeats a draw.
        options: see `TableOptions`.

    Returns:
        What was drawn, and what a few numbers of labels would buy.

    Raises:
        CoversetError: `output` exists, since it may hold labels; or there are no predictions to stratify by.
    """
    check_known(options, TableOptions)
    sheet = Path(output).expanduser()
    ranges = {n: coverage_range(n, alpha) for n in _USUAL_COUNTS}
    path = Path(data).expanduser()
    check_new_sheet(sheet, of_map=is_raster(path))
    predictions = open_predictions(path, options)
    population = Listed.of_outputs(predictions) if isinstance(predictions, Outputs) else predictions
    if stratify and population is None:
        raise CoversetError(
            f"{data} has no predictions to stratify by. Draw from saved outputs, sets or a map."
        )
    shares = population.totals.shares if population and stratify else None
    wanted = _wanted(count, precision, alpha, margin, expected_accuracy, shares)
    rng = np.random.default_rng(seed)
    if population is None:
        records = _from_files(path, wanted, rng, sheet)
    else:
        outputs = predictions if isinstance(predictions, Outputs) else None
        records = _from_predictions(population, outputs, wanted, stratify, rng, sheet)
    ranges[len(records)] = coverage_range(len(records), alpha)
    names, counts = np.unique([record.stratum or "" for record in records], return_counts=True)
    strata = dict(zip(names.tolist(), counts.tolist(), strict=True)) if stratify else {}
    return Sampled(len(records), dict(sorted(ranges.items())), strata)


def _wanted(
    count: int | None,
    precision: float | None,
    alpha: float,
    margin: float | None,
    accuracy: float | None,
    shares: np.ndarray | None,
) -> int:
    if margin is not None:
        refuse_unused("with `margin=`", count=count, precision=precision)
        count = labels_for(margin, 0.5 if accuracy is None else accuracy, shares)
    else:
        refuse_unused("without `margin=`", expected_accuracy=accuracy)
    if precision is not None:
        refuse_unused("with `precision=`", count=count)
        count = images_for(precision, alpha)
    count = _DEFAULT_COUNT if count is None else count
    check_count("The number of images", count, most=MOST_DRAWN)
    return int(count)


def _records(ids: Sequence[object], population: int, rng: np.random.Generator) -> list[Drawn]:
    draw = rng.bytes(6).hex()
    return [Drawn(str(name), draw, len(ids), population) for name in ids]


def _from_files(images: Path, count: int, rng: np.random.Generator, sheet: Path) -> list[Drawn]:
    from coverset.data.sources import Files, open_source

    source = open_source(images)
    if not isinstance(source, Files):
        raise CoversetError(
            f"{images} is an array, whose images have no files to label. Give its saved outputs."
        )
    drawn = rng.permutation(len(source))[:count].tolist()
    shown: dict[str, list[str]] = {
        "path": [_path_from(sheet.resolve().parent, source.path(row)) for row in drawn]
    }
    if source.groups is not None:
        shown["group"] = source.groups[drawn].tolist()
    records = _records([source.ids[row] for row in drawn], len(source), rng)
    write_sheet(sheet, shown, records)
    return records


def _path_from(folder: Path, image: Path) -> str:
    try:
        # The "./" keeps a name such as "=1.jpg" text in a spreadsheet, and still a path.
        text = f"./{os.path.relpath(image, folder)}"
    except ValueError:  # on another Windows drive
        text = str(image)
    return printable(text)


def _from_predictions(
    population: Population,
    outputs: Outputs | None,
    count: int,
    stratify: bool,
    rng: np.random.Generator,
    sheet: Path,
) -> list[Drawn]:
    totals = population.totals
    if stratify:
        numbers = population.draw(allocation(count, totals.shares, totals.counts), rng)
    elif outputs is not None and outputs.witness and count <= len(outputs.witness):
        # The witness saw a random sample, and recalibrating gains much from its view.
        numbers = rng.choice(outputs.witness.rows, count, replace=False)
    else:
        numbers = population.draw(count, rng)
    numbers = rng.permutation(numbers)  # or the order would show the strata
    shown = population.places(numbers)
    records = _records(shown["id"], totals.count, rng)
    if stratify:
        tops = population.describe(numbers).top
        records = [
            replace(record, stratum=population.classes[top], share=float(totals.shares[top]))
            for record, top in zip(records, tops, strict=True)
        ]
    drawn = (
        None if outputs is None else replace(with_stated_kind(outputs)[numbers], ids=np.array(shown["id"]))
    )
    write_sheet(sheet, shown, records, drawn, population.crs)
    return records
