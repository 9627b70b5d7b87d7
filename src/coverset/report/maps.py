"""Maps of prediction sets."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.sets import PredictionSets
from coverset.report.style import BLUE, CLASS_COLOURS, GREY, SKY, VERMILION, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PREVIEW_SIDE = 1000


def outcome_maps(
    title: str,
    places: np.ndarray,
    shape: tuple[int, int],
    outcomes: Mapping[str, tuple[np.ndarray, np.ndarray]],
    target: float,
) -> "Figure":
    """A map for each method of where its sets hit and missed. `outcomes` are (covered, sizes) at `places` (n, 2)."""
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    legend = {
        "not tested": GREY,
        "one class, right": BLUE,
        "several classes, one right": SKY,
        "missed": VERMILION,
    }
    figure = Figure(figsize=(3.2 * len(outcomes), 4.5), layout="constrained")
    for axes, (name, (covered, sizes)) in zip(
        figure.subplots(1, len(outcomes)), outcomes.items(), strict=True
    ):
        image = np.zeros(shape)
        image[*places.T] = np.where(covered, np.where(sizes == 1, 1, 2), 3)
        axes.imshow(
            image, cmap=ListedColormap(list(legend.values())), vmin=0, vmax=3, interpolation="nearest"
        )
        axes.set_title(f"{name}\ncoverage {covered.mean():.1%}, mean size {sizes.mean():.2f}", fontsize=10)
        axes.set_axis_off()
    figure.suptitle(f"{title}\nTarget coverage: {target:.0%}", fontsize=11)
    handles = [Patch(color=colour, label=label) for label, colour in legend.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    return figure


@dataclass(frozen=True)
class Layers:
    """A map's set sizes and top classes, masked where there is no set, and its guarantee."""

    size: np.ma.MaskedArray
    top: np.ma.MaskedArray
    classes: Sequence[str]
    kind: str
    promise: str


def layers_of(sets: Any, scene: Any = None) -> Layers:
    """Of sets and their `Scene`, or of a file from `write_map` or `map_pixels`, at 1,000 pixels a side at most."""
    from coverset.data.scenes import Scene, open_scene
    from coverset.storage.maps import cells_of

    if isinstance(sets, PredictionSets):
        if not isinstance(scene, Scene):
            raise CoversetError("A map of sets needs the cs.Scene that they were predicted on.")
        planes = np.ma.masked_all((2, math.prod(scene.shape)), dtype=np.int64)
        planes[:, cells_of(sets, scene)] = sets.sizes, sets.top
        step = math.ceil(max(scene.shape) / _PREVIEW_SIDE)
        size, top = planes.reshape(2, *scene.shape)[:, ::step, ::step]
        return Layers(size, top, sets.classes, sets.guarantee.kind, str(sets.guarantee))
    with open_scene(sets) as raster:
        if "coverset_format" not in (tags := raster.tags()):
            raise CoversetError(f"{sets} is no map that coverset wrote. Make one with predict.")
        shrink = max(1, max(raster.shape) / _PREVIEW_SIDE)
        shape = (2, max(1, round(raster.height / shrink)), max(1, round(raster.width / shrink)))
        size, top = raster.read((1, 2), out_shape=shape, masked=True)
        return Layers(size, top, raster.descriptions[2:], tags["guarantee"], tags["guarantee_text"])


def draw_layer(ax: "Axes", layers: Layers, layer: str) -> None:
    """The "top" class, in a colour of its own for the twelve commonest, or the set "size"."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    legend: list[tuple[str, Any]]
    if layer == "top":
        counts = np.bincount(layers.top.compressed(), minlength=len(layers.classes))
        present = np.count_nonzero(counts)
        shown = np.sort(np.argsort(-counts, kind="stable")[: min(len(CLASS_COLOURS), present)])
        colour_of = np.full(len(counts), len(shown))
        colour_of[shown] = np.arange(len(shown))
        title, image = "Top class", colour_of[layers.top.filled(0)]
        legend = list(zip((layers.classes[index] for index in shown), CLASS_COLOURS, strict=False))
        legend += [("other classes", "#777777")] if present > len(shown) else []
    else:
        title, image = "Classes in the set", np.minimum(layers.size.filled(0), 5)
        ramp = colormaps["viridis_r"](np.linspace(0, 1, 5))
        legend = list(
            zip(("0", "1", "2", "3", "4", "5 or more"), [VERMILION, *map(tuple, ramp)], strict=True)
        )
    colours = ListedColormap([colour for _, colour in legend] or [GREY])
    picture = np.ma.array(image, mask=layers.top.mask)
    ax.imshow(picture, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, interpolation="nearest")
    ax.set(title=title, xticks=[], yticks=[], anchor="N")
    # The space keeps matplotlib from hiding a name that begins with an underscore.
    handles = [Patch(color=colour, label=f" {literal(label, 22)}") for label, colour in legend]
    columns = 2 if layer == "top" else 3
    ax.legend(
        handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, frameon=False, fontsize=9
    )


def map_preview(path: Path) -> "Figure":
    """Both layers of a map's file, under its guarantee."""
    from matplotlib.figure import Figure

    layers, figure = layers_of(path), Figure(figsize=(11, 7.8), layout="compressed")
    for axes, layer in zip(figure.subplots(1, 2), ("top", "size"), strict=True):
        draw_layer(axes, layers, layer)
    figure.suptitle(textwrap.fill(literal(f"White is nodata. {layers.promise}"), 165), fontsize=8.5)
    return figure
