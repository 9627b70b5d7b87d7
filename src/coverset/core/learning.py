"""Learn from a few labels and calibrate on the same ones, by full conformal prediction.

Ridge regression corrects a fixed prior. For a new image and each trial label, it is refitted on the labelled
images and that one, and all of them are scored by their leave-one-out outputs. The trial label is kept if its
score has the usual rank. The images are treated alike, so the sets are exact. The refit has a closed form.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coverset.core.outputs import Outputs
from coverset.core.rows import centred_logits

if TYPE_CHECKING:
    from coverset.core.calibration import Calibration

RIDGE = 1.0
# The model's log-probabilities count this much. They order the unlikely classes, which ridge noise would swamp.
LOG_WEIGHT = 0.03
# Scores this near are tied, which keeps the class. Rounding must not split images that are equal.
_TIE = 1e-5
_VALUES_AT_ONCE = 1 << 20
_TINY = 1e-6


def directions(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Each row's direction from the centre, with length 1."""
    centred = features.astype(np.float32) - centre
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + _TINY)


def with_intercept(features: np.ndarray) -> np.ndarray:
    return np.column_stack([features, np.ones(len(features), dtype=features.dtype)])


class Ridge(NamedTuple):
    """Ridge regression in its dual form, which suits fewer images than features.

    Attributes:
        inverse: (n, n), of the penalised kernel.
        dual: (n, targets), each image's coefficients.
    """

    inverse: np.ndarray
    dual: np.ndarray

    @classmethod
    def fitted(cls, features: np.ndarray, targets: np.ndarray, penalty: float) -> Ridge:
        inverse = np.linalg.inv(features @ features.T + penalty * np.eye(len(features), dtype=features.dtype))
        return cls(inverse, inverse @ targets)

    @property
    def left_out_errors(self) -> np.ndarray:
        """Each image's targets, less what a fit without that image predicts."""
        return self.dual / np.diag(self.inverse)[:, None]


class Evidence(NamedTuple):
    """What is known of some images: centred logits, and the embeddings that are in use."""

    logits: np.ndarray
    embedding: np.ndarray | None
    witness: np.ndarray | None


class Start(NamedTuple):
    """Some images' features (n, any), the prior's probabilities (n, classes), and what is added to the output."""

    features: np.ndarray
    probabilities: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class Prior:
    """What the old calibration teaches. It is fixed before the new labels are seen.

    Attributes:
        sharpness: the inverse of the model's temperature.
        logit_centre, embedding_centre, witness_centre: the old images' means, where they had such features.
        witness_coefficients: from the witness's directions, with an intercept, to logits.
        witness_weight: that opinion's share of the prior.
    """

    sharpness: float
    logit_centre: np.ndarray
    embedding_centre: np.ndarray | None = None
    witness_centre: np.ndarray | None = None
    witness_coefficients: np.ndarray | None = None
    witness_weight: float = 0.0

    def start(self, images: Evidence) -> Start:
        from scipy.special import log_softmax, softmax

        log_p = log_softmax(self.sharpness * images.logits.astype(np.float64), axis=1)
        probabilities = np.exp(log_p)
        if images.embedding is not None and self.embedding_centre is not None:
            features = [directions(images.embedding, self.embedding_centre)]
        else:
            features = [directions(images.logits, self.logit_centre)]
        if images.witness is not None and self.witness_centre is not None:
            assert self.witness_coefficients is not None
            features.append(directions(images.witness, self.witness_centre))
            opinion = softmax(with_intercept(features[-1]) @ self.witness_coefficients, axis=1)
            probabilities += self.witness_weight * (opinion - probabilities)
        return Start(with_intercept(np.hstack(features, dtype=np.float64)), probabilities, LOG_WEIGHT * log_p)


class Refit:
    """Ridge regression on the labelled images, ready to take in one more."""

    def __init__(self, start: Start, labels: np.ndarray) -> None:
        images = np.arange(len(labels))
        residuals = -start.probabilities
        residuals[images, labels] += 1
        self._features = start.features
        self._labels = labels
        ridge = Ridge.fitted(start.features, residuals, RIDGE)
        self._inverse, self._dual = ridge
        self._own_dual = self._dual[images, labels]
        self._own_target = 1 + start.offsets[images, labels]
        self.left_out = start.probabilities + residuals - ridge.left_out_errors + start.offsets

    def outputs_and_ranks(self, new: Start, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs (n, classes), and for each trial label how many labelled images then score better.

        `compared` (n, labelled) marks the images that count.
        """
        kernel = new.features @ self._features.T
        reach = kernel @ self._inverse
        own_variance = (np.square(new.features).sum(axis=1) + RIDGE - (kernel * reach).sum(axis=1))[:, None]
        predicted = new.probabilities + kernel @ self._dual
        outputs = predicted + new.offsets
        # Each labelled image's leave-one-out output for its label, if the trial label is another or the same.
        diagonal = np.diag(self._inverse) + np.square(reach) / own_variance
        pull = reach / own_variance / diagonal
        if_other = self._own_target - self._own_dual / diagonal - pull * predicted[:, self._labels]
        if_other[~compared] = -np.inf
        if_same = if_other + pull

        limits = outputs + _TIE
        pairs = zip(np.sort(if_other, axis=1), limits, strict=True)
        ranks = len(self._labels) - np.array(
            [np.searchsorted(row, each, side="right") for row, each in pairs]
        )
        of_own_label = limits[:, self._labels]
        np.add.at(ranks.T, self._labels, ((if_same > of_own_label).astype(int) - (if_other > of_own_label)).T)
        return outputs, ranks


@dataclass(frozen=True, eq=False)
class Learner:
    """Turns a model's outputs into learnt logits, whose ranks among a calibration's scores are full conformal.

    Attributes:
        plain: an ordinary calibration on the labelled images. It checks new outputs, and has the embeddings.
        labelled: those images' outputs, with the witness's view if it saw them all.
        sharpness: turns the regression's outputs into logits. It changes no set.
    """

    prior: Prior
    plain: Calibration
    labelled: Outputs
    sharpness: float = 1.0

    @cached_property
    def key(self) -> int:
        """Marks the outputs that it has made."""
        return self.labelled.checksum()

    @cached_property
    def _refits(self) -> dict[tuple[bool, bool], Refit]:
        return {}

    def refit(self, embedded: bool, witnessed: bool) -> Refit:
        """The regression for images that have, or lack, each embedding."""
        if (embedded, witnessed) not in self._refits:
            images = self._evidence(self.labelled, np.arange(len(self.labelled)), embedded, witnessed)
            self._refits[embedded, witnessed] = Refit(self.prior.start(images), self.plain.labels)
        return self._refits[embedded, witnessed]

    def learnt(self, new: Outputs, calibration: Calibration) -> Outputs:
        """`new`, which `plain` has accepted, with learnt logits. The model's own top class stays in the signals."""
        cells = calibration.partition.rows_of(new.groups, len(new))
        embedded = new.signals.comparable("embedding", self.labelled.signals)
        witnessed = np.zeros(len(new), dtype=bool)
        if new.witness and self.labelled.witness and new.witness.is_like(self.labelled.witness):
            witnessed[new.witness.rows] = True
        logits = np.empty((len(new), len(calibration.classes)), dtype=np.float32)
        step = max(1, _VALUES_AT_ONCE // max(len(self.labelled), len(calibration.classes)))
        signals = self.plain.signals_of(new)
        for seen in (False, True):
            chosen = np.flatnonzero(witnessed == seen)
            for rows in np.split(chosen, range(step, len(chosen), step)) if len(chosen) else ():
                start = self.prior.start(self._evidence(new, rows, embedded, seen))
                compared = cells[rows, None] == calibration.cells
                outputs, ranks = self.refit(embedded, seen).outputs_and_ranks(start, compared)
                logits[rows] = -_at_ranks(-self.sharpness * outputs, ranks, cells[rows], calibration)
        return replace(
            new, logits=logits, kind="logits", signals=signals, learnt_by=self.key, column_name=None
        )

    def _evidence(self, outputs: Outputs, rows: np.ndarray, embedded: bool, witnessed: bool) -> Evidence:
        view = outputs.witness
        return Evidence(
            centred_logits(outputs.logits[rows], self.plain.kind),
            outputs.signals["embedding"][rows] if embedded else None,
            view.embedding[np.searchsorted(view.rows, rows)] if view and witnessed else None,
        )


def _at_ranks(
    scores: np.ndarray, ranks: np.ndarray, cells: np.ndarray, calibration: Calibration
) -> np.ndarray:
    """The nearest scores that have just `ranks` of their cell's calibration scores below them.

    The one rule that makes sets then gives the full conformal sets, at any alpha.
    """
    scores = scores.astype(np.float32)
    for cell in np.unique(cells):
        rows = cells == cell
        known = np.sort(calibration.scores[calibration.cells == cell])
        edges = np.concatenate([[-np.inf], known, [np.inf]], dtype=np.float32)
        above = np.nextafter(edges, np.float32(np.inf))
        scores[rows] = scores[rows].clip(above[ranks[rows]], edges[ranks[rows] + 1])
    return scores
