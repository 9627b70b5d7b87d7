"""The parts of a report, and its one HTML file."""

import base64
import datetime
import io
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

import coverset
from coverset.core.paths import PathLike
from coverset.report.answers import Answer
from coverset.storage.atomic import replacing

# In inches. At this width a figure can still be read on a phone.
_WIDTH = 4.6
MOST_ROWS = 1000
# Matplotlib's settings and the warning filters belong to the process, so one thread draws at a time.
_DRAWING = threading.Lock()


@dataclass(frozen=True)
class Chart:
    """`description` stands in for the figure where it cannot be seen. `draw` takes the axes as `ax`."""

    description: str
    draw: Callable[..., object]
    height: float = 2.8


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    prose: bool = False


@dataclass(frozen=True)
class Card:
    name: str
    kept: str
    truth: str | None
    jpeg: bytes | None


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    cards: Sequence[Card] = ()


@dataclass(frozen=True)
class Page:
    answer: Answer
    promise: str
    facts: dict[str, str]
    sections: list[Section] = field(default_factory=list)
    question: str = "Can these sets be trusted?"


def provenance(facts: Mapping[str, object]) -> Section:
    """What the page was made from, and when. A file is given by its name alone, since the page may be passed on."""
    known = {**facts, "date": datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")}
    rows = [
        [name, value.name if isinstance(value, Path) else str(value)]
        for name, value in known.items()
        if value
    ]
    return Section("How this page was made", tables=[Table([], rows, prose=True)])


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _svg(chart: Chart) -> bytes:
    """Its text stays text, so that the browser finds a font for any script."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "coverset", "font.size": 10.5, "text.usetex": False}
    with _DRAWING, matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(figsize=(_WIDTH, chart.height), layout="constrained")
        file = io.BytesIO()
        chart.draw(ax=figure.add_subplot())
        figure.savefig(file, format="svg", dpi=200, metadata={"Date": None})
    return file.getvalue()


def write_page(page: Page, path: PathLike) -> None:
    engine = jinja2.Environment(
        loader=jinja2.PackageLoader("coverset.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    engine.filters |= {"svg": _svg, "address": _address}
    text = engine.get_template("page.html").render(
        page=page, most_rows=MOST_ROWS, version=coverset.__version__
    )
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
