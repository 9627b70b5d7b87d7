"""Maps of every kind: of a scene's windows, of a pixel model's pixels, and of a raster of probabilities."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coverset.core.errors import CoversetError
from coverset.data.data_arrays import map_as_array
from coverset.data.scene_blocks import Blocks
from coverset.data.scenes import Scene
from coverset.execution.engines import engine_or_default
from coverset.storage.maps import write_map
from coverset.workflows.choices import choose_adapter
from coverset.workflows.inputs import OpenedData, PixelRaster
from coverset.workflows.networks import journal_for, running
from coverset.workflows.options import PredictOptions
from coverset.workflows.pixel_maps import PixelMap, write_pixel_map
from coverset.workflows.prediction import Prediction, with_own_ids
from coverset.workflows.predictor import Predictor
from coverset.workflows.raster_maps import RasterMapper
from coverset.workflows.scene_maps import map_scene


def write_maps(
    predictor: Predictor,
    opened: OpenedData,
    alphas: Sequence[float],
    options: PredictOptions,
    paths: Sequence[Path],
) -> list[Prediction]:
    """Write the map at each of `alphas`, or at the calibration's own, to its path."""
    pairs = list(zip(predictor.at_alphas(alphas), paths, strict=True))
    if isinstance(opened, PixelRaster):
        return [_of_pixels(write_pixel_map(RasterMapper(each, opened), path), path) for each, path in pairs]
    if not isinstance(opened, Scene | Blocks):
        raise CoversetError("A map is made of a whole scene, or of a raster of probabilities. Write a .csv.")
    with running(predictor.engine):
        if isinstance(opened, Scene):
            return _of_windows(predictor, opened, alphas, options, paths)
        options = predictor.with_defaults(options)
        job: dict[str, Any] = {
            "adapter": choose_adapter(predictor.calibration, opened, options, False),
            "seed": options.get("seed"),
            "engine": engine_or_default(predictor.engine),
        }
        return [
            _of_pixels(map_scene(each, predictor.network(), opened, path, **job), path)
            for each, path in pairs
        ]


def _of_windows(
    predictor: Predictor,
    scene: Scene,
    alphas: Sequence[float],
    options: PredictOptions,
    paths: Sequence[Path],
) -> list[Prediction]:
    with journal_for(paths[0]) as journal:
        found = predictor.sets_of(scene, alphas, options, journal)
        for sets, path in zip(found, paths, strict=True):
            write_map(with_own_ids(sets, scene), scene, path, trained=predictor.network().trained_scene)
    return [Prediction.of(sets, path) for sets, path in zip(found, paths, strict=True)]


def _of_pixels(written: PixelMap, path: Path) -> Prediction:
    figures = written._asdict()
    return Prediction(count=figures.pop("pixels"), output=path, **figures)


def map_in_memory(
    predictor: Predictor, scene: Any, alphas: Sequence[float], options: PredictOptions
) -> list[Prediction]:
    """As `write_maps`, with each map as an `array` and no file."""
    import rioxarray  # noqa: F401, so that its absence shows before the work

    opened = predictor.open(scene, options, as_map=True)
    with tempfile.TemporaryDirectory(prefix="coverset-") as folder:
        paths = [Path(folder, f"{number}.tif") for number in range(max(1, len(alphas)))]
        results = write_maps(predictor, opened, alphas, options, paths)
        return [
            replace(result, array=map_as_array(path), output=None)
            for result, path in zip(results, paths, strict=True)
        ]
