"""Match a sample's labels to the images or pixels that they are of."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coverset.assessment.population import Mapped, Population
from coverset.core.class_names import folded
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, naming, refuse_unused, warn
from coverset.core.inputs import as_column, as_names, frame_headers, has_own_index
from coverset.core.paths import existing_file
from coverset.core.tables import roles
from coverset.core.tables.cells import cell_text, unescaped
from coverset.core.tables.columns import Table
from coverset.core.tables.frames import frame_table
from coverset.data import vectors
from coverset.data.draws import Drawn, read_draws, why_not_random
from coverset.data.label_names import LabelNames
from coverset.data.tables import ids_of
from coverset.data.vectors import Places


class Labelled(NamedTuple):
    """The images that have a label, each once.

    Attributes:
        numbers, names: each one's number in the whole, and its label as text.
        records: each one's record of the draw, if the labels come from a sheet.
        fault: how they are known to differ from a random sample.
        of_polygons: each pixel stands for a polygon.
    """

    numbers: np.ndarray
    names: list[str]
    records: list[Drawn | None] | None = None
    fault: str | None = None
    of_polygons: bool = False


class Reading(NamedTuple):
    """What settles a table or a GIS file of labels. The fields are options of `assess`."""

    label_column: str | None
    id_column: str | None
    id_prefix: str
    layer: str | None
    labels_crs: str | None


def labels_of(population: Population, labels: Any, reading: Reading) -> Labelled:
    """From a table or its path, a mapping or a series by id, or a label or None for every image."""
    if isinstance(labels, str | os.PathLike):
        file = existing_file(labels)
        with naming(file):
            return _of_table(
                population, *vectors.read_placed(file, reading.layer, reading.labels_crs), reading
            )
    if frame_headers(labels):
        return _of_table(population, frame_table(labels), None, reading)
    refuse_unused(
        "unless the labels are a table", **{name: value or None for name, value in reading._asdict().items()}
    )
    count = population.totals.count
    if isinstance(labels, Mapping) or (
        hasattr(labels, "iloc") and (has_own_index(labels) or len(labels) != count)
    ):
        by_id: dict[Any, Any] = dict(labels.items())
        ids = as_names(list(by_id), len(by_id), "ids").tolist()
        return _once_each(_found(population, ids), list(map(cell_text, by_id.values())), ids, None)
    if isinstance(population, Mapped):
        raise CoversetError(
            "A map's labels come as a table of points, such as the sheet from coverset sample."
        )
    names = list(map(cell_text, as_column(labels, count, "labels").tolist()))
    numbers = np.flatnonzero([bool(name) for name in names])
    return Labelled(numbers, [names[number] for number in numbers])


def _of_table(population: Population, table: Table, places: Places | None, reading: Reading) -> Labelled:
    column = roles.labels_of(table, reading.label_column, population.classes)
    records = read_draws(table)
    names = list(map(unescaped, column.texts()))
    # A place names the same ground on a map of any grid, and a pixel's id does not.
    if isinstance(population, Mapped) and not reading.id_column:
        others = Table([each for each in table.columns if each is not column])
        if places := places or vectors.places_in(others, reading.labels_crs):
            names = LabelNames.of(table, column).spelt_for(population.classes, names)
            return _at_places(population, places, names, records)
    refuse_unused("unless the labels are places on a map", labels_crs=reading.labels_crs)
    ids = [reading.id_prefix + name for name in ids_of(table, column, reading.id_column)]
    return _once_each(_found(population, ids), names, ids, records)


def _at_places(
    population: Mapped, places: Places, names: list[str], records: list[Drawn | None] | None
) -> Labelled:
    from coverset.data.field_labels import repeats

    numbers, shapes, trained_on, polygons = population.find_places(places, drawn=bool(records))
    what = "polygon" if polygons else "point"
    rows = [f"data row {row + 1}" for row in range(len(names))]
    if (numbers < 0).all():
        raise CoversetError(
            f"No {what} lies on the map's data. Give lon and lat, or x and y in the map's coordinates."
        )
    if (trained_on | (numbers < 0)).all():
        raise CoversetError(
            "The map's model was trained on all these labels, so they cannot judge it. Give others."
        )
    reasons = {"lie off the map's data": numbers < 0, "the model was trained on": trained_on & (numbers >= 0)}
    for reason, left_out in reasons.items():
        if named := [rows[row] for row in np.flatnonzero(left_out)]:
            warn(f"Left out {len(named)} of {len(rows)} {what}s that {reason}: {listing(named)}.")
    used = np.flatnonzero((numbers >= 0) & ~trained_on & np.array(names, dtype=bool))
    kept = used[~repeats(shapes[used], [names[row] for row in used], used)]
    if not population.open_ended and population.classes.named:
        population.classes.encode([names[row] for row in kept], len(kept))  # a code is never a position
    return _of_rows(kept.tolist(), numbers, names, records)._replace(of_polygons=polygons)


def _found(population: Population, ids: list[str]) -> np.ndarray:
    """The number of each image, or -1 for one that was skipped."""
    numbers = population.find(ids)
    missing = [ids[row] for row in np.flatnonzero(numbers < 0)]
    if unknown := [repr(name) for name in missing if name not in population.skipped]:
        raise CoversetError(
            f"There is no prediction for {listing(unknown)}. Give the predictions that the sample was drawn from, "
            "and any `id_prefix=` that they have."
        )
    if missing:
        warn(f"Left out {len(missing)} of {len(ids)} labelled images that got no set: {listing(missing)}.")
    return numbers


def _once_each(
    numbers: np.ndarray, names: list[str], ids: Sequence[str], records: list[Drawn | None] | None
) -> Labelled:
    """The rows that have a label. An image that comes again must have the same."""
    first_of: dict[int, int] = {}
    for row in (row for row, name in enumerate(names) if name and numbers[row] >= 0):
        first = first_of.setdefault(numbers[row], row)
        if folded(names[first]) != folded(names[row]):
            raise CoversetError(f"{ids[row]} is labelled both {names[first]} and {names[row]}. Keep one.")
    return _of_rows(list(first_of.values()), numbers, names, records)


def _of_rows(
    rows: list[int], numbers: np.ndarray, names: list[str], records: list[Drawn | None] | None
) -> Labelled:
    blank = sum(not name for name in names)
    fault = f"{blank} of the {len(names)} labels are blank, and may be the hard ones" if blank else None
    if records:
        fault = why_not_random(
            [
                record
                for record, name, number in zip(records, names, numbers, strict=True)
                if name and number >= 0
            ]
        )
    return Labelled(
        numbers[rows], [names[row] for row in rows], records and [records[row] for row in rows], fault
    )


def all_classes(known: Classes, labels: list[str], open_ended: bool) -> tuple[Classes, np.ndarray]:
    """The classes and each label's index. If `open_ended`, a label may be of a class that was never predicted."""
    if not open_ended:
        return known, known.encode_texts(labels)
    unknown = {folded(name): name for name in sorted(set(labels), reverse=True) if known.find(name) is None}
    if len(unknown) == len({folded(name) for name in labels}):
        raise CoversetError(
            f"No label is one of the predicted classes, {listing(known, 12)}. Use those names, "
            "or assess the saved outputs, which know a class's other names too."
        )
    extra = sorted(unknown.values())
    if extra:
        warn(
            f"No image is predicted to be {listing(extra)}, so that counts as a class that is always missed."
        )
    aliases = [*known.aliases, *([] for _ in extra)] if known.aliases else ()
    classes = Classes([*known, *extra], aliases)
    return classes, classes.encode_texts(labels)
