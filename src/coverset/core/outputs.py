"""`Outputs`: all that crosses from inference to statistics."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, warn
from coverset.core.inputs import as_array, as_names
from coverset.core.provenance import Assumption, ModelRecord, check_same_units
from coverset.core.sets import Guarantee, PredictionSets

MOST_CLASSES, MOST_VALUES = 1_000_000, 10**10


@lru_cache(maxsize=8)
def unnamed_classes(count: int) -> Classes:
    return Classes(range(count))


@dataclass(frozen=True, eq=False, repr=False)
class Outputs:
    """A model's outputs for n images. `cs.infer` makes them; so does `Outputs(array, ids=...)`.

    logits: (n, classes) logits or probabilities, or (n,) for a binary problem.
    kind: "logits" or "probabilities"; None lets the values tell.
    labels: (n,) class indices, or a mask (n, classes) if images have several.
    signals: arrays with one row an image, such as "embedding" and "reconstruction".
    skipped: the images that have no row, with the reason for each.
    """

    logits: np.ndarray
    _: KW_ONLY
    kind: str | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    classes: Any = ()
    groups: np.ndarray | None = None
    signals: dict[str, np.ndarray] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    model: ModelRecord | None = None
    vae: ModelRecord | None = None
    value_range: tuple[float, float] | None = None
    image_size: tuple[int, int] | None = None
    assumption: Assumption | None = None
    why_unlabelled: str | None = None

    def __post_init__(self) -> None:
        values = as_array(self.logits, "outputs")
        if values.ndim == 1:
            values = values[:, None]
        if values.ndim != 2 or not 1 <= values.shape[1] <= MOST_CLASSES:
            raise CoversetError(
                f"Outputs must have shape (images, classes), with at most {MOST_CLASSES:,} classes, "
                f"not {values.shape}. For images, call cs.infer(model, images) first."
            )
        if values.size > MOST_VALUES:
            raise CoversetError(
                f"Outputs of shape {values.shape} pass the limit of {MOST_VALUES:,} values. Give them in parts."
            )
        if self.kind is not None:
            check_choice("kind of outputs", self.kind, ("logits", "probabilities"))
        n, count = len(values), max(values.shape[1], 2)
        classes = Classes.of(self.classes) or unnamed_classes(count)
        if len(classes) != count:
            raise CoversetError(f"Got {len(classes)} class names for outputs with {count} classes.")
        checked: dict[str, Any] = {"logits": values, "classes": classes}
        if self.labels is not None:
            several = np.shape(self.labels)[1:] == (count,)
            checked["labels"] = (Classes.encode_many if several else Classes.encode)(
                unnamed_classes(count), self.labels, n
            )
        for name in ("ids", "groups"):
            if getattr(self, name) is not None:
                checked[name] = as_names(getattr(self, name), n, name)
        checked["signals"] = {name: as_array(signal, name) for name, signal in self.signals.items()}
        for name, signal in checked["signals"].items():
            if signal.shape[:1] != (n,):
                raise CoversetError(f"The signal {name!r} has shape {signal.shape}, not one row an image.")
        self.__dict__.update(checked)

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: Any) -> "Outputs":
        """The outputs of some images, chosen by a slice, indices or a mask."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        columns = {name: getattr(self, name) for name in ("logits", "ids", "labels", "groups")}
        return replace(
            self,
            signals={name: signal[rows] for name, signal in self.signals.items()},
            skipped={},
            **{name: column[rows] for name, column in columns.items() if column is not None},
        )

    def check_made_like(
        self, classes: Classes, model: ModelRecord | None, value_range: tuple[float, float] | None
    ) -> None:
        """Refuse outputs whose classes, model or units are not a calibration's."""
        check_same_classes(classes, self.classes)
        if model and self.model:
            model.check_same(self.model)
        if value_range and self.value_range:
            check_same_units(value_range, self.value_range, "the calibration images held")

    def as_sets(
        self, mask: np.ndarray, classes: Classes, guarantee: Guarantee, top: np.ndarray, **more: Any
    ) -> PredictionSets:
        """Sets that carry what is known of these images."""
        known: dict[str, Any] = {
            "given_ids": self.ids,
            "labels": self.labels,
            "groups": self.groups,
            "nodata": self.signals.get("nodata"),
        }
        names = classes if classes.named else self.classes
        return PredictionSets(mask, names, guarantee, top, skipped=self.skipped, outputs=self, **known | more)

    def __repr__(self) -> str:
        labelled = "unlabelled" if self.labels is None else "labelled"
        return f"<Outputs: {len(self)} {labelled} images, {len(self.classes)} classes>"


def as_outputs(values: Any, classes: Any = None) -> Outputs:
    """Wrap bare outputs, or name the classes of outputs that have no names yet."""
    if not isinstance(values, Outputs):
        return Outputs(values, classes=unnamed_classes(0) if classes is None else classes)
    if classes is None:
        return values
    check_same_classes(Classes.of(classes), values.classes)
    return values if values.classes.named else replace(values, classes=classes)


def check_same_classes(expected: Classes, found: Classes) -> None:
    if len(found) != len(expected):
        raise CoversetError(
            f"The calibration has {len(expected)} classes, but these outputs have {len(found)}. "
            "Use the model that was calibrated."
        )
    if found.named and expected.named and found != expected:
        for place, name in enumerate(found):
            if expected.find(name) != place:
                fault = "differ" if expected.find(name) is None else "are in another order"
                raise CoversetError(
                    f"The classes {fault}: class {place} is {expected[place]!r} in the calibration "
                    f"and {name!r} here. Give the same classes in the same order."
                )


def unseen_rows(outputs: Outputs) -> np.ndarray | None:
    """A mask of the images that no network was trained on; None if that is all of them.

    A network does better on its training images, so thresholds set on them would miss new images.
    """
    seen = outputs.signals.get("trained_on")
    if seen is None or not seen.any():
        return None
    if seen.all():
        raise CoversetError(
            "The model or the VAE was trained on all of these images, so they say nothing about new ones. "
            "Calibrate on images that were kept out of training."
        )
    warn(f"Left out {int(seen.sum())} of {len(seen)} images that the model or the VAE was trained on.")
    return ~seen
