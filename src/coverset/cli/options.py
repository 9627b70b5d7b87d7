"""Options that several commands share. The lists in their help come from the registries."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coverset.certified.threats import THREAT_KINDS
from coverset.core.adaptation import ADAPTERS
from coverset.core.bands import PRESETS


def others(names: Iterable[str], *left_out: str) -> str:
    """The names for a help text, but for those that it has already explained."""
    return ", ".join(name for name in names if name not in left_out)


_AMOUNT = "One number, one for each band (0.1,0.2), or CLASS=NUMBER, repeated for each class."

CalibrationFile = Annotated[Path, Argument(help="A file made by calibrate or certify.")]
LabelledImages = Annotated[Path, Argument(help="A folder with a folder for each class, or a manifest.")]
Images = Annotated[Path, Argument(help="A folder of images, one image, or a manifest.")]
# A scene may be a URL, which a Path would spoil.
_SCENE = "a scene: a raster, a URL, a Sentinel-2 or Landsat product, or a folder of band files"
LabelledData = Annotated[
    str, Argument(help=f"A folder with a folder for each class, a manifest, or {_SCENE}.")
]
Data = Annotated[Path, Argument(help="A folder of images, a manifest, or saved outputs.")]
DataOrScene = Annotated[str, Argument(help=f"A folder of images, a manifest, saved outputs, or {_SCENE}.")]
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
Witness = Annotated[
    str, Option(help="A second network that helps to adapt to a shift: auto (DINOv2-S), timm:NAME or none.")
]
NoWitness = Annotated[str | None, Option(help="none does without the calibration's witness.")]
MaxError = Annotated[
    float | None, Option(help="Accept some answers, which are wrong at most this often, such as 0.02.")
]
Confidence = Annotated[float | None, Option(help="The chance that --max-error is kept: 0.9 by default.")]
TablePrefix = Annotated[str, Option(help="What predict put before each id, if the table's ids lack it.")]
Vae = Annotated[str | None, Option(help="A file made by train-vae, for RLSCP and WQLCP.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default, CUDA if there is one.")]
Precision = Annotated[str, Option(help="auto, float32, bfloat16, or int8 for a CPU without bfloat16.")]
Scale = Annotated[float | None, Option(help="Divide images that are not 8-bit by this, such as 10000.")]
Offset = Annotated[
    float | None, Option(help="Add this to them first: -1000 for Sentinel-2 products made since 2022.")
]
Nodata = Annotated[float | None, Option(help="The value of missing pixels, if the files do not say.")]
ImageBands = Annotated[
    str | None,
    Option(help=f"Names of the images' bands, in order and comma-separated, or {others(PRESETS)}."),
]
LabelColumn = Annotated[str | None, Option(help="The column of true labels, if a table is ambiguous.")]
IdColumn = Annotated[str | None, Option(help="The column of ids, if a table is ambiguous.")]
OutputsKind = Annotated[
    str | None, Option("--kind", help="logits or probabilities, if the values of saved outputs do not tell.")
]
AllowChance = Annotated[
    bool, Option("--allow-chance", help="Go on even if the model is no better than chance.")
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
        help="auto (the default) widens the sets if it finds a shift, and none only tests for one. "
        f"Or {others(ADAPTERS, 'auto')}, or py:FILE.py:FUNCTION."
    ),
]
AdaptModel = Annotated[
    bool, Option("--adapt-model", help="Also adapt a copy of the model, where rehearsal says that it pays.")
]
OwnScore = Annotated[
    str | None, Option(help="py:FILE.py:FUNCTION, if the calibration was made with your own score.")
]
ClassNames = Annotated[str | None, Option(help="Class names of saved outputs, in order and comma-separated.")]
Labels = Annotated[
    Path | None,
    Option(
        help="A scene's points or polygons: a GIS file or a table. A raster of probabilities also takes a raster."
    ),
]
Layer = Annotated[str | None, Option(help="The layer of the labels, if their file has several.")]
LabelsCrs = Annotated[
    str | None, Option(help="The labels' coordinate system, such as EPSG:32633, if their file does not say.")
]
Window = Annotated[
    int | None, Option(help="The side of a scene's windows. By default, what the model is known to take.")
]
Margin = Annotated[
    int | None,
    Option(help="The overlap of a segmentation network's windows, on each side: an eighth by default."),
]
Resolution = Annotated[
    float | None, Option(help="The metres to resample a product to. By default, the model's.")
]
Mask = Annotated[
    str | None,
    Option(
        help="What to leave out of a scene: a raster that is not 0 there, or polygons. none ignores SCL and QA_PIXEL."
    ),
]
MinValid = Annotated[
    float | None, Option(help="The share of a window that must be valid: 0.75 with a mask, or else 0.25.")
]

Threat = Annotated[str, Option(help=f"The kind of fault: {others(THREAT_KINDS)}.")]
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
