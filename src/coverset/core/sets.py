"""`PredictionSets`: a set of classes for each image, and what is known of each."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverset.core import layout
from coverset.core.calibrated import Calibrated
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.estimate import Estimate
from coverset.core.guarantee import Guarantee, Kind
from coverset.core.inputs import by_id
from coverset.core.matching import in_order_of
from coverset.core.outputs import Outputs
from coverset.core.rows import top_signals
from coverset.core.shift_result import NOT_TESTED, Shift

if TYPE_CHECKING:
    import pandas

# The reason recorded for a tile that holds too little data. Unlike other reasons, it is no failure.
NO_DATA = "no valid pixels"
LEARNT_FROM = "its label was learnt from"
_VALUES_AT_ONCE = 1 << 20


class Record(NamedTuple):
    """One row of a sets file. An image without a set has only its id, a note and any decision."""

    id: str
    classes: list[str] | None = None
    size: int | None = None
    guarantee: Kind | None = None
    note: str = ""
    shift: str | None = None
    top: str | None = None
    probability: float | None = None
    unusual: bool | None = None
    decision: str | None = None


def fill_empty(mask: np.ndarray, top: np.ndarray) -> None:
    """Give each empty set its top class, in place. That can only raise coverage."""
    if layout.in_planes(mask):
        empty = np.flatnonzero(~mask.any(axis=1))
    else:  # few sets lack their top class, and only those can be empty
        without_top = np.flatnonzero(~layout.picked(mask, top))
        empty = without_top[~mask[without_top].any(axis=1)]
    mask[empty, top[empty]] = True


@dataclass(frozen=True, eq=False, repr=False)
class PredictionSets:
    """One set of classes for each image. `sets[i]` lists image i's class names.

    Attributes:
        mask: (n, classes), True where a class is in the set.
        guarantee: what holds for all of them. `guarantees` gives the kind of each row.
        top: (n,), the likeliest class.
        accepted: (n,), whether the top class needs no review. None without a `max_error`.
        shift: what the test of these images against the calibration's found.
        unproved: the rows that a certificate's proof does not reach, with the reason for each.
        passes: (n,), the model passes that each certified set took.
        nodata: (n,), the share of each image that was missing and filled in.
        polygons: (n,), the labelled polygon that each image is of. `evaluate` counts each polygon once.
        skipped: the images that got no set, with the reason for each.
        outputs, calibration: what the sets were made from, for `evaluate` and reports.
    """

    mask: np.ndarray
    classes: Classes
    guarantee: Guarantee
    top: np.ndarray
    _: KW_ONLY
    given_ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    accepted: np.ndarray | None = None
    shift: Shift = NOT_TESTED
    unproved: dict[int, str] = field(default_factory=dict)
    passes: np.ndarray | None = None
    nodata: np.ndarray | None = None
    digests: np.ndarray | None = None
    polygons: np.ndarray | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    outputs: Outputs | None = None
    calibration: Calibrated | None = None

    @classmethod
    def of(
        cls, outputs: Outputs, calibration: Calibrated, mask: np.ndarray, top: np.ndarray
    ) -> PredictionSets:
        """Sets that carry what is known of the images behind `outputs`."""
        return cls(
            mask,
            calibration.classes if calibration.classes.named else outputs.classes,
            calibration.guarantee,
            top,
            given_ids=outputs.ids,
            labels=outputs.labels,
            groups=outputs.groups,
            nodata=outputs.signals.nodata,
            digests=outputs.signals.digest,
            polygons=outputs.signals.polygon,
            skipped=outputs.skipped,
            outputs=outputs,
            calibration=calibration,
        )

    def tested(self, shift: Shift) -> PredictionSets:
        """These sets with a test's result. Once a shift is found, they are not exact, and none is accepted."""
        guarantee = self.guarantee
        if shift.found and guarantee.kind == "exact":
            guarantee = guarantee.as_estimate(
                "These images differ from the calibration images, and the sets were not adapted to them."
            )
        accepted = None if self.accepted is None else self.accepted & (not shift.found)
        return replace(self, shift=shift, guarantee=guarantee, accepted=accepted)

    @property
    def ids(self) -> np.ndarray:
        """The images' ids as text; row numbers if they came without."""
        return np.arange(len(self)).astype(str) if self.given_ids is None else self.given_ids

    @property
    def sizes(self) -> np.ndarray:
        return layout.row_counts(self.mask).astype(np.intp)

    @cached_property
    def probabilities(self) -> np.ndarray | None:
        """The probability (n,) of each top class. None where the sets were not made from outputs."""
        if self.outputs is None or self.calibration is None or self.passes is not None:
            return None
        own = self.calibration.signals_of(self.outputs)
        if self.outputs.learnt_by is None:
            return np.exp(-own["top_neg_log_prob"])
        learnt = top_signals(self.outputs.logits, "logits")
        of_model = self.top != learnt["top"]
        if self.accepted is not None:
            of_model |= self.accepted
        return np.exp(-np.where(of_model, own["top_neg_log_prob"], learnt["top_neg_log_prob"]))

    @cached_property
    def learnt_from(self) -> np.ndarray:
        """Which images (n,) a recalibration has learnt the labels of. Their sets say nothing of its accuracy."""
        from coverset.core.exclusions import calibration_rows

        learnt = self.outputs is not None and self.outputs.learnt_by is not None
        return calibration_rows(self) if learnt else np.zeros(len(self), dtype=bool)

    @cached_property
    def unusual(self) -> np.ndarray | None:
        """Which images (n,) are unlike any calibration image. None where there is nothing to compare."""
        from coverset.core.novelty import unusual_rows

        return (
            None
            if self.outputs is None or self.calibration is None
            else unusual_rows(self.calibration, self.outputs)
        )

    @property
    def mean_passes(self) -> float | None:
        """The model passes that a certified set took, on average."""
        return None if self.passes is None else float(self.passes.sum() / max(1, len(self)))

    @property
    def estimated_accuracy(self) -> Estimate | None:
        """How often the top class is probably right, judged without labels. None if that was not worked out."""
        return self.shift.accuracy

    @property
    def adapted(self) -> bool:
        """Whether the thresholds were moved for new images."""
        adaptation = getattr(self.calibration, "adaptation", None)
        return adaptation is not None and adaptation.changes_sets

    @property
    def model_adapted(self) -> bool:
        """Whether the outputs are those of a copy of the model that was fitted to these images."""
        return bool(self.outputs and self.outputs.model and self.outputs.model.tuned_by)

    @cached_property
    def guarantees(self) -> np.ndarray:
        """The kind of each row's guarantee (n,)."""
        if not self.unproved:
            return np.broadcast_to(self.guarantee.kind, len(self))
        kinds = np.full(len(self), "certified")
        kinds[list(self.unproved)] = "estimated"
        return kinds

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, row: int) -> list[str]:
        return [self.classes[index] for index in np.flatnonzero(self.mask[int(row)]).tolist()]

    def __iter__(self) -> Iterator[list[str]]:
        names = np.array(self.classes, dtype=object)
        step = max(1, _VALUES_AT_ONCE // len(names))
        for start in range(0, len(self), step):
            block = self.mask[start : start + step]
            kept = names[np.flatnonzero(block) % len(names)].tolist()
            ends = np.cumsum(layout.row_counts(block), dtype=np.intp).tolist()
            yield from (kept[first:last] for first, last in pairwise([0, *ends]))

    def true_classes(self, labels: ArrayLike | Outputs | None = None) -> np.ndarray:
        """`labels` as indices (n,), or as a mask for multi-label sets. By default, those that came along."""
        if isinstance(labels, Outputs):
            truth = in_order_of(labels, self.classes).labels
        elif labels is None or labels is self.labels:
            truth = self.labels
        elif self.guarantee.multilabel:
            truth = self.classes.encode_many(by_id(labels, self.given_ids), len(self))
        else:
            truth = self.classes.encode(by_id(labels, self.given_ids), len(self))
        if truth is None or len(truth) != len(self):
            raise CoversetError("Labels are needed: give each image's true class.")
        return truth

    def top_is_right(self, truth: np.ndarray) -> np.ndarray:
        """Whether each top class (n,) is true. `truth` is indices (n,), or a mask (n, classes)."""
        return self.top == truth if truth.ndim == 1 else truth[np.arange(len(self)), self.top]

    def records(self) -> Iterator[Record]:
        """A row for each image, and then for each skipped one."""
        yield from map(Record._make, zip(*self.record_columns().values(), strict=True))
        yield from self.skipped_records()

    def record_columns(self) -> dict[str, Iterable[Any]]:
        """Each field of `Record`, in its order, for the images that have a set."""

        def cells(column: np.ndarray | None) -> list[Any]:
            return [None] * len(self) if column is None else column.tolist()

        probabilities = None if self.probabilities is None else self.probabilities.astype(float).round(6)
        decisions = None if self.accepted is None else np.where(self.accepted, "accept", "review")
        return {
            "id": cells(self.ids),
            "classes": iter(self),
            "size": cells(self.sizes),
            "guarantee": cells(self.guarantees),
            "note": self._notes(),
            "shift": [str(self.shift)] * len(self),
            "top": cells(np.array(self.classes, dtype=object)[self.top]),
            "probability": cells(probabilities),
            "unusual": cells(self.unusual),
            "decision": cells(decisions),
        }

    def skipped_records(self) -> Iterator[Record]:
        decision = None if self.accepted is None else "review"
        for name, reason in self.skipped.items():
            yield Record(name, note=f"no set: {reason}", decision=decision)

    def _notes(self) -> list[str]:
        noted = self.learnt_from if self.nodata is None else self.learnt_from | (self.nodata != 0)
        notes = [""] * len(self)
        for row in {*np.flatnonzero(noted).tolist(), *self.unproved}:
            notes[row] = self._note(row)
        return notes

    def _note(self, row: int) -> str:
        notes = []
        if self.nodata is not None and self.nodata[row]:
            notes.append(f"{100 * self.nodata[row]:.3g}% of the values were nodata and were filled in")
        if self.learnt_from[row]:
            notes.append(LEARNT_FROM)
        if row in self.unproved:
            notes.append(f"not certified: {self.unproved[row]}")
        return "; ".join(notes)

    def to_pandas(self) -> pandas.DataFrame:
        """`records` as a data frame. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.records(), columns=Record._fields).astype({"size": "Int64"})

    def __repr__(self) -> str:
        size = f", mean size {self.sizes.mean():.2f}" if len(self) else ""
        return (
            f"<PredictionSets: {len(self)} images, {len(self.classes)} classes{size}. {self.guarantee} "
            f"Shift: {self.shift}.>"
        )
