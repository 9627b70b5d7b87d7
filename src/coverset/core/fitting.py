"""`calibrate`: from labelled outputs to a `Calibration`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverset.core import tuning
from coverset.core.blocks import for_each_block
from coverset.core.calibration import Calibration, grouped_by_top
from coverset.core.chance import at_chance
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, check_count, warn
from coverset.core.exclusions import usable_rows
from coverset.core.given import By, ClassNames, ModelOutputs
from coverset.core.inputs import as_weights, by_id, frozen, sealed
from coverset.core.kinds import guess_kind
from coverset.core.outputs import Outputs
from coverset.core.partition import divide, read_by
from coverset.core.polygons import by_polygon, one_of_each, pooled_rows
from coverset.core.rows import Rows
from coverset.core.scores import Score, ScoreFunction
from coverset.core.signals import Signals
from coverset.core.threshold import check_alpha

WAYS = ("class", "cluster", "rc3p")
_SAMPLE_ROWS = 1000
_SAMPLE_VALUES = 1 << 20
_FEWEST_SAMPLE_ROWS = 100
_OWN_SCORE_CHECKS = 20


def calibrate(
    outputs: ModelOutputs,
    labels: ArrayLike | None = None,
    *,
    alpha: float = 0.1,
    score: str | Score | ScoreFunction = "lac",
    by: By | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    delta: float | None = None,
    classes: ClassNames | None = None,
    allow_empty: bool = False,
    max_error: float | None = None,
    confidence: float | None = None,
    seed: int = 0,
) -> Calibration:
    """Calibrate on labelled images that the model was not trained on.

    Args:
        outputs: (n, classes) logits or probabilities, (n,) for a binary problem, a data frame, or `Outputs`.
        labels: (n,) class indices or names. `Outputs` may carry them.
        alpha: the share of misses to allow.
        score: a name, a `Score` or a function. "auto" picks the score, temperature and penalty with the
            smallest sets. Whatever is tuned takes up to a quarter of the images, which then do not calibrate.
        by: None for one threshold, "class", each image's group, or ("class", groups). "group" takes the
            groups that `Outputs` carry. In place of "class", "cluster" pools similar classes, and "rc3p" also
            caps each class's rank; both are tuned.
        groups: (n,) each image's group. With by="class", the images are divided by both.
        weights: (n,) likelihood ratios of new to calibration images.
        delta: make the coverage hold with probability 1 - delta over the calibration images, not on average.
        classes: the class names, in the order of the outputs.
        allow_empty: the textbook rule. Otherwise an empty set gets the top class.
        max_error: also accept some answers, which are wrong at most this often. See `PredictionSets.accepted`.
        confidence: the probability, over the draw of the calibration images, that this holds (0.9).
        seed: fixes the randomised scores and the tuning split.

    Returns:
        The calibration.

    Raises:
        CoversetError: the labels do not fit the outputs, a row holds NaN, or the options contradict each other.

    >>> cal = calibrate([[0.8, 0.2], [0.3, 0.7]] * 10, ["cat", "dog"] * 10, classes=["cat", "dog"])
    >>> cal.predict([[0.9, 0.1]])[0]
    ['cat']
    """
    recipe = Recipe(
        alpha=alpha,
        score=score,
        by=by,
        delta=delta,
        allow_empty=allow_empty,
        max_error=max_error,
        confidence=confidence,
        seed=seed,
    )
    calibration = recipe.fit(as_outputs(outputs, classes), labels, groups, weights)
    warn(calibration.shortfall)
    warn(at_chance(calibration))
    return calibration


class _Labelled(NamedTuple):
    """Calibration images. `groups` are None unless they divide the images."""

    outputs: Outputs
    labels: np.ndarray
    groups: np.ndarray | None
    weights: np.ndarray | None

    def rows(self, chosen: np.ndarray) -> _Labelled:
        return _Labelled(
            self.outputs[chosen],
            self.labels[chosen],
            None if self.groups is None else self.groups[chosen],
            None if self.weights is None else self.weights[chosen],
        )


@dataclass(kw_only=True)
class Recipe:
    """The options of `calibrate`, checked before there are any outputs. A `score` of None is to be tuned."""

    alpha: float = 0.1
    score: Any = "lac"
    by: By | None = None
    delta: float | None = None
    allow_empty: bool = False
    max_error: float | None = None
    confidence: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.alpha = check_alpha(self.alpha)
        check_count("seed", self.seed, least=0)
        if self.delta is not None:
            self.delta = check_alpha(self.delta, "delta")
        for name, value in (("max_error", self.max_error), ("confidence", self.confidence)):
            if value is not None:
                check_alpha(value, f"`{name}=`")
        tuned = isinstance(self.score, str) and self.score == "auto"
        self.score = None if tuned else Score.of(self.score)
        self._check_calibrated(self.by is not None or self.delta is not None)

    def _check_calibrated(self, needed: bool) -> None:
        if needed and self.score and not self.score.calibrated:
            raise CoversetError(
                f"The {self.score.name} score is not calibrated, so it takes no classes, groups, weights or delta."
            )

    def check_fits(self, images: int, groups: np.ndarray | None) -> None:
        """Refuse options that this many images, with these groups, cannot meet. No outputs are needed."""
        way, _ = read_by(self.by, None, groups, images, WAYS)
        if self._tunes(way):
            tuning.set_aside(images, 2, True, self.seed)

    def _tunes(self, way: str | None) -> bool:
        return self.score is None or self.score.needs_tuning or way in ("cluster", "rc3p")

    def fit(
        self,
        outputs: Outputs,
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Calibration:
        if len(outputs) == 0:
            raise CoversetError("There are no images to calibrate on.")
        truth = _own_labels(outputs, labels)
        self._check_calibrated(groups is not None or weights is not None)
        way, members = read_by(self.by, groups, outputs.groups, len(outputs), WAYS, outputs.ids)
        weights = by_id(weights, outputs.ids)
        data = _Labelled(outputs, truth, members, self._checked_weights(weights, len(outputs)))
        kind = outputs.kind or guess_kind(outputs.logits)
        if outputs.stratified:
            data = _by_stratum(data, kind, way)
        score = self.score
        if score:
            score.check_width(len(outputs.classes))

        every_pixel = data
        polygons = outputs.signals.polygon
        if polygons is not None:
            data = data.rows(one_of_each(polygons, self.seed))
        usable = usable_rows(data.outputs)
        tuned = self._tunes(way)
        if tuned or usable is not None or polygons is not None:
            # This names a bad row by its own number.
            _score_labels(Score(), outputs.logits, kind, truth, self.seed)
        if usable is not None:
            data = data.rows(usable)
        clusters = None
        if tuned:
            data, score, clusters = self._tune(data, kind, way)
        calibration = self._calibration(data, score, kind, bool(way), clusters)
        if polygons is not None:
            calibration = _of_polygons(calibration, every_pixel)
        return calibration.with_max_error(self.max_error, self.confidence)

    def _checked_weights(self, weights: ArrayLike | None, n: int) -> np.ndarray | None:
        if weights is None:
            return None
        if self.delta:
            raise CoversetError("delta has no proved form for weighted images. Give one or the other.")
        masses = as_weights(weights, n)
        if not masses.any():
            raise CoversetError("All weights are 0. At least one calibration image must count.")
        return masses

    def _tune(
        self, data: _Labelled, kind: str, way: str | None
    ) -> tuple[_Labelled, Score, np.ndarray | None]:
        """The images that are left to calibrate, and the score and clusters that were fitted on the others."""
        width = len(data.outputs.classes)
        spare, rest = tuning.set_aside(len(data.labels), width, way in ("cluster", "rc3p"), self.seed)
        values = data.outputs.logits[spare]
        labels = data.labels[spare]
        score = self.score or tuning.best_score(values, kind, labels, self.alpha, self.allow_empty, self.seed)
        if way == "rc3p" and score.rank_caps is None:
            score = replace(score, rank_caps="auto")
        score = tuning.fit_score(score, values, kind, labels, self.alpha)
        clusters = None
        if way == "cluster":
            scores, _ = _score_labels(score, values, kind, labels, self.seed)
            clusters = tuning.cluster_classes(scores, labels, width, len(rest), self.alpha, self.seed)
        return data.rows(rest), score, clusters

    def _calibration(
        self, data: _Labelled, score: Score, kind: str, by_class: bool, clusters: np.ndarray | None
    ) -> Calibration:
        outputs = data.outputs
        scores, top = _score_labels(score, outputs.logits, kind, data.labels, self.seed)
        partition, cells = divide(outputs.classes, data.labels, by_class, data.groups, clusters)
        sample_rows = _sample_rows(outputs)
        calibration = Calibration(
            alpha=self.alpha,
            delta=self.delta,
            score=score,
            sample=outputs.logits[sample_rows].astype(np.float32, copy=False),
            sample_rows=sample_rows,
            witness=outputs.witness.of_images(sample_rows) if outputs.witness else outputs.witness,
            scores=sealed(scores),
            labels=sealed(data.labels),
            partition=partition,
            cells=sealed(cells),
            weights=None if data.weights is None else frozen(data.weights),
            allow_empty=bool(self.allow_empty),
            seed=int(self.seed),
            kind=kind,
            columns=outputs.logits.shape[1],
            column_name=outputs.column_name,
            signals=outputs.signals.map(frozen) | top.map(sealed),
            model=outputs.model,
            vae=outputs.vae,
            image_record=outputs.image_record,
            assumption=outputs.assumption,
            by_top=outputs.stratified,
        )
        if score.takes_function:
            fault = "gives a row another score alone than in a batch, so no guarantee would hold"
            check_own_score(calibration, fault)
        return calibration


def _own_labels(outputs: Outputs, labels: ArrayLike | None) -> np.ndarray:
    """The class indices (n,), in an array that the caller does not hold."""
    truth = outputs.true_classes(labels)
    if truth.ndim > 1:
        raise CoversetError(
            "These images have several labels each, which only calibrate_multilabel takes. "
            "On the command line, that is calibrate with `multilabel=True`."
        )
    return truth.copy() if truth is outputs.labels else truth  # any others were just encoded


def _of_polygons(calibration: Calibration, pixels: _Labelled) -> Calibration:
    """A calibration on one pixel of each polygon, with the scores of the others."""
    said = by_polygon()
    calibration = replace(calibration, assumption=said.with_other(calibration.assumption))
    if calibration.delta or calibration.weights is not None:  # those are proved for one pixel of each
        return calibration
    partition = calibration.partition
    cells = partition.cells_of(pixels.labels, partition.rows_of(pixels.groups, len(pixels.labels)))
    # A polygon may hold several classes, and stands in the cell of its one pixel alone.
    polygons = pixels.outputs.signals["polygon"].astype(np.int64)
    step = cells.max() + 1
    chosen = calibration.signals["polygon"].astype(np.int64) * step + calibration.cells
    rows = pooled_rows(polygons * step + cells, chosen, calibration.seed)
    values = pixels.outputs.logits[rows.ravel()]
    labels = pixels.labels[rows.ravel()]
    scores, _ = _score_labels(calibration.score, values, calibration.kind, labels, calibration.seed)
    return replace(calibration, pooled=frozen(scores.reshape(rows.shape)))


def _by_stratum(data: _Labelled, kind: str, way: str | None) -> _Labelled:
    """Images of a stratified sample are like new ones only within their stratum, so each gets its own threshold."""
    if way or data.groups is not None or data.weights is not None:
        raise CoversetError(
            "This sample was stratified by predicted class, so it is calibrated by that, and takes no `by=` or "
            "weights. For those, draw a simple sample."
        )
    return data._replace(groups=grouped_by_top(data.outputs, kind, data.outputs.classes).groups)


def _sample_rows(outputs: Outputs) -> np.ndarray:
    """Evenly spaced images whose outputs the calibration keeps. They are the witness's, if it saw enough."""
    witnessed = outputs.witness is not None and len(outputs.witness) >= _FEWEST_SAMPLE_ROWS
    among = outputs.witness.rows if outputs.witness and witnessed else range(len(outputs))
    affordable = max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // len(outputs.classes))
    kept = min(len(among), _SAMPLE_ROWS, affordable)
    spaced = np.arange(kept) * len(among) // kept
    return among[spaced] if isinstance(among, np.ndarray) else spaced


def _score_labels(
    score: Score, values: np.ndarray, kind: str, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, Signals]:
    """The score of each image's label, and in the same pass its top class and confidence."""
    scores = np.empty(len(values))
    top = np.empty(len(values), dtype=np.int32)
    top_neg_log_prob = np.empty(len(values), dtype=np.float32)

    def score_block(block: slice) -> None:
        rows = score.rows(values[block], kind, block.start)
        untempered = rows if score.temperature == 1 else Rows(values[block], kind, any_layout=True)
        scores[block] = score.formula.of_labels(rows, labels[block], seed)
        top[block] = untempered.top
        top_neg_log_prob[block] = untempered.top_neg_log_prob

    for_each_block(score_block, *values.shape)
    return scores, Signals(top=top, top_neg_log_prob=top_neg_log_prob)


def check_own_score(calibration: Calibration, fault: str) -> None:
    """Check that a user's function gives some calibration rows, one by one, the scores that are stored."""
    for values, row in zip(calibration.sample[:_OWN_SCORE_CHECKS], calibration.sample_rows, strict=False):
        label = calibration.labels[[row]]
        again, _ = _score_labels(calibration.score, values[None], calibration.kind, label, calibration.seed)
        if not np.isclose(again[0], calibration.scores[row], atol=0):
            raise CoversetError(f"The score function {fault}.")
