"""What inference needs of a model, whichever library runs it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, naming
from coverset.core.given import ClassNames
from coverset.core.provenance import ModelRecord
from coverset.core.steps import Steps, check_names
from coverset.models.settings import Settings

if TYPE_CHECKING:
    from coverset.data.footprints import TrainedScene
    from coverset.models.model import Model

# An array or a tensor (images, classes).


class Network(ABC):
    """The base of `Model` and of ONNX models. Threads may share one."""

    preprocessing: Steps
    # Set by the loaders: where the weights came from, and how they were trained.
    source: str | None = None
    role = "classifier"
    trained_on: np.ndarray = np.empty(0, dtype=np.int64)
    trained_scene: TrainedScene | None = None
    tuned_by: str | None = None

    def __init__(self, classes: ClassNames | None, subset: Any) -> None:
        self.settings: Settings = {}
        self._all_classes = _as_classes(classes)
        self._subset = None if subset is None else _subset_indices(self._all_classes, subset)
        self.classes = _chosen_classes(self._all_classes, self._subset)

    @property
    def bands(self) -> tuple[str, ...] | None:
        return self.preprocessing.bands

    @property
    def record(self) -> ModelRecord:
        steps = Steps(**asdict(self.preprocessing))
        return ModelRecord(self.fingerprint, self.source, self.precision, steps, self.settings, self.tuned_by)

    @property
    def identity(self) -> tuple[object, ...]:
        """All that decides its outputs."""
        tuning = self.tuned_by and os.urandom(8)  # a tuned copy is never the same twice
        return self.fingerprint, self.precision, self.preprocessing, self._subset, tuning

    def as_recorded(self, record: ModelRecord) -> Self:
        """This model in the units and the precision that `record` was made in. It is not changed itself.

        Raises:
            CoversetError: `record` is of other weights, or of other preprocessing.
        """
        recorded = record.preprocessing
        _ = self.fingerprint  # hashed here once, and not by every copy
        model = self._in_precision(record.precision)
        model.preprocessing = replace(
            self.preprocessing,
            scale=recorded.scale,
            offset=recorded.offset,
            nodata=recorded.nodata,
            use_tags=recorded.use_tags,
        )
        record.check_same(model.record, "model" if self.role == "classifier" else self.role)
        return model

    def _in_precision(self, precision: str) -> Self:
        """A copy that runs in `precision`, unless the user chose another."""
        return self._shallow_copy()

    def _shallow_copy(self) -> Self:
        """It shares the weights. `copy.copy` would prepare them for another process."""
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def checked[Scores: Any](self, outputs: Scores, images: int) -> Scores:
        """The outputs of the chosen classes."""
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
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of all its weights."""

    @property
    @abstractmethod
    def precision(self) -> str:
        """What it runs in: float32, bfloat16 or int8."""

    @property
    @abstractmethod
    def likely_band_count(self) -> int | None:
        """The declared number of bands, or else what the network seems to take."""

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def device_name(self) -> str:
        """Where a torch network that works beside this one runs."""
        return "cpu"

    @property
    def batch_pixels(self) -> int:
        """Pixels in one batch. On a CPU, small batches stay in cache."""
        return (256 if self.on_gpu else 8) * 224 * 224

    @abstractmethod
    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        """One image (bands, h, w) at the network's size, with nodata filled in."""

    @abstractmethod
    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Outputs (n, classes) and embeddings (n, features or 0) of a stack of `fit_image`'s results."""

    @abstractmethod
    def in_torch(self) -> Model:
        """The same network for the jobs that need torch, such as adding noise."""


def _as_classes(names: Any) -> Classes:
    if names is None:
        return Classes(())
    if not isinstance(names, Iterator):
        check_names("classes", names)
    return Classes.of(names)


def _subset_indices(classes: Classes, subset: Any) -> list[int]:
    check_names("subset", subset)
    if not classes:
        raise CoversetError("A subset needs the names of all the model's classes.")
    if len(subset) < 2:
        raise CoversetError(f"subset must list two classes or more, not {subset!r}.")
    with naming("The model's subset"):
        return classes.encode(list(subset), len(subset)).tolist()


def _chosen_classes(classes: Classes, indices: list[int] | None) -> Classes:
    if indices is None:
        return classes
    aliases = [classes.aliases[index] for index in indices] if classes.aliases else ()
    return Classes([classes[index] for index in indices], aliases, classes.numbered)


def check_model(model: object, role: str = "classifier") -> Network:
    """`model`, if it is a network that has this role."""
    if not isinstance(model, Network):
        raise CoversetError(
            f"Expected a model, not {type(model).__name__}. Use cs.Model(module, classes=...) or cs.load_model."
        )
    if model.role != role:
        raise CoversetError(f"{model.source or 'This model'} is a {model.role}, but a {role} is needed here.")
    return model
