"""Maps of prediction sets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.paths import PathLike
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import Shift
from coverset.report.style import BLUE, GREY, SKY, VERMILION, literal
from coverset.storage.legends import CLASS_COLOURS, Legend, class_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PREVIEW_SIDE = 1000


class Outcome(NamedTuple):
    """Whether each set held its true class, and its size."""

    covered: np.ndarray
    sizes: np.ndarray


def outcome_maps(
    title: str,
    places: np.ndarray,
    shape: tuple[int, int],
    outcomes: Mapping[str, Outcome],
    target: float,
) -> Figure:
    """A map for each method of where its sets hit and missed. `places` (n, 2) are rows and columns."""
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


@dataclass(frozen=True, kw_only=True)
class Layers:
    """A map's layers, masked where there is no set. `certified` is there if only some cells are."""

    size: np.ma.MaskedArray
    top: np.ma.MaskedArray
    certified: np.ma.MaskedArray | None
    classes: Sequence[str]
    kind: str
    promise: str
    shift: Shift
    adapted: bool
    frame: Frame


class Frame(NamedTuple):
    """A picture's left, right, bottom and top, and what its axes are called."""

    extent: tuple[float, float, float, float]
    across: str
    down: str

    @classmethod
    def of(cls, crs: Any, transform: Any, shape: Sequence[int]) -> Frame:
        """In the raster's coordinates, or in its pixels if those do not run along its edges."""
        height, width = shape
        if not crs or transform.b or transform.d:
            return cls((0, width, height, 0), "column", "row")
        left, top = transform @ (0, 0)
        right, bottom = transform @ (width, height)
        system = ":".join(crs.to_authority() or ["the map's system"])
        names = ("longitude", "latitude") if crs.is_geographic else (f"x in {system}", "y")
        return cls((left, right, bottom, top), *names)

    def show(self, ax: Axes, picture: np.ndarray, title: str, **style: Any) -> None:
        ax.imshow(picture, extent=self.extent, interpolation="nearest", **style)
        ax.set(title=title, anchor="N")
        ax.set_xlabel(self.across, fontsize=8)
        ax.set_ylabel(self.down, fontsize=8)
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.locator_params(nbins=4)
        ax.tick_params(labelsize=8)
        ax.tick_params("y", labelrotation=90)
        for label in ax.get_yticklabels():
            label.set_verticalalignment("center")


class _Picture(NamedTuple):
    """A layer to draw: each cell's place in the legend, and the legend's labels and colours."""

    title: str
    cells: np.ndarray
    legend: list[tuple[str, str]]


def layers_of(sets: PredictionSets | PathLike, scene: object = None) -> Layers:
    """Of sets and their `Scene`, or of a file from `write_map` or `map_pixels`, at 1,000 pixels a side at most."""
    return _layers_of_sets(sets, scene) if isinstance(sets, PredictionSets) else _layers_of_file(sets)


def _layers_of_sets(sets: PredictionSets, scene: object) -> Layers:
    from coverset.data.scenes import Scene
    from coverset.storage.maps import cells_of

    if not isinstance(scene, Scene):
        raise CoversetError("A map of sets needs the cs.Scene that they were predicted on.")
    planes = np.ma.masked_all((3, math.prod(scene.shape)), dtype=np.int64)
    planes[:, cells_of(sets, scene)] = sets.sizes, sets.top, sets.guarantees == "certified"
    step = math.ceil(max(scene.shape) / _PREVIEW_SIDE)
    size, top, certified = planes.reshape(3, *scene.shape)[:, ::step, ::step]
    return Layers(
        size=size,
        top=top,
        certified=certified if sets.unproved else None,
        classes=Legend.of(sets.classes).names,
        frame=Frame.of(scene.crs, scene.transform, np.multiply(scene.shape, scene.stride).tolist()),
        kind=sets.guarantee.kind,
        promise=str(sets.guarantee),
        shift=sets.shift,
        adapted=sets.adapted,
    )


def _layers_of_file(path: PathLike) -> Layers:
    from coverset.data.raster_files import open_scene
    from coverset.storage.maps import read_tags

    with open_scene(path) as raster:
        tags = read_tags(raster)
        shrink = max(1, max(raster.shape) / _PREVIEW_SIDE)
        shape = (max(1, round(raster.height / shrink)), max(1, round(raster.width / shrink)))
        read = partial(raster.read, out_shape=shape, masked=True)
        return Layers(
            size=read(1),
            top=read(2),
            certified=read(tags.extras["certified"])
            if "certified" in tags.extras and tags.kind != "certified"
            else None,
            classes=Legend.of(tags.classes).names,
            frame=Frame.of(raster.crs, raster.transform, raster.shape),
            kind=tags.kind,
            promise=tags.promise,
            shift=tags.shift,
            adapted=tags.adapted,
        )


def draw_layer(ax: Axes, layers: Layers, layer: str) -> None:
    """The "top" class, the set "size", or the cells that are "certified"."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    title, cells, legend = _PICTURES[layer](layers)
    colours = ListedColormap([colour for _, colour in legend] or [GREY])
    picture = np.ma.array(cells, mask=layers.top.mask)
    layers.frame.show(ax, picture, title, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5)
    # The space keeps matplotlib from hiding a name that begins with an underscore.
    handles = [Patch(color=colour, label=f" {literal(label, 22)}") for label, colour in legend]
    columns = 3 if layer == "size" else 2
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.5,
        ncols=columns,
        frameon=False,
        fontsize=9,
    )


def _top_classes(layers: Layers) -> _Picture:
    """The twelve commonest get a colour of their own."""
    counts = np.bincount(layers.top.compressed(), minlength=len(layers.classes))
    present = np.count_nonzero(counts)
    shown = np.sort(np.argsort(-counts, kind="stable")[: min(len(CLASS_COLOURS), present)]).tolist()
    colour_of = np.full(len(counts), len(shown))
    colour_of[shown] = np.arange(len(shown))
    colours = class_colours(layers.classes)  # those of the map's style
    legend = [(layers.classes[index], colours[index]) for index in shown]
    if present > len(shown):
        legend.append(("other classes", "#777777"))
    return _Picture("Top class", colour_of[layers.top.filled(0)], legend)


def _set_sizes(layers: Layers) -> _Picture:
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    ramp = map(to_hex, colormaps["viridis_r"](np.linspace(0, 1, 5)))
    legend = list(zip(("0", "1", "2", "3", "4", "5 or more"), [VERMILION, *ramp], strict=True))
    return _Picture("Classes in the set", np.minimum(layers.size.filled(0), 5), legend)


def _certified_cells(layers: Layers) -> _Picture:
    assert layers.certified is not None
    return _Picture("Guarantee", layers.certified.filled(0), [("estimated", VERMILION), ("certified", BLUE)])


_PICTURES = {"top": _top_classes, "size": _set_sizes, "certified": _certified_cells}
