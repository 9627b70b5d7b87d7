"""The class names behind a Dataset's label numbers, which count its own classes and not the model's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.inputs import to_numpy
from coverset.data.splits import refuse_splits

# Wrappers may refer to each other.
_DEEPEST = 8


def label_names(
    dataset: Any, rows: np.ndarray | None, labels: np.ndarray, key: str, depth: int = 0
) -> list[str] | None:
    """The names of `labels`, by the class list of `dataset` or of those that it wraps. None without a list.

    Args:
        dataset: a Dataset of torch, torchvision, timm or Hugging Face, or a wrapper of one.
        rows: the positions in it that the labels are of, if those are known.
        labels: (n,) whole numbers.
        key: what its items call the label.
        depth: the wrappers around it.
    """
    if depth > _DEEPEST:
        return None
    if (names := _class_list(dataset, key)) is not None:
        _check_unchanged(dataset, rows, labels)
        return _looked_up(names, labels)
    if rows is not None and hasattr(dataset, "cumulative_sizes"):
        return _of_concatenation(dataset, rows, labels, key, depth)
    if rows is not None and hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        inner_rows = to_numpy(dataset.indices, "indices")[rows]
        return label_names(dataset.dataset, inner_rows, labels, key, depth + 1)
    readings = [
        label_names(inner, rows if len(inner) == len(dataset) else None, labels, key, depth + 1)
        for inner in _wrapped(dataset)
    ]
    found = [reading for reading in readings if reading is not None]
    if any(reading != found[0] for reading in found):
        raise CoversetError(
            "The Dataset wraps several with different classes. Give their names as `labels=`."
        )
    return found[0] if found else None


def _class_list(dataset: Any, key: str) -> Mapping[int, str] | None:
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping) and hasattr(features.get(key), "names"):
        return dict(enumerate(features[key].names))
    # torchvision's ImageNet has a tuple of words for each class, and wnids beside them.
    names = getattr(dataset, "wnids", getattr(dataset, "classes", None))
    if not isinstance(names, list | tuple | np.ndarray):
        names = None
    numbers = getattr(dataset, "class_to_idx", None)
    # Where the two disagree on the order, the items follow the mapping.
    if isinstance(numbers, Mapping) and numbers and (names is None or set(names) == set(numbers)):
        return {number: str(name) for name, number in numbers.items()}
    return None if names is None else {number: str(name) for number, name in enumerate(names)}


def _check_unchanged(dataset: Any, rows: np.ndarray | None, labels: np.ndarray) -> None:
    """After a target transform, or in a wrapper that renumbers, a label no longer counts the listed classes."""
    targets = getattr(dataset, "targets", None)
    if rows is None or targets is None or len(targets) != len(dataset):
        return
    stored = to_numpy(targets, "labels")
    if stored.ndim == 1 and stored.dtype.kind in "iu" and not np.array_equal(stored[rows], labels):
        raise CoversetError(
            "The Dataset's items have other labels than its targets, so its class list does not name them. "
            "Give each image's class as `labels=`."
        )


def _looked_up(names: Mapping[int, str], labels: np.ndarray) -> list[str]:
    refuse_splits(names.values(), "The Dataset's class list")
    if unknown := set(labels.tolist()) - names.keys():
        raise CoversetError(
            f"The Dataset has the label {min(unknown)}, which is none of its {len(names)} classes. "
            "If it marks an unlabelled image, leave those images out."
        )
    return [names[label] for label in labels.tolist()]


def _of_concatenation(
    dataset: Any, rows: np.ndarray, labels: np.ndarray, key: str, depth: int
) -> list[str] | None:
    """Each part has a class list of its own."""
    starts = np.array([0, *dataset.cumulative_sizes])
    parts = np.searchsorted(starts, rows, side="right") - 1
    names = np.full(len(rows), None)
    for part in np.unique(parts).tolist():
        own = parts == part
        names[own] = label_names(
            dataset.datasets[part], rows[own] - starts[part], labels[own], key, depth + 1
        )
    unnamed = [name is None for name in names]
    if any(unnamed) and not all(unnamed):
        raise CoversetError("Only some of the joined Datasets name their classes. Give them as `labels=`.")
    return None if all(unnamed) else names.tolist()


def _wrapped(dataset: Any) -> list[Any]:
    """The Datasets that this one holds, under whatever names."""
    held: list[Any] = []
    for value in getattr(dataset, "__dict__", {}).values():
        held += value if isinstance(value, list | tuple) and value and _is_dataset(value[0]) else [value]
    return [value for value in held if _is_dataset(value)]


def _is_dataset(value: object) -> bool:
    sized = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    plain = isinstance(value, Sequence | Mapping) or hasattr(value, "ndim")
    return sized and (not plain or hasattr(value, "features") or hasattr(value, "classes"))
