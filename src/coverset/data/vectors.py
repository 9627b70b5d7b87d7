"""Points and polygons in a GIS file, or in a table of coordinates."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coverset.core.errors import CoversetError, listing, refuse_unused
from coverset.core.tables import roles
from coverset.core.tables.columns import ArrayColumn, Column, Table

SUFFIXES = (".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".zip")
_LON_LAT = "EPSG:4326"
# The headers of a point's coordinates, and their coordinate system if it is not the raster's.
_COORDINATES = (
    (("lon", "longitude", "lng", "long"), ("lat", "latitude"), _LON_LAT),
    (("x", "easting"), ("y", "northing"), None),
)


class Places(NamedTuple):
    """Shapely geometries (n,). Without a `crs`, they are in the coordinates of the raster that they are for."""

    shapes: np.ndarray
    crs: str | None


def read_features(path: Path, layer: str | None = None, crs: str | None = None) -> tuple[Table, Places]:
    """The fields and the shapes of a GIS file. `crs` is for one that has none.

    Raises:
        CoversetError: it is damaged, has several layers, or has no coordinate system.
    """
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
        if (layer is None and len(layers) != 1) or (layer is not None and layer not in layers):
            raise CoversetError(
                f"Its layers with places are {listing(layers) or 'none'}. Name one with `layer=`."
            )
        layout, _, shapes, fields = pyogrio.raw.read(path, layer=layer or layers[0], force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise CoversetError(f"It cannot be read as points or polygons: {error}") from None
    if not (crs or layout["crs"]):
        raise CoversetError(
            "It has no coordinate system. Keep a shapefile's .prj beside it, or give one such as "
            "`labels_crs=EPSG:32633`."
        )
    columns = [ArrayColumn(name, cells) for name, cells in zip(layout["fields"], fields, strict=True)]
    return Table(columns), Places(shapely.from_wkb(shapes, on_invalid="ignore"), crs or layout["crs"])


def read_placed(path: Path, layer: str | None, crs: str | None) -> tuple[Table, Places | None]:
    """A GIS file; or a table, whose columns may hold places."""
    from coverset.data import sheets

    if path.suffix.lower() in SUFFIXES:
        return read_features(path, layer, crs)
    if path.suffix.lower() not in sheets.SUFFIXES:
        raise CoversetError(f"Labels come in a file that ends in {', '.join((*sheets.SUFFIXES, *SUFFIXES))}.")
    refuse_unused("on a table", layer=layer)
    return sheets.read_sheet(path), None


def places_in(table: Table, crs: str | None) -> Places | None:
    """The points or the WKT shapes in a table's columns, if it has such. `crs` is that of x and y, or of WKT."""
    import shapely

    for east, north, own_crs in _COORDINATES[:: -1 if crs else 1]:
        x = roles.find_column(table.columns, east)
        y = roles.find_column(table.columns, north)
        if x and y:
            values = np.column_stack([_coordinates(x), _coordinates(y)])
            if own_crs and not crs and (np.abs(values) > (360, 90)).any():
                raise CoversetError(
                    f"{x.header} and {y.header} must be degrees. Call a map's own coordinates x and y."
                )
            points = shapely.points(values)
            points[np.isnan(values).any(axis=1)] = None
            return Places(points, crs or own_crs)
    text = roles.find_column(table.columns, ("wkt", "geometry"))
    return Places(shapely.from_wkt(text.texts(), on_invalid="ignore"), crs) if text else None


def _coordinates(column: Column) -> np.ndarray:
    """NaN where a cell is blank."""
    texts = np.array(column.texts(), dtype=object)
    if texts.all():
        return column.numbers()
    return ArrayColumn(column.header, np.where(texts == "", "nan", texts)).numbers()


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
