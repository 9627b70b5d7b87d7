"""What a map calls its classes, and a QGIS style that shows them so."""

import colorsys
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from coverset.core.class_names import whole_number
from coverset.core.classes import Classes
from coverset.storage.atomic import replacing

# Paul Tol's muted scheme and three more, chosen for colour-blind readers.
CLASS_COLOURS = (
    "#DDCC77", "#117733", "#999933", "#332288", "#CC6677", "#44AA99",
    "#882255", "#AA4499", "#88CCEE", "#0077BB", "#EE7733", "#000000",
)  # fmt: skip
_LAND_COVER = {
    "water|river|lake|sea": "#4477AA",
    "forest|tree|wood": "#117733",
    "developed|urban|built|residential": "#CC6677",
    "crop|agricultur|annualcrop": "#EE7733",
    "grass|herbaceous|pasture|meadow": "#DDCC77",
    "shrub": "#999933",
    "bare|barren|sediment|sand": "#BBBBBB",
}
_LARGEST_CODE = 65_534
# QGIS drops this line when the user saves a style of their own.
_OUR_STYLE = "<!-- Written by coverset, which replaces it along with its map. -->\n"
_GOLDEN_TURN = 0.382


class Legend(NamedTuple):
    """Each class's name, and its code if the user's labels or model gave all classes one that a map can hold."""

    names: list[str]
    codes: list[int] | None

    @classmethod
    def of(cls, classes: Classes) -> Legend:
        others = [aliases[0] if len(aliases) == 1 else "" for aliases in classes.aliases]
        if classes.named and (codes := _as_codes(list(classes))):
            return cls(others if others and all(others) else list(classes), codes)
        if not classes.named and others and all(others):
            return cls(others, None)
        return cls(list(classes), _as_codes(others))


def _as_codes(names: list[str]) -> list[int] | None:
    codes = [code for code in map(whole_number, names) if code is not None and 0 <= code <= _LARGEST_CODE]
    return codes if names and len(set(codes)) == len(names) else None


def class_colours(names: Sequence[str]) -> list[str]:
    """A colour for each class. A kind of land cover gets its customary one, so that water is never red.

    >>> class_colours(["Open water", "cat", "Lake"])
    ['#4477AA', '#DDCC77', '#117733']
    """
    customary: dict[str, int] = {}
    for index, name in enumerate(names):
        fitting = (
            colour for words, colour in _LAND_COVER.items() if re.search(rf"\b({words})", name.casefold())
        )
        customary.setdefault(next(fitting, ""), index)
    own = {index: colour for colour, index in customary.items() if colour}
    spare = itertools.chain(
        (each for each in CLASS_COLOURS if each not in customary), map(_spread, itertools.count())
    )
    return [own.get(index) or next(spare) for index in range(len(names))]


def _spread(number: int) -> str:
    shares = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.6, 0.85)
    return "#" + "".join(f"{round(255 * share):02X}" for share in shares)


def write_style(map_path: Path, legend: Legend, band: int) -> None:
    """The .qml that QGIS loads with the map, to show `band` in its classes. One that the user saved stays."""
    path = map_path.with_suffix(".qml")
    if path.exists() and not path.read_bytes().startswith(_OUR_STYLE.encode()):
        return
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(
        SubElement(root, "pipe"),
        "rasterrenderer",
        type="paletted",
        band=str(band),
        opacity="1",
        alphaBand="-1",
    )
    palette = SubElement(renderer, "colorPalette")
    values = legend.codes or range(len(legend.names))
    for name, value, colour in zip(legend.names, values, class_colours(legend.names), strict=True):
        label = "".join(letter if letter.isprintable() else " " for letter in name)
        SubElement(palette, "paletteEntry", value=str(value), label=label, color=colour, alpha="255")
    indent(root)
    with replacing(path) as partial:
        partial.write_text(f"{_OUR_STYLE}{tostring(root, 'unicode')}\n", encoding="utf-8")
