"""Steps that several commands share: from paths and options to outputs and sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import coverset as cs
from coverset.cli.options import refuse_unused
from coverset.core.provenance import ModelRecord

if TYPE_CHECKING:
    from coverset.robust.certificate import Certificate
    from coverset.vision.model import Model


def load_calibration(path: Path) -> "cs.Calibration | Certificate":
    loaded = cs.load(path)
    if isinstance(loaded, cs.Outputs):
        raise cs.CoversetError(f"{path} holds a model's outputs. Make a calibration of them with calibrate.")
    return loaded


def open_images(path: Path, model: "Model", labelled: bool) -> Any:
    from coverset.io.sources import open_source
    from coverset.vision.inference import check_labelled

    source = open_source(path)
    if labelled:
        check_labelled(model, source)
    return source


def reload(
    record: ModelRecord | None, role: str, source: str | None, calibration: Path, device: str | None
) -> "Model":
    if record is None and source is None:
        raise cs.CoversetError(
            f"{calibration} was made from saved outputs and names no model. Give saved outputs, or --model."
        )
    if record is None:
        return cs.load_model(str(source), device=device)
    from coverset.vision import loading

    return loading.reload(record, role, source, calibration.parent, device)


def make_sets(
    path: Path,
    data: Path,
    *,
    labelled: bool,
    adapt: str,
    alpha: float | None,
    model: str | None,
    vae: str | None,
    image_bands: str | None,
    device: str | None,
    seed: int | None,
) -> tuple[cs.PredictionSets, dict[str, Any]]:
    """The sets of `predict` and `evaluate`, and figures on how they were made."""
    from coverset.io.tables import saved_outputs

    calibration = load_calibration(path)
    calibration = calibration if alpha is None else calibration.with_alpha(alpha)
    outputs = saved_outputs(data, calibration.classes)
    if not isinstance(calibration, cs.Calibration):
        refuse_unused(
            "on a certificate, which adapting would void", adapt=None if adapt == "none" else adapt, vae=vae
        )
        if outputs is not None:
            raise cs.CoversetError(f"Certified sets need the images, but {data} holds saved outputs.")
        network = reload(calibration.model, "classifier", model, path, device)
        sets = calibration.predict(
            network, open_images(data, network, labelled), image_bands=image_bands, seed=seed
        )
        return sets, {"mean_passes": float(sets.passes.mean())} if sets.passes is not None and len(
            sets
        ) else {}

    refuse_unused("without a certificate", seed=seed)
    if outputs is None:
        from coverset.shift import check_adaptable

        if adapt != "none":
            check_adaptable(calibration, adapt)
        if calibration.vae is None:
            refuse_unused("on a calibration that was made without a VAE", vae=vae)
        network = reload(calibration.model, "classifier", model, path, device)
        judge = reload(calibration.vae, "vae", vae, path, device) if calibration.vae else None
        outputs = cs.infer(network, open_images(data, network, labelled), vae=judge, image_bands=image_bands)
    else:
        refuse_unused("on saved outputs", model=model, vae=vae, image_bands=image_bands, device=device)
    if labelled and outputs.labels is None:
        raise cs.CoversetError(outputs.why_unlabelled or f"{data} has no labels.")
    if adapt != "none":
        calibration = calibration.adapt(outputs, method=adapt)
    adaptation = calibration.adaptation
    figures = {"adaptation": {"method": adaptation.method, **adaptation.diagnostics}} if adaptation else {}
    return calibration.predict(outputs), figures
