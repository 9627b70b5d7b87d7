"""`Calibration`, and the one rule that makes sets: keep y for image i when score[i, y] <= threshold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverset.core import layout
from coverset.core.acceptance import DEFAULT_CONFIDENCE, Acceptance, fit_acceptance
from coverset.core.adaptation import Adaptation, Adapter, AdapterFunction, Rehearsal, adapter_of
from coverset.core.blocks import for_each_block
from coverset.core.calibrated import CellCounts
from coverset.core.classes import Classes
from coverset.core.conform import as_kind, conform
from coverset.core.errors import CoversetError, refuse_unused, warn
from coverset.core.given import ModelOutputs
from coverset.core.guarantee import DRAWN_ALIKE, Guarantee
from coverset.core.image_record import ImageRecord
from coverset.core.inputs import as_names, as_weights, by_id, frozen
from coverset.core.learning import Learner
from coverset.core.outputs import Outputs
from coverset.core.p_values import PValues
from coverset.core.partition import Partition
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.rows import top_signals
from coverset.core.scores import Score
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.signals import Signals
from coverset.core.threshold import Cells, check_alpha, images_needed
from coverset.core.witness_view import WitnessView

# Thresholds that differ by image and by class are worked out for this many at a time.
_LIMITS_AT_ONCE = 1 << 22
# 0.7 + 0.2 must reach 0.9, whatever float32 makes of it.
_FLOAT32_SLACK = 1e-6


class _Batch(NamedTuple):
    """New outputs, with each image's row of the thresholds, mass and scale, where those apply."""

    outputs: Outputs
    table_rows: np.ndarray | None
    masses: np.ndarray | None
    scale: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration:
    """The result of `calibrate`. It never changes; `with_alpha` and `adapt` return new ones.

    Attributes:
        scores, labels, cells, weights: those of each calibration image.
        pooled: where each image stands for a polygon, the scores (images, pixels) of more of its pixels.
        kind, columns: whether the outputs are "logits" or "probabilities", and how many an image has.
        column_name: the header of a binary problem's one column.
        sample, sample_rows: the outputs of a few calibration images, on which `adapt` rehearses shifts.
        witness: how a second network sees those of the sample, numbered as in it.
        max_error, confidence: what `acceptance` aims at.
        by_top: an image's group is the model's top class, by which the calibration images were drawn.
        learner: what `recalibrate` learnt. `accept` applies it, and the fields above are of its logits.
    """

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
    column_name: str | None = None
    signals: Signals
    sample: np.ndarray
    sample_rows: np.ndarray
    witness: WitnessView | None = None
    model: ModelRecord | None = None
    vae: ModelRecord | None = None
    image_record: ImageRecord | None = None
    assumption: Assumption | None = None
    delta: float | None = None
    rehearsal: Rehearsal | None = None
    adaptation: Adaptation | None = None
    max_error: float | None = None
    confidence: float = DEFAULT_CONFIDENCE
    by_top: bool = False
    learner: Learner | None = None
    pooled: np.ndarray | None = None

    @property
    def classes(self) -> Classes:
        return self.partition.classes

    @property
    def image_count(self) -> int:
        return len(self.scores)

    @cached_property
    def accuracy(self) -> float:
        """The share of the calibration images whose top class is the true one."""
        _, right = self.hits
        return float(right.mean())

    @property
    def unlearnt(self) -> Calibration:
        """The calibration of the model's own outputs: this one, unless `recalibrate` made it."""
        return self.learner.plain if self.learner else self

    @property
    def hits(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """Some or all of the calibration images, and whether the top class of their sets is right."""
        if self.learner:
            return self.sample_rows, self.sample.argmax(axis=1) == self.labels[self.sample_rows]
        return slice(None), self.signals["top"] == self.labels

    @cached_property
    def acceptance(self) -> Acceptance | None:
        """The rule that accepts an answer or sends it for review, if there is a `max_error`."""
        if self.max_error is None:
            return None
        wrong = self.signals["top"] != self.labels
        return fit_acceptance(
            self.signals["top_neg_log_prob"], wrong, self.max_error, self.confidence, self.seed
        )

    def with_max_error(self, max_error: float | None, confidence: float | None = None) -> Calibration:
        """The same calibration, whose sets also say which answers are accepted. See `calibrate`."""
        if max_error is None:
            refuse_unused("without `max_error=`", confidence=confidence)
            return self
        if self.weights is not None or self.by_top or (self.assumption and self.assumption.estimated):
            raise CoversetError(
                "`max_error=` is proved only for a simple random sample of images, and not for one that is weighted, "
                "stratified or otherwise drawn. Leave it out, or label such a sample."
            )
        level = DEFAULT_CONFIDENCE if confidence is None else check_alpha(confidence, "`confidence=`")
        return replace(self, max_error=check_alpha(max_error, "`max_error=`"), confidence=level)

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds (groups or 1, classes or 1). If weighted, for a new image of average weight."""
        return self._table[:-1]

    @cached_property
    def guarantee(self) -> Guarantee:
        assumes = DRAWN_ALIKE
        if self.weights is not None:
            assumes += ", except that each is as much likelier among the new images as its weight says"
        extra = self.assumption or Assumption("")
        guarantee = Guarantee(
            "estimated" if extra.estimated else "exact",
            1 - self.alpha,
            self.partition.scope.replace("group", "predicted class" if self.by_top else "group"),
            f"{assumes}. {extra.text}".strip(),
            self.delta,
            divisions=self.partition.divisions,
        )
        if not self.score.calibrated:
            return guarantee.as_estimate("They take the model's probabilities on trust.")
        if not (self.adaptation and self.adaptation.changes_sets):
            return guarantee
        if self.adaptation.shift:
            return guarantee.as_estimate(
                "They were widened for the new images without labels, from the exact thresholds."
            )
        return guarantee.as_estimate(
            f"They were adapted to the new images by {self.adaptation.method}, without labels."
        )

    @property
    def shortfall(self) -> str | None:
        """A warning that names the cells with too few images for a finite threshold, if there are any."""
        if not self.score.calibrated:
            return None
        needed = images_needed(self.alpha, self.delta)
        return self.partition.shortfall(self.cells, needed, f"an alpha of {self.alpha:g}")

    def with_alpha(self, alpha: float) -> Calibration:
        """The same calibration at another miss rate. An adapted one raises `CoversetError`."""
        if self.adaptation:
            raise CoversetError("An adaptation holds for one alpha. Change alpha first, and then adapt.")
        changed = replace(self, alpha=check_alpha(alpha))
        warn(changed.shortfall)
        return changed

    def adapt(self, new: Any, *, method: str | Adapter | AdapterFunction = "auto") -> Calibration:
        """Adapt to a batch of unlabelled outputs.

        Args:
            new: the outputs (n, classes), or `Outputs`.
            method: "auto" tests for a shift. If there is none, the sets stay as they are, and exact. Otherwise
                they are widened. The published methods are "rlscp", "wqlcp", "wcp", "sscp", "ecp", "eacp",
                "qtc" and "label-shift". Your own is a function from the calibration and the `Outputs` to
                a `cs.Adaptation`.

        Returns:
            A calibration whose `.adaptation.diagnostics` say what was found. Adapted sets are estimates.

        Raises:
            CoversetError: there are no outputs, or the method lacks something that it needs.
        """
        adapter = adapter_of(method)
        plain = replace(self, adaptation=None) if self.adaptation else self
        adapter.check(plain)
        outputs = self.accept(new)
        if len(outputs) == 0:
            raise CoversetError("There are no images to adapt to.")
        adaptation = adapter.adapt(plain, outputs)
        return plain.with_adaptation(replace(adaptation, batch=outputs.checksum()))

    def with_adaptation(self, adaptation: Adaptation) -> Calibration:
        """A copy with `adaptation`. It takes over what that leaves as it is, so that no request works it out anew."""
        adapted = replace(self, adaptation=adaptation)
        kept = ["accuracy", "acceptance"]
        if self.adaptation is None and self.weights is None and adaptation.is_void:
            kept += ["_table", "guarantee"]
        vars(adapted).update({name: getattr(self, name) for name in kept})
        return adapted

    def predict(
        self, outputs: ModelOutputs, *, groups: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> PredictionSets:
        """Sets for new outputs. Each depends on its own row alone, so nothing is tested for a shift.

        `cs.Predictor` does test, and adapts.

        Args:
            outputs: (n, classes), a data frame, or `Outputs`.
            groups, weights: each image's, if the calibration has them and the outputs do not carry them.

        Returns:
            The sets.

        Raises:
            CoversetError: the outputs are not of the calibrated model, classes or kind, or a row holds NaN.
        """
        batch = self._batch(outputs, groups, weights)
        new = batch.outputs
        mask, top = self._mask(batch, self.allow_empty)
        sets = self._decided(PredictionSets.of(new, self, mask, top), new)
        if groups is not None:
            sets = replace(sets, groups=as_names(by_id(groups, new.ids), len(new), "groups"))
        if self.adaptation and self.adaptation.shift and self.adaptation.batch == new.checksum():
            sets = sets.tested(self.adaptation.shift)
        return sets

    def _decided(self, sets: PredictionSets, new: Outputs) -> PredictionSets:
        if self.acceptance is None:
            return sets
        own = self.signals_of(new)
        accepted = self.acceptance.accepts(own["top_neg_log_prob"])
        # The promise is of the calibrated model, on images that have not shifted.
        shifted = self.adaptation and self.adaptation.shift and self.adaptation.shift.found
        if shifted or (new.model and new.model.tuned_by):
            accepted[:] = False
        # It does not reach a learnt top class, so the answer that is accepted is the model's own.
        return replace(sets, top=np.where(accepted, own["top"], sets.top), accepted=accepted)

    def predict_alphas(
        self, outputs: ModelOutputs, alphas: Iterable[float], **options: ArrayLike | None
    ) -> dict[float, PredictionSets]:
        """Nested sets at several miss rates. `options` are those of `predict`."""
        new = self.accept(outputs)
        return {alpha: self.with_alpha(alpha).predict(new, **options) for alpha in alphas}

    def p_values(
        self, outputs: ModelOutputs, *, groups: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> PValues:
        """Conformal p-values. Before an empty set is filled, a set is the classes whose p-value is above alpha.

        An adapted calibration moves the scores as far as it moved the thresholds. Its p-values are estimates,
        and agree with its sets at its own alpha. The arguments are those of `predict`.
        """
        self.check_has_p_values()
        batch = self._batch(outputs, groups, weights)
        scores = self.all_scores(batch.outputs)
        if not (self.adaptation and self.adaptation.changes_sets):
            return self._p_values_of(scores, batch.table_rows, batch.masses)
        plain = replace(self, adaptation=None)
        everyone = slice(None)
        plain_limits = plain._limits(_Batch(batch.outputs, batch.table_rows, None, None), everyone)
        limits = self._limits(batch, everyone)
        with np.errstate(invalid="ignore"):
            moved = np.where(limits == plain_limits, scores, scores - (limits - plain_limits))
        found = plain._p_values_of(moved, batch.table_rows, None)
        return found.agreeing_with(self._mask(batch, allow_empty=True)[0], self.alpha)

    def check_has_p_values(self) -> None:
        if not self.score.calibrated or self.delta:
            raise CoversetError("p-values need a calibrated score, and a calibration without delta.")

    def p_value(self, cell: int, score: float) -> float:
        return float(self._cells.p_values(cell, np.array(score)))

    def accept(self, outputs: ModelOutputs) -> Outputs:
        """`outputs` as `Outputs`, if they are of the model, classes and kind that were calibrated."""
        if self.learner:
            if isinstance(outputs, Outputs) and outputs.learnt_by == self.learner.key:
                return outputs
            return self.learner.learnt(self.learner.plain.accept(outputs), self)
        new = as_kind(conform(outputs, self, self.columns, self.column_name), self.kind, self.sample)
        return grouped_by_top(new, self.kind, self.classes) if self.by_top else new

    def all_scores(self, new: Outputs) -> np.ndarray:
        """The score (n, classes) of every class."""
        scores = np.empty((len(new), len(self.classes)))

        def score_block(block: slice) -> None:
            rows = self.score.rows(new.logits[block], self.kind, block.start)
            scores[block] = self.score.formula.of_all(rows, self.seed)

        for_each_block(score_block, *scores.shape)
        return scores

    def signals_of(self, outputs: Outputs) -> Signals:
        """With the model's own top class and confidence, which learnt outputs already carry."""
        return outputs.signals if self.learner else outputs.signals | top_signals(outputs.logits, self.kind)

    def cell_counts(self, labels: np.ndarray, groups: np.ndarray | None) -> CellCounts:
        new_cells = self.partition.cells_of(labels, self.partition.rows_of(groups, len(labels)))
        met, counts = np.unique(new_cells, return_counts=True)
        return CellCounts(counts, self._effective_images(met.max() + 1)[met])

    def _effective_images(self, cells: int) -> np.ndarray:
        """For each cell, the number of unweighted images whose threshold would vary as much as its own."""

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(self.cells, values, minlength=cells)

        if self.weights is None:
            return total(None)
        weights = self.weights / self.weights.max()
        rows, _ = np.divmod(self.cells, self.partition.shape[1])
        missed = self.scores > self._table[rows, self.labels * self.partition.by_class]
        # Kish's formula, unless the heavy images are the hard ones, which makes the threshold vary more.
        deviations = np.square(missed - self.alpha) / (self.alpha * (1 - self.alpha))
        spread = np.maximum(total(weights**2), total(weights**2 * deviations))
        return total(weights) ** 2 / np.maximum(spread, 1e-300)

    def _batch(self, outputs: ModelOutputs, groups: ArrayLike | None, weights: ArrayLike | None) -> _Batch:
        new = self.accept(outputs)
        if self.by_top:
            refuse_unused("on a calibration from a stratified sample", groups=groups)
        groups = by_id(groups, new.ids)
        weights = by_id(weights, new.ids)
        if new.model and new.model.tuned_by and not self.adaptation:
            raise CoversetError(
                "These outputs are of an adapted model, which was not calibrated. Call adapt first."
            )
        scale = self.adaptation and self.adaptation.scale
        return _Batch(
            new,
            self.partition.rows_for(groups, new.groups, len(new)),
            self._own_masses(new, weights),
            scale(new.signals) if scale else None,
        )

    def _mask(self, batch: _Batch, allow_empty: bool) -> tuple[np.ndarray, np.ndarray]:
        """The classes whose score is within their threshold, and each image's top class."""
        n = len(batch.outputs)
        values = batch.outputs.logits
        mask = np.empty((n, len(self.classes)), dtype=bool, order="F" if layout.suits_planes(values) else "C")
        top = np.empty(n, dtype=np.int64)

        def keep(block: slice, limits: np.ndarray) -> None:
            rows = self.score.rows(values[block], self.kind, block.start)
            self.score.formula.within(rows, limits, self.seed, mask[block])
            top[block] = rows.top
            if not allow_empty:
                fill_empty(mask[block], rows.top)

        if batch.masses is None:
            for_each_block(lambda block: keep(block, self._limits(batch, block)), *values.shape)
            return mask, top

        def keep_weighted(start: int, limits: np.ndarray, block: slice) -> None:
            keep(slice(start + block.start, start + block.stop), limits[block])

        # Weighted thresholds take a call for each cell, which small blocks would repeat too often.
        step = max(1, _LIMITS_AT_ONCE // len(self.partition.columns))
        for start in range(0, n, step):
            limits = self._limits(batch, slice(start, start + step))
            for_each_block(partial(keep_weighted, start, limits), len(limits), values.shape[1])
        return mask, top

    def _limits(self, batch: _Batch, part: slice) -> np.ndarray:
        """The thresholds (images or 1, classes or 1) of a part of the batch."""
        table_rows = None if batch.table_rows is None else batch.table_rows[part]
        if batch.masses is not None:
            return self._weighted_limits(table_rows, batch.masses[part])
        limits = self._table[:1] if table_rows is None else self._table[table_rows]
        return limits if batch.scale is None else limits * batch.scale[part, None]

    @property
    def _masses(self) -> np.ndarray | None:
        return self.adaptation.weights if self.adaptation else self.weights

    def _own_masses(self, new: Outputs, weights: ArrayLike | None) -> np.ndarray | None:
        if self.weights is not None:
            weights = new.signals.weight if weights is None else weights
            if weights is None and len(new):
                raise CoversetError(
                    "This calibration is weighted, so give each new image's weight: in a column called weight, "
                    "or in Python as weights=."
                )
            return as_weights([] if weights is None else weights, len(new))
        if weights is not None:
            raise CoversetError("This calibration has no weights. Calibrate with weights to use them.")
        if self.adaptation and self.adaptation.own_weight:
            return as_weights(self.adaptation.own_weight(new.signals), len(new))
        return None

    @cached_property
    def _cells(self) -> Cells:
        cells = None if self.partition.shape == (1, 1) else self.cells
        if self.pooled is None or self._masses is not None:
            return Cells(self.scores, cells, self._masses)
        pixels = self.pooled.shape[1]
        shares = np.full(self.pooled.size, 1 / pixels)
        return Cells(self.pooled.ravel(), None if cells is None else cells.repeat(pixels), shares)

    def _limit(self, cell: int, own_mass: float | np.ndarray) -> float | np.ndarray:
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
        elif not self.score.calibrated:
            table[:] = 1 - self.alpha - _FLOAT32_SLACK
        else:
            usual_mass = 1.0 if self._masses is None else self._masses.mean()
            cells = list(self._cells.spans)
            table.ravel()[cells] = [self._limit(cell, usual_mass) for cell in cells]
            table = table[:, self.partition.columns]
        return frozen(table)

    def _cells_met(
        self, table_rows: np.ndarray | None
    ) -> Iterator[tuple[int, slice | np.ndarray, np.ndarray]]:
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
        for cell, members, _ in self._cells_met(table_rows):
            limits[cell % width, members] = self._limit(cell, masses[members])
        return limits[self.partition.columns].T

    def _p_values_of(
        self, scores: np.ndarray, table_rows: np.ndarray | None, masses: np.ndarray | None
    ) -> PValues:
        """The p-values of `scores` (n, classes), which they replace in place."""

        def convert(cell: int, images: np.ndarray, columns: np.ndarray, block: slice) -> None:
            rows = images[block]
            place = rows if len(columns) == scores.shape[1] else np.ix_(rows, columns)
            own = 1.0 if masses is None else masses[rows, None]
            scores[place] = self._cells.p_values(cell, scores[place], own)

        everyone = np.arange(len(scores))
        for cell, members, columns in self._cells_met(table_rows):
            images = everyone[members]
            for_each_block(partial(convert, cell, images, columns), len(images), len(columns))
        return PValues(scores, self.classes)

    def __repr__(self) -> str:
        return (
            f"<Calibration: {self.image_count} images, {len(self.classes)} classes, "
            f"score {self.score.name}. {self.guarantee}>"
        )


def grouped_by_top(outputs: Outputs, kind: str, classes: Classes) -> Outputs:
    """The outputs with the name of each image's top class for its group."""
    return replace(outputs, groups=np.array(classes)[top_signals(outputs.logits, kind)["top"]])
