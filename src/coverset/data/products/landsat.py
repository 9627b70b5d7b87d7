"""Landsat Collection 2 products. Their MTL file names each band's file, and gives its scale and offset."""

import math
import re

from coverset.core.errors import CoversetError
from coverset.data.products.listing import File
from coverset.data.products.product import Band, Product

_COLOURS = ("blue", "green", "red", "nir", "swir1", "swir2")
# The same number is another colour on the older satellites.
_NUMBERS = {"8-9": (2, 3, 4, 5, 6, 7), "4-7": (1, 2, 3, 4, 5, 7)}


def landsat(files: list[File]) -> Product | None:
    """The reflective bands that have files. None if there is no MTL file."""
    metadata = [file for file in files if file.name.upper().endswith("_MTL.TXT")]
    if not metadata:
        return None
    if len(metadata) > 1:
        raise CoversetError(f"It holds {len(metadata)} Landsat products. Put each in a folder of its own.")
    # A Level-2 file repeats these keys for the Level-1 product that it was made from, further down.
    fields = dict(reversed(re.findall(r'(\w+) = "?([^"\r\n]*)', metadata[0].read().decode(errors="replace"))))
    try:
        return _product(fields, {file.name.upper(): file.path for file in files})
    except (KeyError, ValueError) as error:
        raise CoversetError(
            f"{metadata[0].name} is not that of a Collection 2 product, or is damaged ({error}). Download it again."
        ) from None


def _product(fields: dict[str, str], paths: dict[str, str]) -> Product:
    level = int(fields["PROCESSING_LEVEL"][1])
    satellites = "8-9" if int(fields["SPACECRAFT_ID"][-1]) >= 8 else "4-7"
    prefix = "SR_B" if level == 2 else "B"
    # Level 1 leaves the sun's height in its reflectances.
    sun = 1.0 if level == 2 else math.sin(math.radians(float(fields["SUN_ELEVATION"])))
    bands = [
        Band(
            f"{prefix}{number}",
            path,
            scale=float(fields[f"REFLECTANCE_MULT_BAND_{number}"]) / sun,
            offset=float(fields[f"REFLECTANCE_ADD_BAND_{number}"]) / sun,
            nodata=0,
        )
        for number in sorted({1, *_NUMBERS[satellites]})
        if (path := paths.get(fields.get(f"FILE_NAME_BAND_{number}", "").upper()))
    ]
    if not bands:
        raise CoversetError("It holds a Landsat product's MTL file, but none of the bands that this names.")
    quality = paths.get(fields["FILE_NAME_QUALITY_L1_PIXEL"].upper())
    return Product(
        bands=tuple(bands),
        quality=Band("QA_PIXEL", quality) if quality else None,
        lacks=None if quality else "QA_PIXEL",
        level=f"Landsat {satellites} Level-{level}",
        colours={
            colour: f"{prefix}{number}" for colour, number in zip(_COLOURS, _NUMBERS[satellites], strict=True)
        },
    )
