"""Band files without metadata. Each band is called what its file is."""

import re
from collections import defaultdict
from pathlib import Path

from coverset.core.bands import PRESETS
from coverset.core.errors import CoversetError, listing
from coverset.data.file_names import natural_order
from coverset.data.products.listing import RASTER_SUFFIXES, File
from coverset.data.products.product import Band, Product

QUALITY_NAMES = ("SCL", "QA_PIXEL")
_WORDS = "coastal|blue|green|red|rededge\\d?|nir(?:0?\\d)?|swir\\d{0,2}|pan|vv|vh|hh|hv|scl|qa_pixel"
_BAND_NAME = re.compile(
    rf"(?:^|[\W_])((?:sr_)?b(?:and_?)?\d\d?|b8a|{_WORDS})(?:_(\d+)m)?(?=$|[\W_])", re.IGNORECASE
)
_PATTERN_REMEDY = (
    "Give the bands of one scene in a folder of their own, or as a pattern such as 'scene_*.tif'."
)


def band_files(files: list[File]) -> Product:
    """Rasters whose names hold a band's, such as B04 or red; or else those whose names differ only in a number."""
    rasters = [file for file in files if Path(file.name).suffix.lower() in RASTER_SUFFIXES]
    if not rasters:
        raise CoversetError("It holds no GeoTIFF or JPEG 2000 file. Check the path.")
    found = _by_band_name(rasters)
    quality = [found.pop(name) for name in list(found) if name.upper() in QUALITY_NAMES]
    found = found or _by_difference([file for file in rasters if file not in quality])
    order = sorted(found, key=natural_order)
    if "B8A" in order and set(order) <= set(PRESETS["sentinel2-l1c"]):
        order.sort(key=PRESETS["sentinel2-l1c"].index)
    taken = {file.name for file in (*found.values(), *quality)}
    return Product(
        bands=tuple(Band(name, found[name].path) for name in order),
        quality=Band(_band_of(quality[0])[0].upper(), quality[0].path) if quality else None,
        left_out=tuple(file.name for file in rasters if file.name not in taken and not _band_of(file)[0]),
    )


def _band_of(file: File) -> tuple[str, int]:
    """The last band's name in a file's, or a blank, and any resolution after it."""
    matches = _BAND_NAME.findall(Path(file.name).stem)
    name, metres = matches[-1] if matches else ("", "")
    name = re.sub(r"(?i)^band_?", "B", name)
    return name.upper() if re.match(r"(?i)(sr_)?b\d", name) else name, int(metres or 0)


def _by_band_name(rasters: list[File]) -> dict[str, File]:
    """A band that comes at several resolutions is taken at the finest."""
    alike = defaultdict(list)
    for file in rasters:
        name, metres = _band_of(file)
        if name:
            alike[name].append((metres, file))
    for name, files in alike.items():
        if len({metres for metres, _ in files}) < len(files):
            raise CoversetError(
                f"{listing((file.name for _, file in files), 3)} could each be band {name}. {_PATTERN_REMEDY}"
            )
    return {name: min(files)[1] for name, files in alike.items()}


def _by_difference(rasters: list[File]) -> dict[str, File]:
    families = defaultdict(list)
    for file in rasters:
        families[re.sub(r"\d+", "0", Path(file.name).stem)].append(file)
    numbered = [files for files in families.values() if len(files) > 1]
    if len(numbered) != 1:
        raise CoversetError(
            f"The names {listing(file.name for file in rasters)} do not tell which files are its bands. "
            "End each band's name in B1, B2 and so on, or stack them in a VRT."
        )
    stems = [Path(file.name).stem for file in numbered[0]]
    if len(set(stems)) < len(stems):
        raise CoversetError(f"Some of its files have the same name. {_PATTERN_REMEDY}")
    # Words and numbers that all the names begin or end with say nothing of the band.
    words = [re.findall(r"\d+|\D+", stem) for stem in stems]
    differing = [place for place, alike in enumerate(zip(*words, strict=True)) if len(set(alike)) > 1]
    if len(differing) > 1:
        raise CoversetError(
            f"{listing(stems, 3)} differ in several numbers, as tiles or dates do. {_PATTERN_REMEDY}"
        )
    return {own[differing[0]]: file for own, file in zip(words, numbered[0], strict=True)}
