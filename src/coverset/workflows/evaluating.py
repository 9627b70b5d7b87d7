"""The call behind `evaluate`: score the sets that `predict` would give."""

from typing import NamedTuple, Unpack

from coverset.core import metrics
from coverset.core.errors import CoversetError, check_positive
from coverset.core.exclusions import calibration_rows
from coverset.core.given import Images, ModelOutputs
from coverset.core.paths import PathLike
from coverset.core.scores import ScoreFunction
from coverset.core.sets import PredictionSets
from coverset.storage.destinations import Kind, check_destinations
from coverset.workflows.networks import ModelSource
from coverset.workflows.options import PredictOptions
from coverset.workflows.predicting import files_read, refuse_unused_networks, report_on, sources_named
from coverset.workflows.predictor import AnyCalibration, Predictor


class Evaluated(NamedTuple):
    """The result of `evaluate`: the figures, the sets that they are of, and each gate that they failed."""

    evaluation: metrics.Evaluation
    sets: PredictionSets
    failures: list[str]


def evaluate(
    calibration: AnyCalibration | PathLike,
    data: Images | ModelOutputs,
    *,
    alpha: float | None = None,
    fail_under: float | None = None,
    max_size: float | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
    report: PathLike | None = None,
    command: str | None = None,
    model: ModelSource | None = None,
    vae: ModelSource | None = None,
    score: ScoreFunction | str | None = None,
    device: str | None = None,
    **options: Unpack[PredictOptions],
) -> Evaluated:
    """Score the sets that `predict` would give, on labelled data.

    Args:
        fail_under, max_size: gates on the coverage and on the mean set size. The others are as for `predict`.

    Returns:
        The figures, the sets, and a sentence for each gate that failed.

    Raises:
        CoversetError: the data has no labels, or is the very data that was calibrated on.
    """
    if fail_under is not None and not 0 < fail_under <= 1:
        raise CoversetError(f"`fail_under=` is a coverage from 0 to 1, such as 0.88, not {fail_under}.")
    if max_size is not None:
        check_positive("`max_size=`", max_size)
    predictor = Predictor(
        calibration,
        model=model,
        vae=vae,
        score=score,
        device=device,
        max_error=max_error,
        confidence=confidence,
    )
    opened = predictor.open(data, options)
    refuse_unused_networks(opened, model=model, vae=vae, device=device)
    check_destinations([(report, Kind.REPORT)], lambda: files_read(predictor, data, opened))
    predictor.check_labelled(opened)
    (sets,) = predictor.sets_of(opened, [] if alpha is None else [alpha], options)
    if sets.labels is None:
        raise CoversetError((sets.outputs and sets.outputs.why_unlabelled) or "These images have no labels.")
    if len(sets) and calibration_rows(sets).all():
        raise CoversetError(
            "These are the images that it was calibrated on, which it covers by construction. Evaluate on others."
        )
    trained_on = None if sets.outputs is None else sets.outputs.signals.trained_on
    if trained_on is not None and (own := calibration_rows(sets)).any() and (own | trained_on).all():
        raise CoversetError(
            "Each of these images either trained the model or calibrated it. Evaluate on others."
        )
    evaluation = metrics.evaluate(sets)
    if report:
        report_on(sets, predictor, opened, report, sources_named(calibration, data, command))
    failures = []
    if fail_under is not None and evaluation.coverage < fail_under:
        failures.append(f"The coverage, {evaluation.coverage:.4f}, is under {fail_under:g}.")
    if max_size is not None and evaluation.mean_size > max_size:
        failures.append(f"The mean size, {evaluation.mean_size:.3f}, is over {max_size:g}.")
    return Evaluated(evaluation, sets, failures)
