from typing import Annotated

from typer import Option

import coverset as cs
from coverset.certified.rules import METHODS
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.calibrate import print_fitted
from coverset.report.answers import unit_of

_SIGMA_HELP = "The noise level, or one for each band. By default, tuned on a fifth of the images."
_BY_HELP = "A threshold for each: class (the default), none, group or class,group."


def run(
    images: o.LabelledData,
    model: o.Model,
    radius: o.Radius,
    output: o.Output,
    model_settings: o.ModelSettings = None,
    threat: o.Threat = "l2",
    bands: o.Bands = None,
    region: o.Region = None,
    per_band: o.PerBand = None,
    estimated: o.Estimated = False,
    sigma: Annotated[str | None, Option(help=_SIGMA_HELP)] = None,
    alpha: o.Alpha = 0.1,
    by: Annotated[str | None, Option(help=_BY_HELP)] = None,
    method: Annotated[str, Option(help=f"votes, or a baseline: {o.others(METHODS, 'votes')}.")] = "votes",
    draws: o.Draws = None,
    allow_empty: o.AllowEmpty = False,
    allow_chance: o.AllowChance = False,
    labels: o.Labels = None,
    layer: o.Layer = None,
    labels_crs: o.LabelsCrs = None,
    window: o.Window = None,
    margin: o.Margin = None,
    resolution: o.Resolution = None,
    mask: o.Mask = None,
    min_valid: o.MinValid = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    json: o.Json = False,
) -> None:
    """Calibrate sets that keep their coverage when chosen bands are corrupted."""
    result = cs.workflows.certify(
        images,
        model=model,
        output=output,
        model_settings=model_settings,
        threat=parsing.threat(threat, bands, region, radius, per_band, estimated),
        sigma=None if sigma is None else parsing.amount([sigma], "--sigma"),
        by="auto" if by is None else parsing.division(by),
        alpha=alpha,
        method=method,
        draws=draws,
        allow_empty=allow_empty,
        allow_chance=allow_chance,
        labels=labels,
        layer=layer,
        labels_crs=labels_crs,
        window=window,
        margin=margin,
        resolution=resolution,
        mask=mask,
        min_valid=min_valid,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        precision=precision,
        device=device,
        seed=seed,
        engine=parsing.engine(engine, address, workers, gpus),
    )
    certificate = result.calibration
    assert isinstance(certificate, cs.Certificate)
    unit = unit_of(certificate)
    headline = f"Certified on {certificate.image_count} {unit}s with {certificate.noise}, and saved {output}."
    if certificate.tuning:
        headline += f" Another {certificate.tuning.images} {unit}s were set aside for tuning."
    print_fitted(result, headline, json)
