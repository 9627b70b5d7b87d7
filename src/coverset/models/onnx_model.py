"""An ONNX classifier, run without torch."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from coverset.core.errors import CoversetError, check_choice
from coverset.core.given import ClassNames
from coverset.core.steps import Steps, in_own_units
from coverset.models.network import Network
from coverset.models.onnx_files import onnx_fingerprint
from coverset.models.onnx_graph import Graph

if TYPE_CHECKING:
    from coverset.models.model import Model


class OnnxModel(Network):
    """The settings are those of `Model` and of `Graph`. By default, `size` is what the graph takes."""

    def __init__(
        self,
        path: Path,
        *,
        classes: ClassNames | None = None,
        subset: Any = None,
        precision: str = "auto",
        device: str | None = None,
        bands_last: bool | None = None,
        output_name: str | None = None,
        calibrated: bool = False,
        **preprocessing: Any,
    ) -> None:
        super().__init__(classes, subset)
        if precision not in ("auto", "float32"):
            raise CoversetError(
                f"An ONNX model runs in its file's own precision, and not in {precision!r}. Leave `precision=` out."
            )
        given = preprocessing.get
        band_count = Steps(bands=given("bands"), mean=given("mean"), std=given("std")).band_count
        self._graph = Graph(
            path,
            device,
            band_count=band_count,
            class_count=len(self._all_classes),
            bands_last=bands_last,
            output_name=output_name,
            calibrated=calibrated,
        )
        preprocessing.setdefault("size", self._graph.size)
        self.preprocessing = Steps(**preprocessing)
        check_choice("fit of an ONNX model", self.preprocessing.fit, ("center", "squash", "square"))
        _check_taken(path, "size", self._graph.size, self.preprocessing.size)
        _check_taken(path, "number of bands", self._graph.band_count, band_count)
        self._fingerprint = onnx_fingerprint(path, self._graph.reading)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def precision(self) -> str:
        return "float32"

    @property
    def likely_band_count(self) -> int | None:
        return self.preprocessing.band_count or self._graph.band_count

    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        steps = self.preprocessing
        if pixels.dtype != np.uint8:
            pixels = _filled(pixels, steps)
        if steps.size is None:
            return pixels
        pixels, (height, width) = steps.plan(pixels)
        if (height, width) != pixels.shape[1:]:
            resampling = Image.Resampling[steps.interpolation.upper()]
            bands = [Image.fromarray(band).resize((width, height), resampling) for band in pixels]
            pixels = np.stack([np.asarray(band) for band in bands])
        padding = steps.padding(pixels)
        if any(padding):
            pixels = np.pad(pixels, ((0, 0), (padding.top, padding.bottom), (padding.left, padding.right)))
        return steps.centre(pixels, *steps.size)

    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = self.preprocessing
        batch = (in_own_units(resized) - _per_band(steps.mean or 0)) / _per_band(steps.std or 1)
        outputs = self.checked(self._graph(batch[:, ::-1] if steps.reverse_bands else batch), len(resized))
        return outputs, outputs[:, :0]

    def segments(self, shape: tuple[int, ...]) -> bool:
        """Whether it answers an image with a map. A classifier may get windows of another size than its own."""
        sides: Any = self._graph.size or shape[1:]
        return self._graph.maps(np.zeros((1, shape[0], *sides), dtype=np.float32)) is not None

    def pixel_outputs(self, images: np.ndarray) -> np.ndarray:
        maps = self._graph.maps(images)
        if maps is None:
            raise CoversetError(f"{self.source} gives one answer for an image, and none for each pixel.")
        return maps

    def in_torch(self) -> Model:
        import torch

        from coverset.models.model import Model

        graph = self._graph

        class GraphModule(torch.nn.Module):
            def forward(self, images: torch.Tensor) -> torch.Tensor:
                return torch.from_numpy(graph(images.detach().numpy()))

        model = Model(
            GraphModule().eval(),
            classes=self._all_classes,
            subset=None if self._subset is None else self.classes,
            precision="float32",
            device="cpu",
            **asdict(self.preprocessing),
        )
        model.fingerprint = self.fingerprint
        model.source = self.source
        model.settings = self.settings
        return model


def _check_taken(path: Path, what: str, taken: object, given: object) -> None:
    if taken and given and taken != given:
        raise CoversetError(
            f"The {what} that {path} takes is {taken}, but the model's settings say {given}. Correct them, "
            'or give "bands_last" if the bands were taken for a side.'
        )


def _filled(pixels: np.ndarray, steps: Steps) -> np.ndarray:
    """Nodata as its band's mean over the image, or as the model's mean if the whole band is missing."""
    missing = np.isnan(pixels)
    if not missing.any():
        return pixels
    means = np.ma.array(pixels, mask=missing).mean(axis=(1, 2))
    fill = np.where(np.ma.getmaskarray(means), steps.mean or 0, means.data)
    return np.where(missing, _per_band(fill), pixels)


def _per_band(values: ArrayLike) -> np.ndarray:
    return np.array(values, dtype=np.float32)[..., None, None]
