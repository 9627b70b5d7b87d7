"""The call behind `certify`."""

from typing import Unpack

from coverset.certified.amounts import Amount
from coverset.certified.threat import Threat
from coverset.core.errors import explaining_imports
from coverset.core.given import By, Images, Labels
from coverset.core.paths import PathLike
from coverset.execution.engines import Engine
from coverset.models.pixel_classifier import as_network
from coverset.storage.archive import save
from coverset.storage.destinations import Kind, check_destinations
from coverset.workflows.fitted import Fitted, chance_handler
from coverset.workflows.inputs import open_labelled_images
from coverset.workflows.networks import (
    ModelSettings,
    ModelSource,
    engine_of,
    input_files,
    open_model,
    running,
)
from coverset.workflows.options import DataOptions, check_known


@explaining_imports()
def certify(
    images: Images,
    *,
    model: ModelSource,
    threat: Threat,
    labels: Labels | PathLike | None = None,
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
        labels, output, allow_chance: as for `calibrate`.

    Returns:
        The certificate, and what was understood.

    Raises:
        CoversetError: as `cs.certify` and `calibrate` do.
    """
    from coverset.certified import fitting

    check_known(options, DataOptions)
    engine = engine_of(engine)
    files: list[object] = [images, labels]

    def check_output() -> None:
        check_destinations([(output, Kind.CALIBRATION)], lambda: input_files(files, model, model_settings))

    check_output()
    network = open_model(as_network(model), model_settings, precision, device, options)
    source = open_labelled_images(images, labels, network, options)
    files.append(source)
    check_output()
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
            on_chance=chance_handler(allow_chance),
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
