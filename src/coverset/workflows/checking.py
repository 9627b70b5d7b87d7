"""The calls behind `compare`, `sweep` and `stress`, which show how methods and certificates do."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from coverset.certified.certificate import Certificate
from coverset.certified.threat import Threat
from coverset.core import comparison
from coverset.core.errors import CoversetError, explaining_imports, naming
from coverset.core.given import By, Images
from coverset.core.paths import PathLike
from coverset.storage.destinations import Kind, check_destinations
from coverset.storage.outputs import read_outputs
from coverset.workflows.inputs import files_of, open_images
from coverset.workflows.networks import ModelSettings, ModelSource, open_model
from coverset.workflows.options import DataOptions, TableOptions, check_known, given
from coverset.workflows.predictor import Predictor

if TYPE_CHECKING:
    from coverset.certified.stress import Stress
    from coverset.certified.sweep import SweepPoint


def compare(
    data: PathLike,
    *,
    methods: Sequence[str] = comparison.DEFAULT_METHODS,
    alpha: float = 0.1,
    splits: int = 20,
    allow_empty: bool = False,
    seed: int = 0,
    report: PathLike | None = None,
    **options: Unpack[TableOptions],
) -> list[comparison.Comparison]:
    """`cs.compare` on a file of labelled outputs.

    Args:
        data: the file.
        methods, alpha, splits, allow_empty, seed: as for `cs.compare`.
        report: an HTML page to write.
        options: see `TableOptions`.

    Returns:
        A row for each method.

    Raises:
        CoversetError: the file holds no labelled outputs, or `report` is a file of another kind.
    """
    check_known(options, TableOptions)
    check_destinations([(report, Kind.REPORT)], lambda: [data])
    outputs = read_outputs(data, **given(options, TableOptions))
    with naming(data):
        rows = comparison.compare(
            outputs, methods=methods, alpha=alpha, splits=splits, allow_empty=allow_empty, seed=seed
        )
    if report:
        from coverset.report.reports import write_report

        write_report(rows, report)
    return rows


@explaining_imports()
def sweep(
    images: Images,
    *,
    model: ModelSource,
    threat: Threat,
    model_settings: ModelSettings | None = None,
    radii: Sequence[float] | None = None,
    sigmas: Sequence[float] | None = None,
    alpha: float = 0.1,
    by: By | None = "class",
    draws: int | None = None,
    precision: str = "auto",
    device: str | None = None,
    seed: int | None = None,
    **options: Unpack[DataOptions],
) -> list[SweepPoint]:
    """`cs.sweep` with a model that is named as for `infer`.

    Returns:
        A point for each sigma and radius.
    """
    from coverset.certified.sweep import sweep as sweep_images

    check_known(options, DataOptions)
    source = open_images(images, options)
    network = open_model(model, model_settings, precision, device, options)
    return sweep_images(
        network, source, threat, radii=radii, sigmas=sigmas, alpha=alpha, by=by, draws=draws, seed=seed
    )


@explaining_imports()
def stress(
    calibration: Certificate | PathLike,
    images: Images,
    *,
    steps: int = 10,
    copies: int = 4,
    model: ModelSource | None = None,
    device: str | None = None,
    seed: int | None = None,
    report: PathLike | None = None,
    **options: Unpack[DataOptions],
) -> Stress:
    """`cs.stress` with the certificate's own model.

    Args:
        calibration, model, device: as for `Predictor`.
        images, steps, copies, seed: as for `cs.stress`.
        report: an HTML page to write.
        options: see `DataOptions`.

    Returns:
        The coverage of plain and of certified sets under each condition.

    Raises:
        CoversetError: the file is not a certificate, or the images have no labels.
    """
    check_known(options, DataOptions)
    predictor = Predictor(calibration, model=model, device=device)
    if not isinstance(predictor.calibration, Certificate):
        raise CoversetError(f"{calibration} names no threat to test. Give a file made by certify.")
    from coverset.certified.stress import stress as stress_images

    source = open_images(images, options)
    check_destinations([(report, Kind.REPORT)], lambda: itertools.chain(predictor.files(), files_of(source)))
    network = predictor.network()
    result = stress_images(predictor.calibration, network, source, steps=steps, copies=copies, seed=seed)
    if report:
        from coverset.report.reports import write_report

        write_report(result, report, images=source, model=network)
    return result
