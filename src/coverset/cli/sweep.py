from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import print_json, print_table, say


def run(
    images: o.LabelledImages,
    model: o.Model,
    radius: o.Radius,
    model_settings: o.ModelSettings = None,
    threat: o.Threat = "l2",
    bands: o.Bands = None,
    region: o.Region = None,
    per_band: o.PerBand = None,
    radii: Annotated[
        str | None, Option(help="Values for the largest radius. By default, half to twice --radius.")
    ] = None,
    sigmas: Annotated[
        str | None, Option(help="Noise levels to try. By default, half to twice --radius.")
    ] = None,
    alpha: o.Alpha = 0.1,
    by: o.By = "class",
    draws: o.Draws = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    json: o.Json = False,
) -> None:
    """Show the coverage and size of certified sets over radius and sigma."""
    points = cs.workflows.sweep(
        images,
        threat=parsing.threat(threat, bands, region, radius, per_band),
        radii=None if radii is None else parsing.numbers(radii, "--radii"),
        sigmas=None if sigmas is None else parsing.numbers(sigmas, "--sigmas"),
        by=parsing.division(by),
        model=model,
        model_settings=model_settings,
        alpha=alpha,
        draws=draws,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        precision=precision,
        device=device,
        seed=seed,
    )
    if json:
        print_json({"points": points})
        return
    print_table(
        ["radius", "sigma", "radius/sigma", "coverage", "mean size", "passes"],
        [vars(p).values() for p in points],
        len(points),
    )
    say("", "Coverage is on clean images. If you choose sigma from this table, certify on other images.")
