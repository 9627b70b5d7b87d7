"""`Calibration`, and the one rule that makes sets: keep y for image i when score[i, y] <= threshold."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from coverset.core.adaptation import Adaptation, Rehearsal
from coverset.core.blocks import for_each_block
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.inputs import as_array, as_names, as_weights, frozen
from coverset.core.outputs import Outputs, as_outputs
from coverset.core.partition import Partition
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.rows import ENOUGH_TO_TELL, Rows, guess_kind
from coverset.core.scores import Score
from coverset.core.sets import DRAWN_ALIKE, Guarantee, PredictionSets, fill_empty
from coverset.core.threshold import Cells, check_alpha, images_needed

# Thresholds that differ by image and by class are worked out for this many at a time.
_LIMITS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class PValues:
    """`values` (n, classes): under exchangeability, the true class's is at most a with probability at most a."""

    values: np.ndarray
    classes: Classes

    @property
    def credibility(self) -> np.ndarray:
        """The largest p-value (n,). It is low for an image unlike any calibration image."""
        return self.values.max(axis=1)

    @property
    def confidence(self) -> np.ndarray:
        """1 less the second largest p-value (n,): the highest level at which the set has one class."""
        return 1 - np.partition(self.values, -2, axis=1)[:, -2]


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
    delta: float | None = None
    # The outputs of a few calibration images, on which `adapt` rehearses shifts.
    sample: np.ndarray
    sample_rows: np.ndarray
    rehearsal: Rehearsal | None = None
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
        level, whom = 1 - self.alpha, self.partition.scope
        if self.score.name == "naive":
            return Guarantee("estimated", level, whom, "They take the model's probabilities on trust.")
        if self.adaptation and self.adaptation.changes_sets:
            how = f"They were adapted to the new images by {self.adaptation.method}, without labels."
            if self.adaptation.method == "auto":
                how = "They were widened for the new images without labels, from the exact thresholds."
            return Guarantee("estimated", level, whom, how)
        assumes = DRAWN_ALIKE
        if self.weights is not None:
            assumes += ", except that each is as much likelier among the new images as its weight says"
        extra = self.assumption or Assumption("")
        return Guarantee(
            "estimated" if extra.estimated else "exact",
            level,
            whom,
            f"{assumes}. {extra.text}".strip(),
            self.delta,
        )

    def with_alpha(self, alpha: float) -> "Calibration":
        """The same calibration at another miss rate."""
        if self.adaptation:
            raise CoversetError("An adaptation holds for one alpha. Change alpha first, and then adapt.")
        changed = replace(self, alpha=check_alpha(alpha))
        changed.warn_if_short()
        return changed

    def adapt(self, new: Any, *, method: str = "auto") -> "Calibration":
        """Adapt to a batch of unlabelled outputs. `.adaptation.diagnostics` of the result says what was found.

        "auto" tests for a shift. If there is none, the sets stay as they are, and exact. Otherwise they are
        widened, and their guarantee becomes an estimate. The published methods are "rlscp", "wqlcp", "wcp",
        "sscp", "ecp", "eacp", "qtc" and "label-shift".
        """
        from coverset.shift import adapt

        return adapt(self, self.accept(new), method)

    def predict(self, outputs: Any, *, groups: Any = None, weights: Any = None) -> PredictionSets:
        """Sets for new `outputs` (n, classes). Each set depends on its own row alone."""
        new = self.accept(outputs)
        if new.model and new.model.tuned_by and not self.adaptation:
            raise CoversetError(
                "These outputs are of an adapted model, which was not calibrated. Call adapt first."
            )
        n, width = len(new), len(self.classes)
        table_rows = self.partition.rows_for(groups, new.groups, n)
        masses = self._own_masses(new, weights)
        mask, top = np.empty((n, width), dtype=bool), np.empty(n, dtype=np.int64)
        scale = self.adaptation.scale(new.signals) if self.adaptation and self.adaptation.scale else None
        per_image = masses is not None or scale is not None
        step = max(1, _LIMITS_AT_ONCE // len(self.partition.columns) if per_image else n)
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
        members = new.groups if groups is None else as_names(groups, n, "groups")
        return new.as_sets(
            mask,
            self.classes,
            self.guarantee,
            top,
            groups=members,
            calibration=self,
            calibration_images=len(self.scores),
        )

    def predict_alphas(
        self, outputs: Any, alphas: Iterable[float], **options: Any
    ) -> dict[float, PredictionSets]:
        """Nested sets at several miss rates. `options` are those of `predict`."""
        new = self.accept(outputs)
        return {alpha: self.with_alpha(alpha).predict(new, **options) for alpha in alphas}

    def all_scores(self, new: Outputs) -> np.ndarray:
        """The score (n, classes) of every class."""
        scores = np.empty((len(new), len(self.classes)))

        def score_block(block: slice) -> None:
            scores[block] = self.score.of_all(
                self.score.rows(new.logits[block], self.kind, block.start), self.seed
            )

        for_each_block(score_block, *scores.shape)
        return scores

    def p_values(self, outputs: Any, *, groups: Any = None, weights: Any = None) -> PValues:
        """Conformal p-values. The set at any alpha is the classes whose p-value is above it."""
        if self.score.name == "naive" or self.delta or (self.adaptation and self.adaptation.changes_sets):
            raise CoversetError("p-values need a calibrated score, without delta and without adaptation.")
        new = self.accept(outputs)
        values, masses = self.all_scores(new), self._own_masses(new, weights)

        def convert(cell: int, images: np.ndarray, columns: np.ndarray, block: slice) -> None:
            rows = images[block]
            place = rows if len(columns) == values.shape[1] else np.ix_(rows, columns)
            own = 1.0 if masses is None else masses[rows, None]
            values[place] = self._cells.p_values(cell, values[place], own)

        everyone = np.arange(len(new))
        for cell, members, columns in self._cells_of(self.partition.rows_for(groups, new.groups, len(new))):
            images = everyone[members]
            for_each_block(partial(convert, cell, images, columns), len(images), len(columns))
        return PValues(values, self.classes)

    def p_value(self, cell: int, score: float) -> float:
        return float(self._cells.p_values(cell, np.array(score)))

    def accept(self, outputs: Any) -> Outputs:
        """`outputs` as `Outputs`, if they are of the kind that was calibrated."""
        if not isinstance(outputs, Outputs):
            values = as_array(outputs, "outputs")
            if values.ndim == 1 and len(values) in (0, self.columns):  # no rows, or one given alone
                values = values.reshape(-1, self.columns)
            names = [name for name in getattr(outputs, "columns", ()) if isinstance(name, str)]
            labelled_frame = bool(names) and all(self.classes.find(name) is not None for name in names)
            outputs = as_outputs(values, names if labelled_frame and len(names) > 1 else None)
        outputs.check_made_like(self.classes, self.model, self.value_range)
        if outputs.logits.shape[1] != self.columns:
            raise CoversetError(
                f"The calibration had {self.columns} outputs an image, but these have "
                f"{outputs.logits.shape[1]}. Give them in the same form."
            )
        kind = outputs.kind or guess_kind(outputs.logits)
        undecided = len(outputs) == 0 or (
            not outputs.kind and self.columns == 1 and self.kind == "logits" and len(outputs) < ENOUGH_TO_TELL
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
            rows = self.score.rows(values[block], self.kind, first + block.start)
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
            weights = new.signals.get("weight") if weights is None else weights
            if weights is None and len(new):
                raise CoversetError(
                    "This calibration is weighted, so give each new image's weight: as weights=, or in a column."
                )
            return as_weights([] if weights is None else weights, len(new))
        if self.adaptation and self.adaptation.own_weight:
            return as_weights(self.adaptation.own_weight(new.signals), len(new))
        return None

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.scores, None if self.partition.shape == (1, 1) else self.cells, self._masses)

    def _limit(self, cell: int, own_mass: Any) -> Any:
        limit = self._cells.threshold(cell, self.alpha, own_mass, self.delta)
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
            table = table[:, self.partition.columns]
        return frozen(table)

    def _cells_of(self, table_rows: np.ndarray | None) -> Iterator[tuple[int, Any, np.ndarray]]:
        """Each cell that new images fall in, with those images and its classes."""
        width = self.partition.shape[1]
        columns = np.broadcast_to(self.partition.columns, len(self.classes))
        classes = np.split(np.argsort(columns, kind="stable"), np.cumsum(np.bincount(columns))[:-1])
        for row in [0] if table_rows is None else np.unique(table_rows).tolist():
            members = slice(None) if table_rows is None else np.flatnonzero(table_rows == row)
            yield from ((row * width + column, members, classes[column]) for column in range(width))

    def _weighted_limits(self, table_rows: np.ndarray | None, masses: np.ndarray) -> np.ndarray:
        """Each image's own thresholds (n, classes or 1)."""
        width = self.partition.shape[1]
        limits = np.empty((width, len(masses)))
        for cell, members, _ in self._cells_of(table_rows):
            limits[cell % width, members] = self._limit(cell, masses[members])
        return limits[self.partition.columns].T

    def warn_if_short(self) -> None:
        if self.score.name != "naive":
            self.partition.warn_if_short(
                self.cells, images_needed(self.alpha, self.delta), f"alpha={self.alpha:g}"
            )

    def __repr__(self) -> str:
        return (
            f"<Calibration: {len(self.scores)} images, {len(self.classes)} classes, "
            f"score {self.score.name}. {self.guarantee}>"
        )
