"""Options that several commands share, and the reading of their text."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import coverset as cs
from coverset.core.errors import check_choice

_AMOUNT = "One number, one for each band (0.1,0.2), or CLASS=NUMBER, repeated for each class."

CalibrationFile = Annotated[Path, Argument(help="A file made by calibrate or certify.")]
LabelledImages = Annotated[Path, Argument(help="A folder with a folder for each class, or a manifest.")]
Images = Annotated[Path, Argument(help="A folder of images, one image, or a manifest.")]
Data = Annotated[Path, Argument(help="A folder of images, a manifest, or saved outputs.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Report = Annotated[Path | None, Option(help="Also write a page to read, as one offline .html file.")]

_MODELS = (
    "timm:NAME, timm:ARCHITECTURE@CHECKPOINT, hf:NAME, py:FILE.py:FUNCTION, FILE.onnx, or a file from train."
)
Model = Annotated[str, Option(help=_MODELS)]
MaybeModel = Annotated[str | None, Option(help=f"Needed for images: {_MODELS}")]
ModelSettings = Annotated[
    Path | None,
    Option(help="A JSON file of what the model does not say: classes, bands, size, mean, std, subset."),
]
MovedModel = Annotated[
    str | None, Option(help="The calibration's model, if it has moved or is code or a pickle.")
]
Vae = Annotated[str | None, Option(help="A file made by train-vae, for RLSCP and WQLCP.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default, CUDA if there is one.")]
Precision = Annotated[str, Option(help="auto, float32 or bfloat16.")]
Scale = Annotated[float | None, Option(help="Divide images that are not 8-bit by this, such as 10000.")]
ImageBands = Annotated[
    str | None,
    Option(
        help="Names of the images' bands, in order and comma-separated, or eurosat, sentinel2-l1c or sentinel2-l2a."
    ),
]

Engine = Annotated[str, Option(help="local, or ray to spread the images over workers.")]
Address = Annotated[str | None, Option(help="A Ray cluster to join. By default a local Ray is started.")]
Workers = Annotated[int | None, Option(help="Ray workers. By default, as many as fit.")]
Gpus = Annotated[float | None, Option(help="GPUs for each Ray worker.")]

Alpha = Annotated[float, Option(help="The share of misses to allow.")]
By = Annotated[str, Option(help="A threshold for each: none, class, group or class,group.")]
AllowEmpty = Annotated[
    bool, Option("--allow-empty", help="Leave an empty set empty instead of adding the top class.")
]
NoiseSeed = Annotated[int | None, Option(help="Repeat a run. By default the noise is fresh.")]
Adapt = Annotated[
    str | None,
    Option(
        help="auto (the default) widens the sets if it finds a shift. "
        "Or none, rlscp, wqlcp, wcp, sscp, ecp, eacp, qtc or label-shift."
    ),
]
AdaptModel = Annotated[
    bool, Option("--adapt-model", help="Also adapt a copy of the model, where rehearsal says that it pays.")
]
OwnScore = Annotated[
    str | None, Option(help="py:FILE.py:FUNCTION, if the calibration was made with your own score.")
]
ClassNames = Annotated[str | None, Option(help="Class names of saved outputs, in order and comma-separated.")]
LabelRaster = Annotated[
    Path | None, Option(help="The raster of labels, if the data is a raster of probabilities.")
]

Kind = Annotated[str, Option("--threat", help="The kind of fault: l2, offset, gain, stripes or region.")]
Bands = Annotated[
    list[str] | None, Option(help="The faulty bands, by name or index from 0. By default, all.")
]
Radius = Annotated[
    list[str], Option(help=f"In the image's units; 8-bit images are 0..1. {_AMOUNT} Other classes get 0.")
]
Region = Annotated[str | None, Option(help="TOP,LEFT,HEIGHT,WIDTH in pixels.")]
PerBand = Annotated[
    bool | None, Option("--per-band/--shared", help="Whether each band has the radius to itself.")
]
Draws = Annotated[int | None, Option(help="Noisy copies of each calibration image.")]
Estimated = Annotated[
    bool, Option("--estimated", help="The amounts came from estimate-noise, so nothing is guaranteed.")
]
MatchedNoise = Annotated[
    list[str] | None, Option("--noise", help=f"Add random noise of this level to --bands. {_AMOUNT}")
]

TrainedBands = Annotated[str | None, Option(help="Train on these bands only, by name and comma-separated.")]
Size = Annotated[
    int | None, Option(help="Resize to this side. By default the first image's size, up to 224.")
]
LearningRate = Annotated[float | None, Option(help="By default, chosen for the network.")]
Seed = Annotated[int, Option(help="Seeds everything that is random.")]


def numbers(text: str, option: str, kind: type = float) -> list[Any]:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        whole = "whole " if kind is int else ""
        raise cs.CoversetError(f"{option} takes {whole}numbers separated by commas, not {text!r}.") from None


def amount(texts: list[str], option: str) -> Any:
    """Read 0.5, or 0.1,0.2, or Forest=0.5 River=0.25, the last also joined by commas."""
    found: dict[str | None, list[float]] = {}
    for text in texts:
        name = None
        for part in text.split(","):
            if "=" in part:
                name, _, part = (piece.strip() for piece in part.rpartition("="))
                if name in found:
                    raise cs.CoversetError(f"{option} names class {name!r} twice. Give it once.")
            found.setdefault(name, []).extend(numbers(part, option))
    if None in found and len(texts) + len(found) > 2:
        raise cs.CoversetError(f"Give {option} once for all classes, or as CLASS=NUMBER for each class.")
    values = {name: each if len(each) > 1 else each[0] for name, each in found.items()}
    return values.get(None, values)


def shape(kind: str, bands: list[str] | None, region: str | None) -> dict[str, Any]:
    """The arguments that `Threat` and `Noise` share."""
    return {
        "kind": kind,
        "bands": [band.strip() for text in bands for band in text.split(",")] if bands else None,
        "region": None if region is None else numbers(region, "--region", int),
    }


def division(by: str) -> Any:
    ways = [way.strip() for way in by.split(",")]
    if by != "none" and (
        ways[0] not in ("class", "cluster", "rc3p", "group") or ways[1:] not in ([], ["group"])
    ):
        raise cs.CoversetError(
            f"--by takes none, class, cluster, rc3p, group, or a pair such as class,group, not {by!r}."
        )
    return None if by == "none" else ways[0] if len(set(ways)) == 1 else tuple(ways)


def refuse_unused(reason: str, **given: Any) -> None:
    """No option is accepted and then ignored."""
    if unused := [f"--{name.replace('_', '-')}" for name, value in given.items() if value is not None]:
        raise cs.CoversetError(f"{' and '.join(unused)} would have no effect {reason}. Leave that out.")


def check_output(output: Path, *inputs: Path | str | None) -> None:
    """Refuse a bad destination before the work, and never write over an input."""
    from coverset.core.paths import check_writable

    target = check_writable(output)
    if any(path and Path(path).expanduser().resolve() == target for path in inputs):
        raise cs.CoversetError(f"{output} is also an input of this command. Write to another file.")


def check_report(report: Path | None, *others: Path | None) -> None:
    from coverset.report.style import check_report_path

    if report:
        check_report_path(report)
        check_output(report, *others)


def engine(
    name: str, address: str | None, workers: int | None, gpus: float | None
) -> AbstractContextManager[Any]:
    check_choice("engine", name, ("local", "ray"))
    if name == "ray":
        return cs.Ray(address, workers=workers, gpus=gpus or 0)
    refuse_unused("without --engine ray", address=address, workers=workers, gpus=gpus)
    return nullcontext()
