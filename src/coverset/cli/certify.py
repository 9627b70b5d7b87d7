from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.inspect import describe
from coverset.cli.printing import exit_if_failed, print_json, say


def run(
    images: o.LabelledImages,
    model: o.Model,
    radius: o.Radius,
    output: o.Output,
    model_settings: o.ModelSettings = None,
    bands: o.Bands = None,
    kind: o.Kind = "l2",
    region: o.Region = None,
    per_band: o.PerBand = None,
    estimated: o.Estimated = False,
    sigma: Annotated[
        str | None,
        Option(help="The noise level, or one for each band. By default, tuned on a fifth of the images."),
    ] = None,
    alpha: o.Alpha = 0.1,
    by: Annotated[
        str | None, Option(help="A threshold for each: class (the default), none, group or class,group.")
    ] = None,
    method: Annotated[
        str, Option(help="votes, or a baseline: rscp, rscp-global, rscp+, bincp or rcp1.")
    ] = "votes",
    draws: o.Draws = None,
    allow_empty: o.AllowEmpty = False,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    seed: o.NoiseSeed = None,
    json: o.Json = False,
) -> None:
    """Calibrate sets that keep their coverage when chosen bands are corrupted."""
    o.check_output(output, images, model)
    threat = cs.Threat(
        radius=o.amount(radius, "--radius"),
        per_band=per_band,
        estimated=estimated,
        **o.shape(kind, bands, region),
    )
    with o.engine(engine, address, workers, gpus):
        certificate = cs.certify(
            jobs.load_model(model, model_settings, scale, precision, device),
            images,
            threat,
            alpha=alpha,
            sigma=None if sigma is None else o.amount([sigma], "--sigma"),
            by="auto" if by is None else o.division(by),
            method=method,
            draws=draws,
            allow_empty=allow_empty,
            image_bands=image_bands,
            seed=seed,
        )
    cs.save(certificate, output)
    if json:
        print_json(describe(certificate) | {"skipped": certificate.skipped})
    else:
        say(f"Certified on {len(certificate.scores)} images with {certificate.noise}, and saved {output}.")
        if certificate.tuning:
            say(f"Another {certificate.tuning.images} images were set aside for tuning.")
        say(certificate.guarantee)
    exit_if_failed(certificate.skipped)
