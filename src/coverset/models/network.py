"""What inference needs of a model, whichever library runs it."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.provenance import ModelRecord
from coverset.core.steps import Steps

if TYPE_CHECKING:
    from coverset.models.model import Model


class Network:
    """The base of `Model` and of ONNX models."""

    preprocessing: Steps
    # Set by the loaders: where the weights came from, and how they were trained.
    source: str | None = None
    role = "classifier"
    trained_on: np.ndarray = np.empty(0, dtype=np.int64)
    tuned_by: str | None = None

    def __init__(self, classes: Any, subset: Any) -> None:
        self.settings: dict[str, Any] = {}
        self._all_classes = self.classes = Classes.of(() if classes is None else classes)
        self._subset = None
        if subset is not None:
            if not self.classes:
                raise CoversetError("A subset needs the names of all the model's classes.")
            self._subset = self.classes.encode(list(subset), len(subset)).tolist()
            aliases = [self.classes.aliases[index] for index in self._subset] if self.classes.aliases else ()
            self.classes = Classes(
                [self.classes[index] for index in self._subset], aliases, self.classes.numbered
            )

    @property
    def bands(self) -> tuple[str, ...] | None:
        return self.preprocessing.bands

    @property
    def record(self) -> ModelRecord:
        steps = Steps(**asdict(self.preprocessing))
        return ModelRecord(self.fingerprint, self.source, self.precision, steps, self.settings, self.tuned_by)

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that decides its outputs."""
        tuning = self.tuned_by and os.urandom(8)  # a tuned copy is never the same twice
        return self.fingerprint, self.precision, self.preprocessing, self._subset, tuning

    def checked(self, outputs: Any, images: int) -> Any:
        """The outputs of the chosen classes, as an array or a tensor."""
        if len(outputs) != images:
            raise CoversetError(f"The model returned {len(outputs)} rows for {images} images.")
        if self._all_classes and len(self._all_classes) != max(outputs.shape[1], 2):
            raise CoversetError(
                f"Got {len(self._all_classes)} class names for a model of {outputs.shape[1]} outputs."
            )
        if self._subset is None:
            return outputs
        chosen = outputs[:, self._subset]
        if outputs.min() >= 0 and abs(outputs.sum(1) - 1).max() < 1e-2:  # probabilities must still sum to 1
            return (chosen + 1e-30) / (chosen + 1e-30).sum(1)[:, None]
        return chosen

    @property
    def fingerprint(self) -> str:
        raise NotImplementedError

    @property
    def precision(self) -> str:
        raise NotImplementedError

    @property
    def likely_band_count(self) -> int | None:
        raise NotImplementedError

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def batch_pixels(self) -> int:
        """Pixels in one batch. On a CPU, small batches stay in cache."""
        return (256 if self.on_gpu else 8) * 224 * 224

    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        """One image (bands, h, w) at the network's size, with nodata filled in."""
        raise NotImplementedError

    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outputs (n, classes) and embeddings (n, features or 0) of a stack of `fit_image`'s results."""
        raise NotImplementedError

    def in_torch(self) -> "Model":
        """The same network for the jobs that need torch, such as adding noise."""
        raise NotImplementedError


def check_model(model: object, role: str = "classifier") -> Network:
    if not isinstance(model, Network):
        raise CoversetError(
            f"Expected a model, not {type(model).__name__}. Use cs.Model(module, classes=...) or cs.load_model."
        )
    if model.role != role:
        raise CoversetError(f"{model.source or 'This model'} is a {model.role}, but a {role} is needed here.")
    return model
