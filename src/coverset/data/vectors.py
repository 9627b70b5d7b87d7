"""Labelled points in a GIS file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coverset.core.errors import CoversetError, listing
from coverset.core.tables.columns import ArrayColumn, Table

SUFFIXES = (".gpkg", ".shp", ".geojson")


class Places(NamedTuple):
    """Points (n, 2) as east and north. Without a `crs`, they are in the coordinates of the map that they are for."""

    coordinates: np.ndarray
    crs: str | None


def read_points(path: Path) -> tuple[Table, Places]:
    """The fields and the points of the one layer of a GeoPackage, a shapefile or GeoJSON.

    Raises:
        CoversetError: it is damaged, has no coordinate system, or holds anything but single points.
    """
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
        if len(layers) != 1:
            raise CoversetError(f"It must have one layer with places, but has {listing(layers) or 'none'}.")
        layout, _, shapes, fields = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise CoversetError(f"It cannot be read as points: {error}") from None
    if layout["crs"] is None:
        raise CoversetError(
            "It has no coordinate system. Assign one in your GIS, or keep a shapefile's .prj beside it."
        )
    geometries = shapely.from_wkb(shapes)
    if (other := np.flatnonzero(shapely.get_num_coordinates(geometries) != 1)).size:
        raise CoversetError(
            f"Feature {other[0] + 1} is not one point. Fields and lines that were drawn by hand are no random sample "
            "of a map: draw points with coverset sample."
        )
    columns = [ArrayColumn(name, cells) for name, cells in zip(layout["fields"], fields, strict=True)]
    return Table(columns), Places(shapely.get_coordinates(geometries), layout["crs"])


def write_points(path: Path, columns: Mapping[str, Sequence[object]], crs: str | None) -> None:
    """Write a GeoPackage whose points are at the columns x and y. The other columns become text."""
    import pyogrio
    import shapely

    fields = {
        name: np.array(cells, dtype=object) for name, cells in columns.items() if isinstance(cells[0], str)
    }
    shapes = shapely.to_wkb(shapely.points(np.array([columns["x"], columns["y"]]).T))
    pyogrio.raw.write(
        str(path),
        shapes,
        list(fields.values()),
        list(fields),
        driver="GPKG",
        layer="sample",
        geometry_type="Point",
        crs=crs,
    )
