"""Figures that compare prediction sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.errors import CoversetError
from coverset.io.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
BLUE, SKY, VERMILION, GREY = "#0072B2", "#A6D4F0", "#D55E00", "#EEEEEE"
# Paul Tol's muted scheme and three more, also chosen for colour-blind readers.
_CLASS_COLOURS = (
    "#DDCC77", "#117733", "#999933", "#332288", "#CC6677", "#44AA99",
    "#882255", "#AA4499", "#88CCEE", "#0077BB", "#EE7733", "#000000",
)  # fmt: skip
_PREVIEW_SIDE = 1000


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise CoversetError(f"A figure's name must end in .png, .pdf or .svg, not {path}.")


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)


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


def map_preview(path: Path) -> "Figure":
    """The top class and the set size of a map that `write_map` or `map_pixels` wrote."""
    import textwrap

    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    from coverset.io.scenes import open_scene

    with open_scene(path) as raster:
        shrink = max(1, max(raster.shape) / _PREVIEW_SIDE)
        shape = (2, max(1, round(raster.height / shrink)), max(1, round(raster.width / shrink)))
        size, top = raster.read((1, 2), out_shape=shape, masked=True)
        names, promise = raster.descriptions[2:], raster.tags()["guarantee_text"]
    counts = np.bincount(top.compressed(), minlength=len(names))
    shown = np.sort(np.argsort(-counts, kind="stable")[: min(len(_CLASS_COLOURS), np.count_nonzero(counts))])
    colour_of = np.full(len(names), len(shown))
    colour_of[shown] = np.arange(len(shown))
    classes = dict(zip((names[index] for index in shown), _CLASS_COLOURS, strict=False))
    classes |= {"other classes ": "#777777"} if np.count_nonzero(counts) > len(shown) else {}
    ramp = colormaps["viridis_r"](np.linspace(0, 1, 5))
    sizes = {"0": VERMILION} | dict(zip(("1", "2", "3", "4", "5 or more"), map(tuple, ramp), strict=True))

    figure = Figure(figsize=(11, 7.5), layout="compressed")
    panels: Any = (
        ("Top class", colour_of[top.filled(0)], classes),
        ("Classes in the set", np.minimum(size.data, 5), sizes),
    )
    for axes, (title, image, legend) in zip(figure.subplots(1, 2), panels, strict=True):
        colours = ListedColormap(list(legend.values()) or [GREY])
        axes.imshow(
            np.ma.array(image, mask=top.mask),
            cmap=colours,
            vmin=-0.5,
            vmax=colours.N - 0.5,
            interpolation="nearest",
        )
        axes.set(title=title, xticks=[], yticks=[])
        handles = [Patch(color=colour, label=_literal(f" {label[:28]}")) for label, colour in legend.items()]
        axes.legend(
            handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, fontsize=9
        )
    figure.suptitle(_literal(textwrap.fill(f"White is nodata. {promise}", 165)), fontsize=8.5)
    return figure


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")
