"""Figures that compare prediction sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coverset.core.errors import CoversetError
from coverset.io.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
BLUE, SKY, VERMILION, GREY = "#0072B2", "#A6D4F0", "#D55E00", "#EEEEEE"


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
