from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.inspect import describe
from coverset.cli.printing import exit_if_failed, print_json, say


def run(
    data: o.Data,
    output: o.Output,
    model: o.MaybeModel = None,
    vae: o.Vae = None,
    alpha: o.Alpha = 0.1,
    score: Annotated[str, Option(help="lac, aps, raps or naive.")] = "lac",
    by: o.By = "none",
    allow_empty: o.AllowEmpty = False,
    classes: Annotated[
        str | None, Option(help="Class names of saved outputs, in order and comma-separated.")
    ] = None,
    noise: o.MatchedNoise = None,
    bands: o.Bands = None,
    estimated: o.Estimated = False,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> None:
    """Calibrate on labelled images, or on their saved outputs."""
    from coverset.core.threshold import check_alpha
    from coverset.io.tables import saved_outputs

    o.check_output(output, data, model, vae)
    settings = {"alpha": check_alpha(alpha), "score": cs.Score(score), "by": o.division(by)}
    if not noise:
        o.refuse_unused("without --noise", bands=bands, estimated=estimated or None)
    if model is None:
        outputs = saved_outputs(
            data, None, [name.strip() for name in classes.split(",")] if classes else None
        )
        if outputs is None:
            raise cs.CoversetError(f"{data} holds images, so name the model to run on them with --model.")
        asked = None if precision == "auto" else precision
        o.refuse_unused(
            "on saved outputs",
            vae=vae,
            noise=noise,
            image_bands=image_bands,
            scale=scale,
            precision=asked,
            device=device,
        )
    else:
        o.refuse_unused("with a model, which has its own", classes=classes)
        network = cs.load_model(model, scale=scale, precision=precision, device=device)
        judge = cs.load_vae(vae, scale=scale, precision=precision, device=device) if vae else None
        added = (
            cs.Noise(sigma=o.amount(noise, "--noise"), estimated=estimated, **o.shape("l2", bands, None))
            if noise
            else None
        )
        images = jobs.open_images(data, network, labelled=True)
        outputs = cs.infer(
            network, images, vae=judge, image_bands=image_bands, noise=added, seed=seed if added else None
        )
    calibration = cs.calibrate(outputs, allow_empty=allow_empty, seed=seed, **settings)
    cs.save(calibration, output)
    if json:
        print_json(describe(calibration) | {"skipped": outputs.skipped})
    else:
        say(f"Calibrated on {len(calibration.scores)} images and saved {output}.", calibration.guarantee)
    exit_if_failed(outputs.skipped)
