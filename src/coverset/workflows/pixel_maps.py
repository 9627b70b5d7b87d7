"""Map a raster of class probabilities."""

from coverset.core.calibration import Calibration
from coverset.core.paths import PathLike
from coverset.data.pixels import pixel_blocks
from coverset.data.scenes import open_scene
from coverset.storage.maps import creating_map, write_window


def map_pixels(calibration: Calibration, probabilities: PathLike, path: PathLike) -> tuple[int, float]:
    """Write each pixel's set, block by block. Returns the number of pixels and their mean set size."""
    pixels = total = 0
    with (
        open_scene(probabilities) as source,
        creating_map(
            path, source.shape, calibration.classes, calibration.guarantee, source, [1, 1]
        ) as raster,
    ):
        for window, places, outputs in pixel_blocks(source, classes=calibration.classes):
            sets = calibration.predict(outputs)
            write_window(raster, window, places, sets)
            pixels, total = pixels + len(sets), total + int(sets.mask.sum())
    return pixels, total / max(pixels, 1)
