"""Prediction sets, and what is promised about them."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError

if TYPE_CHECKING:
    from coverset.core.calibration import Calibration
    from coverset.core.outputs import Outputs

Kind = Literal["exact", "certified", "long-run", "estimated"]

# The reason recorded for a tile without one valid pixel. Unlike other reasons, it is no failure.
NO_DATA = "no valid pixels"

DRAWN_ALIKE = "This assumes that new images are drawn in the same way as the calibration images"

COLUMNS = ("id", "classes", "size", "guarantee", "note")


@dataclass(frozen=True)
class Guarantee:
    """What the sets promise: its `kind`, the coverage `level`, for whom, and what it `assumes`.

    With `delta`, the level holds in all but that share of calibrations, and not merely on average.
    """

    kind: Kind
    level: float
    scope: str
    assumes: str
    delta: float | None = None
    multilabel: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"text": str(self)}

    def __str__(self) -> str:
        rate = f"{self.level * 100:.6g}%"
        if self.kind == "estimated":
            return (
                f"Estimated, not guaranteed: the sets aim to hold the true class for {rate} of "
                f"{self.scope}. {self.assumes}"
            )
        promise = f"the set holds the true class for at least {rate} of {self.scope}"
        if self.multilabel:
            promise = f"the set holds at least {rate} of an image's true classes, averaged over {self.scope}"
        when = "as the stream grows long" if self.kind == "long-run" else "on average over calibrations"
        if self.delta is not None:
            when = f"with probability {100 - 100 * self.delta:.6g}% over the draw of the calibration images"
            when += "" if self.scope == "images" else ", taken one at a time"
        return f"{self.kind.capitalize()}: {promise}, {when}. {self.assumes}"


def fill_empty(mask: np.ndarray, top: np.ndarray) -> None:
    """Give each empty set its top class, in place. That can only raise coverage."""
    if (has_top := mask[np.arange(len(mask)), top]).all():  # few sets lack their top class
        return
    doubtful = np.flatnonzero(~has_top)
    empty = doubtful[~mask[doubtful].any(axis=1)]
    mask[empty, top[empty]] = True


@dataclass(frozen=True, eq=False, repr=False)
class PredictionSets:
    """One set of classes for each image. `sets[i]` lists image i's class names.

    mask: (n, classes), True where a class is in the set.
    top: (n,), the likeliest class.
    passes: (n,), the model passes that each certified set took.
    nodata: (n,), the share of each image that was missing and filled in.
    calibration_images, outputs, calibration, certificate: what the sets were made from, for `evaluate`
        and reports.
    skipped: the images that got no set, with the reason for each.
    """

    mask: np.ndarray
    classes: Classes
    guarantee: Guarantee
    top: np.ndarray
    _: KW_ONLY
    given_ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    passes: np.ndarray | None = None
    nodata: np.ndarray | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    calibration_images: int | None = None
    outputs: "Outputs | None" = None
    calibration: "Calibration | None" = None
    certificate: Any = None

    @property
    def ids(self) -> np.ndarray:
        """The images' ids as text; row numbers if they came without."""
        return np.arange(len(self)).astype(str) if self.given_ids is None else self.given_ids

    @property
    def sizes(self) -> np.ndarray:
        return np.count_nonzero(self.mask, axis=1)

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, row: int) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(self.mask[int(row)]).tolist()]

    def __iter__(self) -> Iterator[list[str]]:
        return (self[row] for row in range(len(self)))

    def true_classes(self, labels: Any = None) -> np.ndarray:
        """`labels` as indices (n,), or as a mask for multi-label sets. By default, those that came along."""
        if labels is not None and labels is not self.labels and not hasattr(labels, "logits"):
            return (self.classes.encode_many if self.guarantee.multilabel else self.classes.encode)(
                labels, len(self)
            )
        truth = getattr(labels, "labels", self.labels)
        if truth is None or len(truth) != len(self):
            raise CoversetError("Labels are needed: give each image's true class.")
        return truth

    def records(self) -> Iterator[dict[str, Any]]:
        """A dict of `COLUMNS` for each image, and then for each skipped one."""
        for row, (name, kept) in enumerate(zip(self.ids.tolist(), self, strict=True)):
            missing = 0 if self.nodata is None else self.nodata[row]
            note = f"{100 * missing:.3g}% of the values were nodata and were filled in" if missing else ""
            yield dict(zip(COLUMNS, (name, kept, len(kept), self.guarantee.kind, note), strict=True))
        for name, reason in self.skipped.items():
            yield dict(zip(COLUMNS, (name, None, None, None, f"no set: {reason}"), strict=True))

    def to_pandas(self) -> Any:
        """`records` as a data frame. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.records(), columns=COLUMNS).astype({"size": "Int64"})

    def __repr__(self) -> str:
        size = f", mean size {self.sizes.mean():.2f}" if len(self) else ""
        return f"<PredictionSets: {len(self)} images, {len(self.classes)} classes{size}. {self.guarantee}>"
