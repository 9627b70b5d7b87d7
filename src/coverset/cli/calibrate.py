from importlib.util import find_spec
from typing import Annotated, Any

from typer import Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.inspect import describe
from coverset.cli.printing import exit_if_failed, print_json, say

_SCORES = "lac (the default), aps, raps, saps, margin, topk, prior, naive, auto, or py:FILE.py:FUNCTION."


def run(
    data: o.Data,
    output: o.Output,
    model: o.MaybeModel = None,
    model_settings: o.ModelSettings = None,
    vae: o.Vae = None,
    labels: o.LabelRaster = None,
    alpha: o.Alpha = 0.1,
    score: Annotated[str | None, Option(help=_SCORES)] = None,
    temperature: Annotated[str | None, Option(help="Divide the logits by this, or auto to fit it.")] = None,
    penalty: Annotated[float | None, Option(help="The penalty for each rank, in raps and saps.")] = None,
    randomize: Annotated[
        bool | None, Option("--randomize/--deterministic", help="For aps, raps, saps and topk.")
    ] = None,
    by: Annotated[
        str,
        Option(
            help="A threshold for each: none, class, cluster, rc3p, group, or a pair such as class,group."
        ),
    ] = "none",
    delta: Annotated[
        float | None, Option(help="Hold the coverage with probability 1 - delta, not on average.")
    ] = None,
    weighted: Annotated[bool, Option("--weighted", help="Use the weight column of saved outputs.")] = False,
    multilabel: Annotated[
        bool, Option("--multilabel", help="Images have several classes, joined by | in the table.")
    ] = False,
    allow_empty: o.AllowEmpty = False,
    classes: o.ClassNames = None,
    rehearse: Annotated[
        int | None,
        Option(help="Extra passes on spoiled images, which teach predict to adapt: 5000 by default, or 0."),
    ] = None,
    adapt_model: Annotated[
        bool, Option("--adapt-model", help="Rehearse for predict --adapt-model, in three times the passes.")
    ] = False,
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

    o.check_output(output, data, model, vae, labels)
    settings: dict[str, Any] = {"alpha": check_alpha(alpha), "allow_empty": allow_empty}
    shaping = {"temperature": temperature, "penalty": penalty, "randomize": randomize}
    if multilabel:
        o.refuse_unused(
            "with --multilabel", score=score, by=o.division(by), delta=delta, vae=vae, noise=noise, **shaping
        )
    else:
        settings |= {
            "score": _score(score or "lac", shaping),
            "by": o.division(by),
            "delta": delta,
            "seed": seed,
        }
    if not noise:
        o.refuse_unused("without --noise", bands=bands, estimated=estimated or None)
    # Rehearsal spoils clean images with torch, to adapt calibrated sets of one label each.
    can_rehearse = (
        model and rehearse != 0 and not (noise or multilabel or score == "naive") and find_spec("torch")
    )
    if not can_rehearse:
        o.refuse_unused(
            "where nothing is rehearsed", rehearse=rehearse or None, adapt_model=adapt_model or None
        )

    if model is None:
        unused = {"vae": vae, "noise": noise, "image_bands": image_bands, "scale": scale, "device": device}
        o.refuse_unused(
            "on saved outputs",
            model_settings=model_settings,
            precision=None if precision == "auto" else precision,
            **unused,
        )
        outputs = _saved(data, labels, jobs.class_names(classes), seed)
    else:
        o.refuse_unused("with a model", classes=classes, labels=labels)
        network = jobs.load_model(model, model_settings, scale, precision, device)
        added = noise and cs.Noise(
            sigma=o.amount(noise, "--noise"), estimated=estimated, **o.shape("l2", bands, None)
        )
        images, judge = (
            jobs.open_images(data, network, labelled=True),
            jobs.load_vae(vae, network, precision, device),
        )
        outputs = cs.infer(
            network,
            images,
            vae=judge,
            image_bands=image_bands,
            noise=added or None,
            seed=seed if added else None,
        )
    if weighted:
        if multilabel or "weight" not in outputs.signals:
            raise cs.CoversetError(
                "--weighted needs saved outputs with a column called weight, and one label each."
            )
        settings["weights"] = outputs.signals["weight"]
    calibration: Any = (cs.calibrate_multilabel if multilabel else cs.calibrate)(outputs, **settings)
    if can_rehearse:
        passes = {} if rehearse is None else {"passes": rehearse}
        calibration = cs.rehearse(
            calibration, network, images, adapt_model=adapt_model, image_bands=image_bands, **passes
        )
    cs.save(calibration, output)
    facts = describe(calibration)
    if json:
        print_json(facts | {"skipped": outputs.skipped})
    else:
        tuned = f" with the {facts['score']} score" if score == "auto" else ""
        among = f" of {len(outputs)}" * (facts["images"] < len(outputs))
        say(
            f"Calibrated on {facts['images']}{among} images{tuned}, and saved {output}.",
            calibration.guarantee,
        )
    exit_if_failed(outputs.skipped)


def _score(name: str, shaping: dict[str, Any]) -> Any:
    if name == "auto":
        o.refuse_unused("with --score auto, which chooses that", **shaping)
        return name
    options = {option: value for option, value in shaping.items() if value is not None}
    if options.get("temperature", "auto") != "auto":
        options["temperature"] = o.amount([options["temperature"]], "--temperature")
    return (
        cs.Score("custom", function=jobs.own_score(name), **options)
        if name.startswith("py:")
        else cs.Score(name, **options)
    )


def _saved(data: Any, labels: Any, classes: Any, seed: int) -> cs.Outputs:
    from coverset.storage.outputs import saved_outputs

    outputs = (
        cs.read_pixels(data, labels, classes=classes, seed=seed)
        if labels
        else saved_outputs(data, None, classes)
    )
    if outputs is None:
        raise cs.CoversetError(
            f"{data} holds images, so name the model to run on them with --model. "
            "For a raster of probabilities, give --labels."
        )
    return outputs
