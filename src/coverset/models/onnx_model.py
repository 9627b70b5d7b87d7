"""An ONNX classifier, run by onnxruntime without torch."""

import hashlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from PIL import Image

from coverset.core.errors import CoversetError, check_choice
from coverset.core.steps import Steps, centre, in_own_units
from coverset.models.network import Network

if TYPE_CHECKING:
    from coverset.models.model import Model


class OnnxModel(Network):
    """The graph must take float images, bands first or last. `steps` are `Model`'s preprocessing options."""

    def __init__(
        self,
        path: Path,
        *,
        classes: Any = None,
        subset: Any = None,
        precision: str = "auto",
        device: str | None = None,
        **steps: Any,
    ) -> None:
        super().__init__(classes, subset)
        self._again = partial(
            OnnxModel, path.resolve(), classes=classes, subset=subset, device=device, **steps
        )
        check_choice("precision of an ONNX model", precision, ("auto", "float32"))
        check_choice("device of an ONNX model", device or "cpu", ("cpu", "cuda"))
        providers = [
            p
            for p in onnxruntime.get_available_providers()
            if p == "CUDAExecutionProvider" and device != "cpu"
        ]
        if device == "cuda" and not providers:
            raise CoversetError(
                "This onnxruntime has no CUDA. Install onnxruntime-gpu, or leave the device out."
            )
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # each core runs its own chunk
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, [*providers, "CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base
            raise CoversetError(f"{path} is no ONNX model that can be run here: {error}") from None
        self._input, *others = self._session.get_inputs()
        if (
            others
            or len(self._input.shape) != 4
            or self._input.type not in ("tensor(float)", "tensor(float16)")
        ):
            raise CoversetError(f"{path} must take one input of float images (n, bands, height, width).")
        self._batch, *sides = (
            side if isinstance(side, int) and side > 0 else None for side in self._input.shape
        )
        self._bands_last = (
            sides[2] is not None and sides[0] == sides[1] != sides[2] and sides[2] < (sides[0] or 64)
        )
        self._band_count, *size = (sides[2], *sides[:2]) if self._bands_last else sides
        if all(size):
            steps.setdefault("size", size)
        self.preprocessing = Steps(**steps)
        check_choice("fit of an ONNX model", self.preprocessing.fit, ("center", "squash"))
        digest = hashlib.sha256()
        for file in (path, *filter(Path.exists, (Path(f"{path}.data"), Path(f"{path}_data")))):
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        self._fingerprint = digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the file for itself."""
        return self._again, ()

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def precision(self) -> str:
        return "float32"

    @property
    def likely_band_count(self) -> int | None:
        return self.preprocessing.band_count or self._band_count

    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        steps = self.preprocessing
        if pixels.dtype != np.uint8 and (missing := np.isnan(pixels)).any():
            means = np.ma.array(pixels, mask=missing).mean(axis=(1, 2))
            fill = np.where(np.ma.getmaskarray(means), steps.mean or 0, means.data).astype(np.float32)
            pixels = np.where(missing, fill[:, None, None], pixels)
        if steps.size is None:
            return pixels
        pixels, target = steps.plan(pixels)
        if target != list(pixels.shape[1:]):
            how = Image.Resampling[steps.interpolation.upper()]
            pixels = np.stack(
                [np.asarray(Image.fromarray(band).resize((target[1], target[0]), how)) for band in pixels]
            )
        return centre(pixels, *steps.size)

    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, std = (
            np.array(values, dtype=np.float32)[..., None, None]
            for values in (self.preprocessing.mean or 0, self.preprocessing.std or 1)
        )
        outputs = self.checked(self.run_graph((in_own_units(resized) - mean) / std), len(resized))
        return outputs, outputs[:, :0]

    def run_graph(self, batch: np.ndarray) -> np.ndarray:
        n, step = len(batch), self._batch or len(batch)
        batch = batch.transpose(0, 2, 3, 1) if self._bands_last else batch
        batch = np.ascontiguousarray(batch, np.float16 if "16" in self._input.type else np.float32)
        batch = (
            np.resize(batch, (n + -n % step, *batch.shape[1:])) if n % step else batch
        )  # a fixed batch size
        try:
            parts = [
                self._session.run(None, {self._input.name: part})[0]
                for part in np.split(batch, len(batch) // step)
            ]
        except Exception as error:
            raise CoversetError(
                f"The ONNX model failed on images of shape {batch.shape[1:]}: {error}"
            ) from None
        return np.concatenate(parts)[:n].reshape(n, -1).astype(np.float32)

    def in_torch(self) -> "Model":
        import torch

        from coverset.models.model import Model

        run = self.run_graph

        class Graph(torch.nn.Module):
            def forward(self, images: torch.Tensor) -> torch.Tensor:
                return torch.from_numpy(run(images.detach().numpy()))

        options: dict[str, Any] = {
            "classes": self._all_classes,
            "subset": self._subset,
            "precision": "float32",
            "device": "cpu",
        }
        model = Model(Graph().eval(), **options | asdict(self.preprocessing))
        model.__dict__.update(fingerprint=self.fingerprint, source=self.source, settings=self.settings)
        return model
