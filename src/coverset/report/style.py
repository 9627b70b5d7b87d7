"""The colours that all figures share, and how a figure is saved."""

from pathlib import Path
from typing import TYPE_CHECKING

from coverset.storage.atomic import replacing
from coverset.storage.destinations import Kind, check_destination

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
BLUE = "#0072B2"
SKY = "#A6D4F0"
VERMILION = "#D55E00"
GREY = "#EEEEEE"
DARK_GREY = "#444444"


def save_figure(figure: Figure, path: Path) -> None:
    check_destination(path, Kind.FIGURE)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)


def literal(text: str, most: int | None = None) -> str:
    """A user's text, cut to `most` letters, that matplotlib will not read as mathematics."""
    text = text if most is None or len(text) <= most else f"{text[: most - 1]}…"
    return "".join(letter if letter.isprintable() else " " for letter in text).replace("$", r"\$")
