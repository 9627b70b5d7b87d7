"""The calls behind `infer`, `calibrate` and `certify`: from a user's data to a saved file."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from coverset.certified.amounts import Amount
from coverset.certified.threat import Noise, Threat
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
from coverset.data.sheets import SUFFIXES
from coverset.data.sources import Source
from coverset.execution import inference
from coverset.execution.engines import Engine
from coverset.models.network import Network
from coverset.storage.archive import save
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.sample_sheet import as_drawn
from coverset.workflows.inputs import as_path, files_of, holds_images, open_images, open_outputs
from coverset.workflows.networks import (
    ModelSettings,
    ModelSource,
    engine_of,
    network_files,
    open_model,
    open_vae,
    own_function,
    running,
)
from coverset.workflows.options import DataOptions, ImageOptions, check_known, given
from coverset.workflows.predicting import journal_for
from coverset.workflows.predictor import AnyCalibration, Predictor
from coverset.workflows.recalibrating import drawn_sheet, recalibrated

_DEFAULT_ALPHA = 0.1
# The mean set size that is reported comes from at most this many outputs.
_SIZE_SAMPLE_VALUES = 1 << 22


class Inferred(NamedTuple):
    """The result of `infer`, with the number of chunks that an earlier run had finished."""

    outputs: Outputs
    resumed_chunks: int


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The result of `calibrate` or `certify`, with what was understood of the data.

    Attributes:
        images_read: those that had outputs. Some may have been left out or set aside for tuning.
        accuracy: how often the top class is a true one, on the calibration images.
        mean_size: of the sets on the calibration images.
    """

    calibration: AnyCalibration
    images_read: int
    accuracy: float
    mean_size: float
    skipped: dict[str, str]


@explaining_imports()
def infer(
    images: Images,
    *,
    model: ModelSource,
    output: PathLike,
    model_settings: ModelSettings | None = None,
    vae: ModelSource | None = None,
    witness: str = "auto",
    precision: str = "auto",
    device: str | None = None,
    engine: Engine | str | None = None,
    **options: Unpack[DataOptions],
) -> Inferred:
    """Run a model over images and save its outputs. A job that was stopped resumes when it is run again.

    Args:
        images, engine: as for `cs.infer`.
        model, vae, precision, device: as for `cs.load_model`, or a model that is loaded.
        output: the file to write.
        witness: "auto", "timm:NAME" or "none". It runs on up to 1,000 of the images, for `predict` to adapt by.
        model_settings: the settings of `cs.load_model`, or a JSON file of them.
        options: see `DataOptions`.

    Returns:
        The outputs.

    Raises:
        CoversetError: as `cs.infer` does; or `output` is an input, or a file of another kind.
    """
    check_known(options, DataOptions)
    if Path(output).suffix.lower() in (*SUFFIXES, ".npy", ".npz"):
        raise CoversetError(
            f"infer writes coverset's own format, not {Path(output).suffix}. "
            f"Use a name such as {Path(output).stem}.out."
        )
    engine = engine_of(engine)
    source = open_images(images, options)
    check_destinations(
        [(output, Kind.OUTPUTS)], lambda: _inputs([images, source], model, model_settings, vae)
    )
    network = open_model(model, model_settings, precision, device, options)
    autoencoder = open_vae(vae, network, precision, device)
    with running(engine), journal_for(output) as journal:
        outputs = inference.infer(
            network, source, vae=autoencoder, witness=witness, journal=journal, engine=engine
        )
        save(outputs, output)
    return Inferred(outputs, journal.resumed if journal else 0)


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
        data: images, which need a `model`; saved outputs; or a raster of probabilities.
        output: the file to write.
        model, model_settings, vae, witness, precision, device, options: as for `infer`.
        labels: each image's class if the data does not say, or the raster of labels.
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
        return _understood(
            *recalibrated(
                predictor,
                data,
                output,
                {**options, "labels": labels, "witness": witness},
                alpha=alpha,
                allow_empty=allow_empty or None,
                max_error=max_error,
                confidence=confidence,
            )
        )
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
        check_destinations([(output, Kind.CALIBRATION)], lambda: _inputs(files, model, model_settings, vae))

    check_output()
    if model is None:
        unused = {"model_settings": model_settings, "vae": vae, "noise": noise, "device": device}
        refuse_unused("on saved outputs", precision=precision != "auto", **unused)
        outputs = _saved_outputs(data, labels, options, seed)
    else:
        refuse_unused("with a model", weighted=weighted, labels=as_path(labels))
        network = open_model(model, model_settings, precision, device, options)
        source = open_images(data, options, labels)
        files.append(source)
        check_output()
        sheet = drawn_sheet(data, options)
        _check_job(network, source, recipe, rehearse if rehearses else None)
        autoencoder = open_vae(vae, network, precision, device)
        outputs = inference.infer(
            network,
            source,
            vae=autoencoder,
            witness=witness if adaptable else None,
            noise=noise,
            seed=seed if noise else None,
        )
        outputs = as_drawn(outputs, sheet) if sheet else outputs

    with naming(as_path(data) or ""):
        calibration = _fit(outputs, recipe, multilabel, weighted, _on_chance(allow_chance))
    if rehearses and isinstance(calibration, Calibration):
        from coverset.shift import image_rehearsal

        passes = rehearse or image_rehearsal.MOST_PASSES
        calibration = image_rehearsal.rehearse(
            calibration, network, source, passes=passes, adapt_model=adapt_model
        )
    if output is not None:
        save(calibration, output)
    return _understood(calibration, outputs)


@explaining_imports()
def certify(
    images: Images,
    *,
    model: ModelSource,
    threat: Threat,
    output: PathLike | None = None,
    model_settings: ModelSettings | None = None,
    sigma: Amount = None,
    alpha: float = 0.1,
    by: By | None = "auto",
    method: str = "votes",
    draws: int | None = None,
    allow_empty: bool = False,
    allow_chance: bool = False,
    precision: str = "auto",
    device: str | None = None,
    engine: Engine | str | None = None,
    seed: int | None = None,
    **options: Unpack[DataOptions],
) -> Fitted:
    """Certify sets against a threat, and save the certificate.

    Args:
        images, threat, sigma, alpha, by, method, draws, allow_empty, engine, seed: as for `cs.certify`.
        model, model_settings, precision, device, options: as for `infer`.
        output, allow_chance: as for `calibrate`.

    Returns:
        The certificate, and what was understood.

    Raises:
        CoversetError: as `cs.certify` and `calibrate` do.
    """
    from coverset.certified import fitting

    check_known(options, DataOptions)
    engine = engine_of(engine)
    source = open_images(images, options)
    check_destinations([(output, Kind.CALIBRATION)], lambda: _inputs([images, source], model, model_settings))
    network = open_model(model, model_settings, precision, device, options)
    with running(engine):
        certificate = fitting.certify(
            network,
            source,
            threat,
            alpha=alpha,
            sigma=sigma,
            by=by,
            method=method,
            draws=draws,
            allow_empty=allow_empty,
            seed=seed,
            engine=engine,
            on_chance=_on_chance(allow_chance),
        )
    if output is not None:
        save(certificate, output)
    return Fitted(
        calibration=certificate,
        images_read=len(source) - len(certificate.skipped),
        accuracy=certificate.plain.accuracy,
        mean_size=certificate.mean_size or 0.0,
        skipped=certificate.skipped,
    )


def _inputs(data: list[object], *networks: object) -> Iterator[PathLike]:
    return itertools.chain(network_files(*networks), *map(files_of, data))


def _on_chance(allowed: bool) -> Callable[[str | None], None]:
    def stop(message: str | None) -> None:
        if message:
            raise CoversetError(f"{message} To go on regardless, give `allow_chance=True`.")

    return warn if allowed else stop


def _saved_outputs(data: Any, labels: Labels | PathLike | None, options: DataOptions, seed: int) -> Outputs:
    label_raster = as_path(labels)
    unused = {**given(options, ImageOptions), **({"nodata": None} if label_raster else {})}
    refuse_unused("on saved outputs", **unused)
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


def _understood(calibration: Calibration | MultiLabelCalibration, outputs: Outputs) -> Fitted:
    if isinstance(calibration, Calibration) and calibration.learner:
        # It has learnt these images' labels, so they are judged by their leave-one-out logits.
        groups = calibration.partition.groups
        own = None if groups is None else groups[calibration.cells[calibration.sample_rows]]
        signals = calibration.signals.rows(calibration.sample_rows)
        some = Outputs(calibration.sample, groups=own, signals=signals, learnt_by=calibration.learner.key)
    else:
        some = outputs[:: 1 + outputs.logits.size // _SIZE_SAMPLE_VALUES]
    sets = calibration.predict(some)
    if isinstance(calibration, Calibration):
        accuracy = calibration.accuracy
    else:
        accuracy = float(some.true_classes()[np.arange(len(some)), sets.top].mean())
    return Fitted(
        calibration=calibration,
        images_read=len(outputs),
        accuracy=accuracy,
        mean_size=float(sets.sizes.mean()),
        skipped=outputs.skipped,
    )
