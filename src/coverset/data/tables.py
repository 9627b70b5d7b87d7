"""Saved model outputs and image manifests: what each column means."""

import re
import unicodedata
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, listing
from coverset.core.outputs import Outputs
from coverset.core.paths import existing_file
from coverset.core.signals import Signals
from coverset.data.sheets import Sheet, read_sheet

PATHS = ("path", "file", "filename", "file_name", "filepath", "file_path", "image", "image_path")
IDS = ("id", "ids", "image_id", *PATHS, "name")
ROW_NUMBERS = ("", "unnamed:_0", "index", "#", "__index_level_0__")
LABELS = ("label", "labels", "true_label", "y_true", "truth", "target", "class", "y")
GROUPS = ("group", "groups")
WEIGHTS = ("weight", "weights")
# Numbers that people keep beside outputs, and that no class is called.
_NOT_OUTPUTS = re.compile(
    r"lat(itude)?|lon(g|gitude)?|easting|northing|pred(iction|icted)?([ _]?(label|class))?|y_pred|argmax|"
    r"conf(idence)?|max_prob|entropy|correct|fold|split|year|month|timestamp|width|height|weights?",
    re.IGNORECASE,
)
_ARRAY_KEYS = ("logits", "probs", "probabilities", "outputs")
_OUTPUT_PREFIX = re.compile(r"(logits?|probs?|proba|probability|scores?|class|p|z)([ _.:-]+|(?=\d+$))", re.I)


def from_arrays(path: Path, classes: Any, known: Classes | None) -> Outputs:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"outputs": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise CoversetError(
            f"{path} is damaged or holds Python objects ({error}). Save plain arrays."
        ) from None

    def first(keys: tuple[str, ...]) -> Any:
        return next((arrays[key] for key in keys if key in arrays), None)

    if (values := first(_ARRAY_KEYS)) is None:
        raise CoversetError(
            f"{path} holds {listing(arrays)}. Name the outputs one of {listing(_ARRAY_KEYS)}."
        )
    outputs = Outputs(
        values,
        ids=first(IDS),
        groups=first(GROUPS),
        signals=Signals(weight=first(WEIGHTS)),
        classes=Classes(arrays.get("classes", ())),
    )
    return _labelled(as_outputs(outputs, classes), first(LABELS), path, known)


def from_sheet(sheet: Sheet, classes: Any, known: Classes | None) -> Outputs:
    id_column = _id_column(sheet)
    label_column, group_column = sheet.find(LABELS), sheet.find(GROUPS)
    labels = None if label_column is None else sheet.text(label_column)
    class_names = {*(known or ()), *(() if labels is None else np.unique(labels).tolist())}
    if not (columns := _output_columns(sheet, class_names)):
        raise CoversetError(f"{sheet.path} has no columns of outputs. If it lists images, name a model too.")
    weight_column = sheet.find(WEIGHTS)
    values = np.empty((len(columns), len(sheet.columns[0])), dtype=np.float32)
    for place, column in enumerate(columns):
        values[place] = sheet.numbers(column)
    whole = (values == np.round(values)).all(axis=1) & (np.ptp(values, axis=1) > 1) if values.size else []
    if np.any(whole) and not np.all(whole) and values.shape[1] >= 10:
        header = sheet.headers[list(columns)[np.argmax(whole)]]
        raise CoversetError(
            f"{sheet.path}: column {header!r} holds whole numbers, unlike a model's outputs. "
            "Call it id, label or group, or remove it."
        )
    outputs = Outputs(
        values.T,
        ids=None if id_column is None else sheet.text(id_column),
        groups=None if group_column is None else group_names(sheet, group_column),
        signals=Signals(
            weight=None if weight_column is None or weight_column in columns else sheet.numbers(weight_column)
        ),
        classes=Classes(columns.values() if len(columns) > 1 else ()),
    )
    return _labelled(as_outputs(outputs, classes), labels, sheet.path, known)


def _id_column(sheet: Sheet) -> int | None:
    """ImageNet has a class called "file", so a column of fractions is not taken for ids."""
    found = (sheet.find((name,)) for name in (*IDS, *ROW_NUMBERS))
    return next((column for column in found if column is not None and not sheet.has_fractions(column)), None)


def _output_columns(sheet: Sheet, labels: set[str]) -> dict[int, str]:
    """Each output column's class name. If some headers say what they are, the others are not outputs."""
    taken = {_id_column(sheet), *(sheet.find(names) for names in (LABELS, GROUPS, ROW_NUMBERS))}
    rest = {
        place: header
        for place, header in enumerate(sheet.headers)
        if place not in taken
        and sheet.has_numbers(place)
        and (header in labels or not _NOT_OUTPUTS.fullmatch(header))
    }
    marked: dict[str, dict[int, str]] = {}
    for place, header in rest.items():
        if prefix := _OUTPUT_PREFIX.match(header):
            marked.setdefault(prefix.group().casefold(), {})[place] = header[prefix.end() :]
    columns = max(marked.values(), key=len, default={})
    return columns if len(columns) > 1 else rest


def read_labels(path: Path, classes: Classes) -> tuple[np.ndarray, np.ndarray]:
    """The ids and class names in a table. Rows whose label is still blank are passed over."""
    sheet = read_sheet(existing_file(path))
    id_column, label_column = sheet.find(IDS), sheet.find(LABELS)
    if id_column is None or label_column is None:
        raise CoversetError(f"{path} needs a column called id and one called label.")
    ids, labels = sheet.text(id_column), sheet.text(label_column)
    ids = np.array(
        [re.sub(r"^'(?=\s*[=+@-])", "", name) for name in ids[labels != ""].tolist()], dtype=str
    )  # as write_sets wrote them
    return ids, np.array(classes)[encode_text_labels(classes, labels[labels != ""])]


def group_names(sheet: Sheet, column: int) -> np.ndarray:
    cells, spellings = filled_text(sheet, column), dict[str, str]()
    for name in np.unique(cells).tolist():
        if (
            other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        ) != name:
            raise CoversetError(
                f"{sheet.path} has groups {other!r} and {name!r}. If they are one, spell it one way."
            )
    return cells


def filled_text(sheet: Sheet, column: int) -> np.ndarray:
    cells = sheet.text(column)
    if (blank := np.flatnonzero(cells == "")).size:
        raise CoversetError(
            f"{sheet.path}: column {sheet.headers[column]!r} is blank in data row {blank[0] + 1}. Fill it in."
        )
    return cells


def encode_text_labels(classes: Classes, labels: np.ndarray) -> np.ndarray:
    """Labels from a table are text: class names if they all match, or else perhaps positions."""
    distinct = np.unique(labels).tolist()
    if any("|" in label and classes.find(label) is None for label in distinct):
        return classes.encode_many(labels, len(labels))
    if "" in distinct:
        raise CoversetError(f"The label in data row {np.argmax(labels == '') + 1} is blank. Fill it in.")
    if all(re.fullmatch(r"-?\d+([.,]0*)?", label) for label in distinct) and any(
        classes.find(label) is None for label in distinct
    ):
        return classes.encode(np.char.replace(labels, ",", ".").astype(np.float64), len(labels))
    return classes.encode(labels, len(labels))


def _labelled(outputs: Outputs, labels: np.ndarray | None, path: Path, known: Classes | None) -> Outputs:
    """Attach the labels. Faulty ones matter only to a job that needs labels, so the reason is kept."""
    if known and not outputs.classes.named and len(known) == len(outputs.classes):
        outputs = replace(outputs, classes=known)
    if labels is None:
        return replace(outputs, why_unlabelled=f"{path} has no labels. Add a column or array called label.")
    try:
        if labels.dtype.kind == "U" and labels.shape == (len(outputs),):
            return replace(outputs, labels=encode_text_labels(outputs.classes, labels))
        encode = (
            outputs.classes.encode_many
            if labels.shape == outputs.logits.shape and labels.shape[1] > 1
            else outputs.classes.encode
        )
        return replace(outputs, labels=encode(labels, len(outputs)))
    except CoversetError as error:
        return replace(outputs, why_unlabelled=f"{path}: {error}")
