"""The colours that all figures share, and where figures and reports may be saved."""

from pathlib import Path
from typing import TYPE_CHECKING

from coverset.core.errors import CoversetError
from coverset.core.paths import check_writable
from coverset.storage.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
BLUE, SKY, VERMILION, GREY = "#0072B2", "#A6D4F0", "#D55E00", "#EEEEEE"
DARK_GREY = "#444444"
# Paul Tol's muted scheme and three more, also chosen for colour-blind readers.
CLASS_COLOURS = (
    "#DDCC77", "#117733", "#999933", "#332288", "#CC6677", "#44AA99",
    "#882255", "#AA4499", "#88CCEE", "#0077BB", "#EE7733", "#000000",
)  # fmt: skip


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise CoversetError(f"A figure's name must end in .png, .pdf or .svg, not {path}.")


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise CoversetError(f"A report's name must end in .html, not {path}.")
    check_writable(path)


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, dpi=110)


def literal(text: str, most: int | None = None) -> str:
    """A user's text, cut to `most` letters, that matplotlib will not read as mathematics."""
    text = text if most is None or len(text) <= most else f"{text[: most - 1]}…"
    return "".join(letter if letter.isprintable() else " " for letter in text).replace("$", r"\$")
