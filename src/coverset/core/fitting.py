"""`calibrate`: from labelled outputs to a `Calibration`."""

from dataclasses import replace
from typing import Any

import numpy as np

from coverset.core import tuning
from coverset.core.blocks import for_each_block
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, check_count
from coverset.core.inputs import as_weights, frozen
from coverset.core.outputs import Outputs, as_outputs, unseen_rows
from coverset.core.partition import divide, read_by
from coverset.core.rows import Rows, guess_kind
from coverset.core.scores import Score
from coverset.core.threshold import check_alpha

_SAMPLE_ROWS, _SAMPLE_VALUES, _FEWEST_SAMPLE_ROWS = 1000, 1 << 20, 100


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
    score: Any = "lac",
    by: Any = None,
    groups: Any = None,
    weights: Any = None,
    delta: float | None = None,
    classes: Any = None,
    allow_empty: bool = False,
    seed: int = 0,
) -> Calibration:
    """Calibrate on labelled images that the model was not trained on.

    outputs: (n, classes) logits or probabilities, (n,) for a binary problem, or `Outputs`.
    labels: (n,) class indices or names. `Outputs` may carry them.
    alpha: the share of misses to allow.
    score: a name, a `Score` or a function. "auto" picks the score, temperature and penalty with the smallest
        sets. Whatever is tuned takes a random quarter of the images, at most, which then do not calibrate.
    by: None for one threshold, "class", each image's group, or ("class", groups). "group" takes the
        groups that `Outputs` carry. by="class" with `groups` also divides by both. In place of "class",
        "cluster" pools similar classes, and "rc3p" also caps each class's rank; both are tuned.
    delta: make the coverage hold with probability 1 - delta over the calibration images, not on average.
    weights: (n,) likelihood ratios of new to calibration images.
    classes: the class names, in the order of the outputs.
    allow_empty: the textbook rule. Otherwise an empty set gets the top class.
    seed: fixes the randomised scores and the tuning split.

    >>> cal = calibrate([[0.8, 0.2], [0.3, 0.7]] * 10, ["cat", "dog"] * 10, classes=["cat", "dog"])
    >>> cal.predict([[0.9, 0.1]])[0]
    ['cat']
    """
    alpha = check_alpha(alpha)
    check_count("seed", seed, least=0)
    delta = None if delta is None else check_alpha(delta, "delta")
    chosen = None if isinstance(score, str) and score == "auto" else Score.of(score)
    if classes is None and _columns_name_classes(outputs):
        classes = outputs.columns
    data = as_outputs(outputs, classes)
    if len(data) == 0:
        raise CoversetError("There are no images to calibrate on.")
    truth = labels_for(data, labels)
    if truth.ndim > 1:
        raise CoversetError(
            "These images have several labels each. Use calibrate_multilabel, or --multilabel."
        )
    way, members = read_by(by, groups, data.groups, len(data), ("class", "cluster", "rc3p"))
    masses = None if weights is None else as_weights(weights, len(data))
    if chosen and chosen.name == "naive" and (way or delta or members is not None or masses is not None):
        raise CoversetError(
            "The naive score is not calibrated, so it takes no classes, groups, weights or delta."
        )
    if delta and masses is not None:
        raise CoversetError("delta has no proved form for weighted images. Give one or the other.")
    if masses is not None and not masses.any():
        raise CoversetError("All weights are 0. At least one calibration image must count.")
    kind, width = data.kind or guess_kind(data.logits), len(data.classes)
    if chosen:
        chosen.check_width(width)

    rows, clusters = unseen_rows(data), None
    if chosen is None or chosen.needs_tuning or way in ("cluster", "rc3p"):
        usable = np.arange(len(data)) if rows is None else np.flatnonzero(rows)
        _score_all(
            Score(), data.logits, kind, truth, seed
        )  # names a bad row by its number in the whole input
        spare, rows = (
            usable[part] for part in tuning.set_aside(len(usable), width, way in ("cluster", "rc3p"), seed)
        )
        trial = data.logits[spare], kind, truth[spare]
        chosen = chosen or tuning.best_score(*trial, alpha, allow_empty, seed)
        if way == "rc3p" and chosen.rank_caps is None:
            chosen = replace(chosen, rank_caps="auto")
        chosen = tuning.fit_score(chosen, *trial, alpha)
        if way == "cluster":
            clusters = tuning.cluster_classes(
                _score_all(chosen, *trial, seed)[0], truth[spare], width, len(rows), alpha, seed
            )
    if rows is not None:
        data, truth = data[rows], truth[rows]
        members, masses = (column if column is None else column[rows] for column in (members, masses))

    scores, top, doubt = _score_all(chosen, data.logits, kind, truth, seed)
    partition, cells = divide(data.classes, truth, bool(way), members, clusters)
    kept = min(len(data), _SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_VALUES // width))
    sample_rows = np.arange(kept) * len(data) // kept
    calibration = Calibration(
        alpha=alpha,
        delta=delta,
        score=chosen,
        sample=data.logits[sample_rows].astype(np.float32, copy=False),
        sample_rows=sample_rows,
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
    if chosen.name == "custom":
        check_own_score(
            calibration, "gives a row another score alone than in a batch, so no guarantee would hold"
        )
    calibration.warn_if_short()
    return calibration


def _score_all(
    score: Score, values: np.ndarray, kind: str, labels: np.ndarray, seed: int
) -> tuple[np.ndarray, ...]:
    """Each image's score, its top class, and -log of that class's probability."""
    scores, top, doubt = (np.empty(len(values), dtype) for dtype in (np.float64, np.int32, np.float32))

    def score_block(block: slice) -> None:
        rows = score.rows(values[block], kind, block.start)
        plain = rows if score.temperature == 1 else Rows(values[block], kind)
        scores[block], top[block], doubt[block] = (
            score.of_labels(rows, labels[block], seed),
            plain.top,
            plain.doubt,
        )

    for_each_block(score_block, *values.shape)
    return scores, top, doubt


def check_own_score(calibration: Calibration, fault: str) -> None:
    """Check that a user's function gives some calibration rows, one by one, the scores that are stored."""
    for values, row in zip(calibration.sample[:20], calibration.sample_rows, strict=False):
        again = _score_all(
            calibration.score, values[None], calibration.kind, calibration.labels[[row]], calibration.seed
        )[0]
        if not np.isclose(again[0], calibration.scores[row], atol=0):
            raise CoversetError(f"The score function {fault}.")


def _columns_name_classes(frame: Any) -> bool:
    """Whether a data frame's headers can stand as class names."""
    names = list(getattr(frame, "columns", ()))
    return len(names) > 1 and len(set(names)) == len(names) and all(isinstance(n, str) for n in names)
