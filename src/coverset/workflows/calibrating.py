"""The call behind `calibrate`: from a user's data to a saved file."""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Unpack

from coverset.certified.threat import Noise
from coverset.core.calibration import Calibration
from coverset.core.chance import at_chance, multilabel_at_chance
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, check_count, explaining_imports, naming, refuse_unused, warn
from coverset.core.fitting import Recipe
from coverset.core.given import By, Images, Labels, ModelOutputs
from coverset.core.multilabel import MultiLabelCalibration, calibrate_multilabel
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.scores import Score, ScoreFunction
from coverset.data.sources import Source
from coverset.execution import inference
from coverset.models.network import Network
from coverset.models.pixel_classifier import as_network
from coverset.storage.archive import save
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.sample_sheet import as_drawn
from coverset.workflows.fitted import Fitted, chance_handler, understood
from coverset.workflows.inputs import (
    as_path,
    holds_images,
    is_raster,
    names_one_scene,
    open_labelled_images,
    open_outputs,
)
from coverset.workflows.networks import (
    ModelSettings,
    ModelSource,
    input_files,
    open_model,
    open_vae,
    own_function,
)
from coverset.workflows.options import (
    DataOptions,
    ImageOptions,
    PredictOptions,
    SceneOptions,
    check_known,
    given,
)
from coverset.workflows.outputs import outputs_of
from coverset.workflows.predictor import AnyCalibration, Predictor
from coverset.workflows.recalibrating import drawn_sheet, recalibrated

_DEFAULT_ALPHA = 0.1


@explaining_imports()
def calibrate(
    data: Images | ModelOutputs,
    *,
    output: PathLike | None = None,
    model: ModelSource | None = None,
    model_settings: ModelSettings | None = None,
    vae: ModelSource | None = None,
    witness: str = "auto",
    labels: Labels | PathLike | None = None,
    from_: AnyCalibration | PathLike | None = None,
    alpha: float | None = None,
    max_error: float | None = None,
    confidence: float | None = None,
    score: str | Score | ScoreFunction | None = None,
    by: By | None = None,
    delta: float | None = None,
    weighted: bool = False,
    multilabel: bool = False,
    allow_empty: bool = False,
    allow_chance: bool = False,
    rehearse: int | None = None,
    adapt_model: bool = False,
    noise: Noise | None = None,
    precision: str = "auto",
    device: str | None = None,
    seed: int = 0,
    **options: Unpack[DataOptions],
) -> Fitted:
    """Calibrate on labelled images or saved outputs. On images, also run a witness for `predict` to adapt by.

    Args:
        data: images or a scene, which need a `model`; saved outputs; or a raster of probabilities.
        output: the file to write.
        model, model_settings, vae, witness, precision, device, options: as for `infer`.
        labels: each image's class if the data does not say. For a scene or a raster of probabilities, a file
            of points or polygons; for the latter, a raster of labels will also do.
        from_: an old calibration, to learn from along with these labels. See `cs.recalibrate`. It names the model.
        alpha, max_error, confidence, score, by, delta, allow_empty, seed: as for `cs.calibrate`.
        weighted: use the weight column of saved outputs.
        multilabel: images have several classes. See `cs.calibrate_multilabel`.
        allow_chance: go on even if the model is no better than chance.
        rehearse, adapt_model: the passes of `cs.rehearse`, and its option. By default there is no rehearsal,
            or one of 5,000 passes with `adapt_model`.
        noise: as for `cs.infer`.

    Returns:
        The calibration, and what was understood.

    Raises:
        CoversetError: the labels do not fit the model, the model is at chance, an option would have no effect,
            or `output` is an input or a file of another kind.
    """
    check_known(options, DataOptions)
    if from_ is not None:
        own = {
            "score": score,
            "by": by,
            "delta": delta,
            "weighted": weighted,
            "multilabel": multilabel,
            "noise": noise,
        }
        fixed = {"model_settings": model_settings, "precision": precision != "auto", "vae": vae}
        refuse_unused("with `from_=`", rehearse=rehearse or None, adapt_model=adapt_model, **own, **fixed)
        predictor = Predictor(from_, model=model, device=device)
        reading: PredictOptions = {**options, "labels": labels, "witness": witness}
        aims = {
            "alpha": alpha,
            "allow_empty": allow_empty or None,
            "max_error": max_error,
            "confidence": confidence,
        }
        return recalibrated(predictor, data, output, reading, **aims)
    if multilabel:
        unused: dict[str, object] = {
            "max_error": max_error,
            "score": score,
            "by": by,
            "delta": delta,
            "weighted": weighted,
            "vae": vae,
            "noise": noise,
        }
        refuse_unused("with `multilabel=True`", **unused)
    recipe = Recipe(
        alpha=_DEFAULT_ALPHA if alpha is None else alpha,
        max_error=max_error,
        confidence=confidence,
        score=own_function(score) or "lac",
        by=by,
        delta=delta,
        allow_empty=allow_empty,
        seed=seed,
    )
    # Only calibrated sets of one label each are adapted, from clean images. Rehearsal needs torch.
    adaptable = not (noise or multilabel) and (recipe.score is None or recipe.score.calibrated)
    if model is None or not adaptable:
        refuse_unused("where nothing is adapted or no model runs", witness=witness not in ("auto", "none"))
    can_rehearse = model is not None and rehearse != 0 and adaptable and find_spec("torch") is not None
    if not can_rehearse:
        refuse_unused("where nothing is rehearsed", rehearse=rehearse or None, adapt_model=adapt_model)
    rehearses = rehearse not in (None, 0) or adapt_model
    files: list[object] = [data, labels]

    def check_output() -> None:
        check_destinations(
            [(output, Kind.CALIBRATION)], lambda: input_files(files, model, model_settings, vae)
        )

    check_output()
    if model is None:
        unused = {"model_settings": model_settings, "vae": vae, "noise": noise, "device": device}
        refuse_unused("on saved outputs", precision=precision != "auto", **unused)
        outputs = _saved_outputs(data, labels, options, seed)
    else:
        refuse_unused("with a model", weighted=weighted)
        network = open_model(as_network(model), model_settings, precision, device, options)
        source = open_labelled_images(data, labels, network, options)
        if source.scene_record:
            refuse_unused(
                "on a scene's labels",
                multilabel=multilabel,
                rehearse=rehearse or None,
                adapt_model=adapt_model,
            )
        files.append(source)
        check_output()
        sheet = drawn_sheet(data, options)
        _check_job(network, source, recipe, rehearse if rehearses else None)
        autoencoder = open_vae(vae, network, precision, device)
        outputs = outputs_of(
            network,
            source,
            vae=autoencoder,
            witness=witness if adaptable else None,
            noise=noise,
            seed=seed if noise else None,
        )
        outputs = as_drawn(outputs, sheet) if sheet else outputs

    with naming(as_path(data) or ""):
        calibration = _fit(outputs, recipe, multilabel, weighted, chance_handler(allow_chance))
    if rehearses and isinstance(calibration, Calibration):
        from coverset.shift import image_rehearsal

        passes = rehearse or image_rehearsal.MOST_PASSES
        calibration = image_rehearsal.rehearse(
            calibration, network, source, passes=passes, adapt_model=adapt_model
        )
    if output is not None:
        save(calibration, output)
    return understood(calibration, outputs)


def _saved_outputs(data: Any, labels: Labels | PathLike | None, options: DataOptions, seed: int) -> Outputs:
    label_raster = as_path(labels)
    used = dict.fromkeys(("nodata", "layer", "labels_crs") if label_raster else ())
    refuse_unused(
        "on saved outputs", **{**given(options, ImageOptions), **given(options, SceneOptions), **used}
    )
    if names_one_scene(data) or (label_raster and not is_raster(as_path(data))):
        raise CoversetError(
            f"{as_path(data) or 'The data'} is taken for a scene, so name its model with `model=`."
        )
    path = as_path(data)
    if path is not None:
        outputs = open_outputs(path, options, label_raster, None, seed)
    else:
        outputs = None if holds_images(data) else as_outputs(data, options.get("classes"))
    if outputs is None:
        raise CoversetError(
            f"{path or 'The data'} holds images, so name the model to run on them with `model=`. "
            "For a raster of probabilities, give `labels=`."
        )
    if labels is None or isinstance(labels, str | os.PathLike):
        return outputs
    return replace(outputs, labels=outputs.true_classes(labels))


def _check_job(network: Network, source: Source, recipe: Recipe, rehearsal_passes: int | None) -> None:
    """Refuse what could otherwise fail only after the model has run."""
    inference.check_labelled(network, source)
    recipe.check_fits(len(source), source.groups)
    if rehearsal_passes is not None:
        from coverset.shift.image_rehearsal import FEWEST_PASSES

        check_count("`rehearse=`, unless it is 0,", rehearsal_passes, least=FEWEST_PASSES)


def _fit(
    outputs: Outputs,
    recipe: Recipe,
    multilabel: bool,
    weighted: bool,
    on_chance: Callable[[str | None], None],
) -> Calibration | MultiLabelCalibration:
    if multilabel:
        found = calibrate_multilabel(outputs, alpha=recipe.alpha, allow_empty=recipe.allow_empty)
        on_chance(multilabel_at_chance(outputs))
        return found
    if weighted and outputs.signals.weight is None:
        raise CoversetError("`weighted=True` needs saved outputs with a column called weight.")
    calibration = recipe.fit(outputs, weights=outputs.signals.weight if weighted else None)
    on_chance(at_chance(calibration))
    warn(calibration.shortfall)
    return calibration
