"""`calibrate`, and the one rule that makes sets: keep y for image i when score[i, y] <= threshold."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from coverset.core.adaptation import Adaptation
from coverset.core.blocks import for_each_block
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_count
from coverset.core.inputs import as_array, as_names, as_weights, frozen
from coverset.core.outputs import Outputs, as_outputs, check_same_classes, unseen_rows
from coverset.core.partition import Partition, divide, read_by
from coverset.core.provenance import Assumption, ModelRecord, check_same_units
from coverset.core.rows import Rows, guess_kind
from coverset.core.scores import Score
from coverset.core.sets import Guarantee, PredictionSets, fill_empty, scope
from coverset.core.threshold import Cells, check_alpha, images_needed

# Thresholds that differ by image and by class are worked out for this many at a time.
_LIMITS_AT_ONCE = 1 << 22
# Fewer single logits than this may all lie in 0..1 by chance.
_ENOUGH_TO_TELL = 50


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """The result of `calibrate`. It never changes; `with_alpha` and `adapt` return new ones."""

    _: KW_ONLY
    alpha: float
    score: Score
    scores: np.ndarray
    labels: np.ndarray
    partition: Partition
    cells: np.ndarray
    weights: np.ndarray | None
    allow_empty: bool
    seed: int
    kind: str
    columns: int
    signals: dict[str, np.ndarray] = field(default_factory=dict)
    model: ModelRecord | None = None
    vae: ModelRecord | None = None
    value_range: tuple[float, float] | None = None
    image_size: tuple[int, int] | None = None
    assumption: Assumption | None = None
    adaptation: Adaptation | None = None

    @property
    def classes(self) -> Classes:
        return self.partition.classes

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds (groups or 1, classes or 1). If weighted, for a new image of average weight."""
        return self._table[:-1]

    @cached_property
    def guarantee(self) -> Guarantee:
        level, whom = 1 - self.alpha, scope(self.partition.by_class, self.partition.groups is not None)
        if self.score.name == "naive":
            return Guarantee("estimated", level, whom, "They take the model's probabilities on trust.")
        if self.adaptation:
            how = f"They were adapted to the new images by {self.adaptation.method}, without labels."
            return Guarantee("estimated", level, whom, how)
        assumes = "This assumes that new images are drawn in the same way as the calibration images"
        if self.weights is not None:
            assumes += ", except that each is as much likelier among the new images as its weight says"
        extra = self.assumption or Assumption("")
        return Guarantee(
            "estimated" if extra.estimated else "exact", level, whom, f"{assumes}. {extra.text}".strip()
        )

    def with_alpha(self, alpha: float) -> "Calibration":
        """The same calibration at another miss rate."""
        if self.adaptation:
            raise CoversetError("An adaptation holds for one alpha. Change alpha first, and then adapt.")
        changed = replace(self, alpha=check_alpha(alpha))
        changed._warn_if_short()
        return changed

    def adapt(self, new: Any, *, method: str = "wqlcp") -> "Calibration":
        """Adapt to a batch of unlabelled outputs. The sets' guarantee becomes an estimate."""
        from coverset.shift import adapt

        return adapt(self, self.accept(new), method)

    def predict(self, outputs: Any, *, groups: Any = None, weights: Any = None) -> PredictionSets:
        """Sets for new `outputs` (n, classes). Each set depends on its own row alone."""
        new = self.accept(outputs)
        n, width = len(new), len(self.classes)
        table_rows = self.partition.rows_for(groups, new.groups, n)
        masses = self._own_masses(new, weights)
        mask, top = np.empty((n, width), dtype=bool), np.empty(n, dtype=np.int64)
        scale = self.adaptation.scale(new.signals) if self.adaptation and self.adaptation.scale else None
        per_image = masses is not None or scale is not None
        step = max(1, _LIMITS_AT_ONCE // self.partition.shape[1] if per_image else n)
        for start in range(0, n, step):
            part = slice(start, start + step)
            table, picks = self._table, None if table_rows is None else table_rows[part]
            if masses is not None:
                table = self._weighted_limits(picks, masses[part])
            elif scale is not None:
                table = table[[0] if picks is None else picks] * scale[part, None]
            picks = np.arange(len(table)) if per_image else picks
            self._keep(new.logits[part], start, table, picks, mask[part], top[part])
        if not self.allow_empty:
            fill_empty(mask, top)
        return PredictionSets(
            mask,
            self.classes if self.classes.named else new.classes,
            self.guarantee,
            top,
            given_ids=new.ids,
            labels=new.labels,
            groups=new.groups if groups is None else as_names(groups, n, "groups"),
            nodata=new.signals.get("nodata"),
            skipped=new.skipped,
        )

    def accept(self, outputs: Any) -> Outputs:
        """`outputs` as `Outputs`, if they are of the kind that was calibrated."""
        if not isinstance(outputs, Outputs):
            values = as_array(outputs, "outputs")
            if values.ndim == 1 and len(values) in (0, self.columns):  # no rows, or one given alone
                values = values.reshape(-1, self.columns)
            names = [name for name in getattr(outputs, "columns", ()) if isinstance(name, str)]
            labelled_frame = bool(names) and all(self.classes.find(name) is not None for name in names)
            outputs = as_outputs(values, names if labelled_frame and len(names) > 1 else None)
        check_same_classes(self.classes, outputs.classes)
        if outputs.logits.shape[1] != self.columns:
            raise CoversetError(
                f"The calibration had {self.columns} outputs an image, but these have "
                f"{outputs.logits.shape[1]}. Give them in the same form."
            )
        if self.model and outputs.model:
            self.model.check_same(outputs.model)
        if self.value_range and outputs.value_range:
            check_same_units(self.value_range, outputs.value_range, "the calibration images held")
        kind = outputs.kind or guess_kind(outputs.logits)
        undecided = len(outputs) == 0 or (
            not outputs.kind
            and self.columns == 1
            and self.kind == "logits"
            and len(outputs) < _ENOUGH_TO_TELL
        )
        if kind != self.kind and not undecided:
            Rows(outputs.logits[:64], "logits")  # a NaN would be the real cause
            raise CoversetError(
                f"The calibration was made on {self.kind}, but these outputs look like {kind}. Give "
                f"{self.kind}; if that is what they are, pass cs.Outputs(values, kind={self.kind!r})."
            )
        return outputs

    def _keep(
        self,
        values: np.ndarray,
        first: int,
        table: np.ndarray,
        picks: np.ndarray | None,
        mask: np.ndarray,
        top: np.ndarray,
    ) -> None:
        def keep_block(block: slice) -> None:
            rows = Rows(values[block], self.kind, first + block.start)
            self.score.within(
                rows, table[:1] if picks is None else table[picks[block]], self.seed, mask[block]
            )
            top[block] = rows.top

        for_each_block(keep_block, *values.shape)

    @property
    def _masses(self) -> np.ndarray | None:
        return self.adaptation.weights if self.adaptation else self.weights

    def _own_masses(self, new: Outputs, weights: Any) -> np.ndarray | None:
        if self.weights is None and weights is not None:
            raise CoversetError("This calibration has no weights. Calibrate with weights= to use them.")
        if self.weights is not None:
            if weights is None and len(new):
                raise CoversetError(
                    "This calibration is weighted, so give each new image's weight as weights=."
                )
            return as_weights([] if weights is None else weights, len(new))
        if self.adaptation and self.adaptation.own_weight:
            return as_weights(self.adaptation.own_weight(new.signals), len(new))
        return None

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.scores, None if self.partition.shape == (1, 1) else self.cells, self._masses)

    def _limit(self, cell: int, own_mass: Any) -> Any:
        limit = self._cells.threshold(cell, self.alpha, own_mass)
        return limit + self.adaptation.offset if self.adaptation else limit

    @cached_property
    def _table(self) -> np.ndarray:
        """The thresholds, and a last row of +inf for groups that were never calibrated."""
        height, width = self.partition.shape
        given = self.adaptation.thresholds if self.adaptation else None
        table = np.full((height + 1, width if given is None else given.shape[1]), np.inf)
        if given is not None:
            table[:-1] = given
        elif self.score.name == "naive":
            table[:] = 1 - self.alpha - 1e-6  # 0.7 + 0.2 reaches 0.9, whatever float32 makes of it
        else:
            usual_mass = 1.0 if self._masses is None else self._masses.mean()
            cells = list(self._cells.spans)
            table.ravel()[cells] = [self._limit(cell, usual_mass) for cell in cells]
        return frozen(table)

    def _weighted_limits(self, table_rows: np.ndarray | None, masses: np.ndarray) -> np.ndarray:
        """Each image's own thresholds (n, classes or 1)."""
        width = self.partition.shape[1]
        limits = np.empty((width, len(masses)))
        for row in [0] if table_rows is None else np.unique(table_rows).tolist():
            members = slice(None) if table_rows is None else np.flatnonzero(table_rows == row)
            for column in range(width):
                limits[column, members] = self._limit(row * width + column, masses[members])
        return limits.T

    def _warn_if_short(self) -> None:
        if self.score.name != "naive":
            self.partition.warn_if_short(self.cells, images_needed(self.alpha), f"alpha={self.alpha:g}")

    def __repr__(self) -> str:
        return (
            f"<Calibration: {len(self.scores)} images, {len(self.classes)} classes, "
            f"score {self.score.name}. {self.guarantee}>"
        )


def labels_for(outputs: Outputs, labels: Any) -> np.ndarray:
    """The class indices of `labels`, or of the labels that the outputs carry."""
    if labels is not None and labels is not outputs.labels:
        return outputs.classes.encode(labels, len(outputs))
    if outputs.labels is None:
        raise CoversetError(outputs.why_unlabelled or "Labels are needed: give each image's true class.")
    return outputs.labels


def calibrate(
    outputs: Any,
    labels: Any = None,
    *,
    alpha: float = 0.1,
    score: str | Score = "lac",
    by: Any = None,
    groups: Any = None,
    weights: Any = None,
    classes: Any = None,
    allow_empty: bool = False,
    seed: int = 0,
) -> Calibration:
    """Calibrate on labelled images that the model was not trained on.

    outputs: (n, classes) logits or probabilities, (n,) for a binary problem, or `Outputs`.
    labels: (n,) class indices or names. `Outputs` may carry them.
    alpha: the share of misses to allow.
    by: None for one threshold, "class", each image's group, or ("class", groups). "group" takes the
        groups that `Outputs` carry. by="class" with `groups` also divides by both.
    weights: (n,) likelihood ratios of new to calibration images.
    classes: the class names, in the order of the outputs.
    allow_empty: the textbook rule. Otherwise an empty set gets the top class.
    seed: fixes the randomised scores.

    >>> cal = calibrate([[0.8, 0.2], [0.3, 0.7]] * 10, ["cat", "dog"] * 10, classes=["cat", "dog"])
    >>> cal.predict([[0.9, 0.1]])[0]
    ['cat']
    """
    alpha = check_alpha(alpha)
    check_count("seed", seed, least=0)
    score = score if isinstance(score, Score) else Score(score)
    if classes is None and _columns_name_classes(outputs):
        classes = outputs.columns
    data = as_outputs(outputs, classes)
    if len(data) == 0:
        raise CoversetError("There are no images to calibrate on.")
    truth = labels_for(data, labels)
    by_class, members = read_by(by, groups, data.groups, len(data))
    masses = None if weights is None else as_weights(weights, len(data))
    if score.name == "naive" and (by_class or members is not None or masses is not None):
        raise CoversetError("The naive score is not calibrated, so it takes no classes, groups or weights.")
    if masses is not None and not masses.any():
        raise CoversetError("All weights are 0. At least one calibration image must count.")
    if (unseen := unseen_rows(data)) is not None:
        data, truth = data[unseen], truth[unseen]
        members, masses = (column if column is None else column[unseen] for column in (members, masses))

    kind = data.kind or guess_kind(data.logits)
    scores, top, doubt = (np.empty(len(data), dtype) for dtype in (np.float64, np.int32, np.float32))

    def score_block(block: slice) -> None:
        rows = Rows(data.logits[block], kind, block.start)
        scores[block], top[block], doubt[block] = (
            score.of_labels(rows, truth[block], seed),
            rows.top,
            rows.doubt,
        )

    for_each_block(score_block, *data.logits.shape)
    partition, cells = divide(data.classes, truth, by_class, members)
    calibration = Calibration(
        alpha=alpha,
        score=score,
        scores=frozen(scores),
        labels=frozen(truth),
        partition=partition,
        cells=frozen(cells),
        weights=None if masses is None else frozen(masses),
        allow_empty=bool(allow_empty),
        seed=int(seed),
        kind=kind,
        columns=data.logits.shape[1],
        signals={
            name: frozen(signal) for name, signal in (data.signals | {"top": top, "doubt": doubt}).items()
        },
        model=data.model,
        vae=data.vae,
        value_range=data.value_range,
        image_size=data.image_size,
        assumption=data.assumption,
    )
    calibration._warn_if_short()
    return calibration


def _columns_name_classes(frame: Any) -> bool:
    """Whether a data frame's headers can stand as class names."""
    names = list(getattr(frame, "columns", ()))
    return len(names) > 1 and len(set(names)) == len(names) and all(isinstance(n, str) for n in names)
