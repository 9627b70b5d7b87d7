"""`recalibrate`: exact sets again after a shift, which also learn from the new labels."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, warn
from coverset.core.exclusions import calibration_repeats, usable_rows
from coverset.core.fitting import Recipe
from coverset.core.given import ModelOutputs
from coverset.core.inputs import frozen
from coverset.core.learning import Learner, Prior
from coverset.core.outputs import Outputs
from coverset.core.rows import centred_logits
from coverset.core.scores import Score
from coverset.core.signals import Signals
from coverset.shift.forecast import earned_share
from coverset.shift.opinions import WitnessOpinion, fit_weights

MOST_LABELS = 3000
# A witness that has earned its full say makes up this share of the prior.
_WITNESS_WEIGHT = 0.5
# Keeps the calibration's scores apart in float32, so that each rank among them can be taken.
_APART = 1e-5


def recalibrate(
    calibration: Calibration,
    outputs: ModelOutputs,
    labels: ArrayLike | None = None,
    *,
    alpha: float | None = None,
    allow_empty: bool | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
) -> Calibration:
    """Calibrate on a few labelled images of a new kind, and learn from them and from the old calibration.

    The sets are exact for images like the new ones, and mostly far smaller than those of `calibrate`.

    Args:
        calibration: the old one, of the same model.
        outputs: the model's, on images that were drawn at random from the new ones. Embeddings help, and so
            does the witness: see `infer`.
        labels: (n,) class indices or names. `Outputs` may carry them.
        alpha, allow_empty, max_error, confidence: as for `calibrate`. By default, the old calibration's.

    Returns:
        A calibration like any other. Its sets' top class is the learnt one, except where the model's is accepted.

    Raises:
        CoversetError: the outputs are not of that calibration's model, or there are over 3,000.
    """
    if not isinstance(calibration, Calibration):
        raise CoversetError("Only a calibration with one label an image can be recalibrated. Calibrate anew.")
    old = calibration.unlearnt
    new = _labelled(old, outputs, labels)
    if max_error is None and not (new.stratified or (new.assumption and new.assumption.estimated)):
        max_error = calibration.max_error
        confidence = confidence or (max_error and calibration.confidence)
    recipe = Recipe(
        alpha=calibration.alpha if alpha is None else alpha,
        allow_empty=calibration.allow_empty if allow_empty is None else allow_empty,
        max_error=max_error,
        confidence=confidence,
    )
    plain = recipe.fit(new)
    # New images may come as bare outputs, which then name no model.
    plain = replace(plain, model=plain.model or old.model, column_name=plain.column_name or old.column_name)
    prior = calibration.learner.prior if calibration.learner else _prior_of(old)
    recalibrated = _learnt(plain, prior, _with_known_features(new, prior, old))
    warn(recalibrated.shortfall)
    return recalibrated


def _labelled(old: Calibration, outputs: ModelOutputs, labels: ArrayLike | None) -> Outputs:
    new = replace(old, by_top=False).accept(outputs)
    new = replace(new, classes=old.classes if old.classes.named else new.classes, kind=old.kind)
    new = replace(new, labels=new.true_classes(labels))
    # The prior has seen the old images' labels, so they are not like new ones.
    if (seen := calibration_repeats(old, new)).any():
        warn(f"Left out {seen.sum()} of {len(new)} images that the old calibration was made on.")
        new = new[~seen]
    if (usable := usable_rows(new)) is not None:
        new = new[usable]
    if len(new) > MOST_LABELS:
        raise CoversetError(
            f"Recalibrating learns from at most {MOST_LABELS:,} labels. With {len(new):,}, calibrate on them alone, "
            "or fine-tune the model on a part."
        )
    return new


def _prior_of(old: Calibration) -> Prior:
    logits = centred_logits(old.sample, old.kind)
    labels = old.labels[old.sample_rows]
    (sharpness,) = fit_weights(logits[None], labels)
    embedding = old.signals.embedding
    centre = None if embedding is None else embedding.mean(axis=0, dtype=np.float32)
    prior = Prior(float(sharpness), logits.mean(axis=0), centre)
    if not old.witness:
        return prior
    rows = old.witness.rows
    opinion = WitnessOpinion.fitted(old.witness.embedding.astype(np.float32), labels[rows], logits.shape[1])
    return replace(
        prior,
        witness_centre=opinion.centre,
        witness_coefficients=opinion.coefficients,
        witness_weight=_WITNESS_WEIGHT * earned_share(opinion, logits[rows], labels[rows]),
    )


def _with_known_features(new: Outputs, prior: Prior, old: Calibration) -> Outputs:
    """The outputs alone, with those embeddings that every image has and that the prior knows."""
    embedding = new.signals.embedding
    centre = prior.embedding_centre
    embedded = embedding is not None and centre is not None and embedding.shape[1:] == centre.shape
    view = new.witness
    witnessed = view and old.witness and len(view) == len(new) and view.is_like(old.witness)
    return Outputs(
        new.logits.astype(np.float32),
        ids=new.ids,
        signals=Signals(embedding=embedding if embedded else None),
        witness=view if witnessed and prior.witness_centre is not None else None,
    )


def _learnt(plain: Calibration, prior: Prior, labelled: Outputs) -> Calibration:
    """`plain`, with the scores and the sample of the learnt logits."""
    learner = Learner(prior, plain, labelled)
    left_out = learner.refit(labelled.signals.embedding is not None, bool(labelled.witness)).left_out
    (sharpness,) = fit_weights(left_out[None].astype(np.float32), plain.labels)
    sharpness = max(float(sharpness), 1.0)
    logits = (sharpness * left_out).astype(np.float32)
    scores = -logits[np.arange(len(logits)), plain.labels]
    scores += _APART * np.argsort(np.argsort(scores, kind="stable")).astype(np.float32)
    return replace(
        plain,
        learner=replace(learner, sharpness=sharpness),
        score=Score("logit"),
        scores=frozen(scores.astype(np.float64)),
        sample=logits[plain.sample_rows],
        kind="logits",
        columns=logits.shape[1],
        column_name=None,
    )
