"""One picture of a map, beside its scene."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rasterio.errors import RasterioError

from coverset.core.bands import true_colours
from coverset.data.imagery import Imagery
from coverset.data.rasters import limited_cache
from coverset.report.maps import Frame, draw_layer, layers_of
from coverset.report.style import literal

_SIDE = 700


def map_preview(path: Path, imagery: Imagery | None = None) -> Figure:
    """The layers of a map's file, under its guarantee."""
    layers = layers_of(path)
    shown = ["top", "size", *["certified"] * (layers.certified is not None)]
    count = len(shown) + (imagery is not None)
    figure = Figure(figsize=(max(11, 4.6 * count), 7.8 if count < 3 else 7), layout="compressed")
    panels = list(figure.subplots(1, count))
    if imagery:
        picture, title = _scene_picture(imagery)
        Frame.of(imagery.grid.crs, imagery.grid.transform, imagery.grid.shape).show(
            panels.pop(0), picture, title
        )
    for axes, layer in zip(panels, shown, strict=True):
        draw_layer(axes, layers, layer)
    text = literal(f"White has no set. {layers.promise}")
    figure.suptitle(textwrap.fill(text, round(15 * figure.get_figwidth())), fontsize=8.5)
    return figure


def _scene_picture(imagery: Imagery) -> tuple[np.ndarray, str]:
    """The scene (h, w, 3) from 0 to 1, in true colour where the bands' names allow, and its title."""
    shrink = max(1, max(imagery.grid.shape) / _SIDE)
    shape = tuple(max(1, round(side / shrink)) for side in imagery.grid.shape)
    with limited_cache(imagery.cache_bytes()), imagery.open() as raster:
        roles = [role.name for role in raster.colorinterp]
        names = imagery.image_bands or [
            text or role for text, role in zip(raster.descriptions, roles, strict=True)
        ]
        colours = imagery.product.colours if imagery.product else {}
        colour_of = {band: colour for colour, band in colours.items()}
        natural = (
            true_colours([colour_of.get(name, name) for name in names])
            if len(names) == raster.count
            else None
        )
        bands = natural or ((2, 1, 0) if raster.count > 2 else (0, 0, 0))
        try:
            values = np.ma.stack(
                [raster.read(band + 1, out_shape=shape, masked=True).astype(np.float32) for band in bands]
            )
        except RasterioError:  # the damage was reported when the map was made
            return np.ones((*shape, 3)), "The scene is damaged"
    values = np.ma.masked_invalid(values)
    low, high = np.quantile(values.compressed(), [0.02, 0.98]) if values.count() else (0, 1)
    picture = ((values - low) / ((high - low) or 1)).clip(0, 1).filled(1).transpose(1, 2, 0)
    return picture, "The scene" if natural else "The scene's first bands"
