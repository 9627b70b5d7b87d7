"""Small Sentinel-2 products around the XML of real ones."""

import re
import shutil
from pathlib import Path

import numpy as np
import rasterio

METRES = {"B01": 60, "B09": 60, "B10": 60, "B02": 10, "B03": 10, "B04": 10, "B08": 10}
BANDS = ("B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11", "B12")
CRS = "EPSG:32633"
LEFT, TOP = 500_000, 5_000_000


def write_safe(metadata, folder, counts, scl=None):
    """A product with the XML of `metadata`. `counts(band)` are reflectances times 10,000 at 10 m, with 0 for none."""
    safe = Path(shutil.copytree(metadata, Path(folder, metadata.name), copy_function=shutil.copyfile))
    side = len(counts("B02"))
    (tile,) = safe.glob("GRANULE/*/MTD_TL.xml")
    tile.write_text(_placed(tile.read_text(), side))
    text = next(safe.glob("MTD_MSIL*.xml")).read_text()
    added = 1000 if "ADD_OFFSET" in text else 0
    for name in re.findall(r"<IMAGE_FILE>(.*?)</IMAGE_FILE>", text):
        band, metres = re.search(r"_([A-Z\d]{3})(?:_(\d+)m)?$", name).groups()
        step = int(metres or METRES.get(band, 20)) // 10
        if band == "SCL":
            values = np.full((side, side), 4, np.uint8) if scl is None else scl
        elif band in BANDS:
            values = counts(band).astype(np.uint16)
            values = np.where(values > 0, values + np.uint16(added), values)
        else:
            continue
        _write_jp2(safe / f"{name}.jp2", values[::step, ::step], 10 * step)
    return safe


def _placed(text, side):
    for metres in (10, 20, 60):
        size = f"<NROWS>{side * 10 // metres}</NROWS><NCOLS>{side * 10 // metres}</NCOLS>"
        text = re.sub(rf'(<Size resolution="{metres}">).*?(</Size>)', rf"\1{size}\2", text, flags=re.DOTALL)
    text = re.sub(r"EPSG:\d+", CRS, text)
    return re.sub(r"<ULY>\d+", f"<ULY>{TOP}", re.sub(r"<ULX>\d+", f"<ULX>{LEFT}", text))


def _write_jp2(path, values, metres):
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": CRS, "transform": rasterio.Affine(metres, 0, LEFT, 0, -metres, TOP)}
    size = {"height": len(values), "width": len(values), "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", "JP2OpenJPEG", reversible=True, quality=100, **place, **size) as raster:
        raster.write(values, 1)
