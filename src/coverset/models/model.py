"""`Model`: a torch module with its class names, band names and preprocessing."""

import copy
import hashlib
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from coverset.core.errors import CoversetError, check_choice
from coverset.core.provenance import ModelRecord
from coverset.models.devices import choose_device, has_bf16, to_device
from coverset.models.network import Network
from coverset.models.preprocessing import Preprocessing, as_float, by_shape
from coverset.models.runner import Runner

PRECISIONS = ("auto", "float32", "bfloat16")


class Model(Network):
    """A classifier, copied as it is now and run in evaluation mode. `module` itself is never changed.

    module: maps float32 images (n, bands, h, w) to logits or probabilities (n, classes).
    classes: the class names, in the order of the outputs.
    bands: the names of the bands that it takes, in order, or a preset such as "eurosat".
    size: resize images to this, as one side or (height, width). By default they keep their size.
    crop, fit, interpolation: as timm's crop_pct, crop_mode and interpolation.
    mean, std: normalise each band, after any noise is added.
    scale: divide stored values by this. 8-bit images are always divided by 255 instead.
    value_range: the (low, high) that scaled values should lie in. Images far outside are refused.
    subset: keep only these classes, by name or index, as ImageNet-R and ImageNet-A need.
    precision: "auto" is bfloat16 where the hardware has it, and otherwise float32.
    device: by default, CUDA if there is one.
    """

    preprocessing: Preprocessing
    # The arguments of the `Noise` that `train` added, if it added any.
    trained_noise: dict[str, Any] | None = None

    def __init__(
        self,
        module: nn.Module,
        *,
        classes: Any = None,
        bands: Any = None,
        size: int | tuple[int, int] | None = None,
        crop: float = 1.0,
        fit: str = "center",
        interpolation: str = "bilinear",
        mean: Any = None,
        std: Any = None,
        scale: float = 1.0,
        value_range: tuple[float, float] | None = None,
        offset: float = 0.0,
        nodata: float | None = None,
        use_tags: bool = True,
        subset: Any = None,
        precision: str = "auto",
        device: str | torch.device | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise CoversetError(f"Model takes a torch module, not {type(module).__name__}. See load_model.")
        check_choice("precision", precision, PRECISIONS)
        module = getattr(module, "_orig_mod", module)  # undo torch.compile
        module = module.module if isinstance(module, nn.DataParallel) else module
        self.was_training = any(_differs_in_training(layer) for layer in module.modules())
        self.module = copy.deepcopy(module).cpu().float().eval()
        super().__init__(classes, subset)
        self.preprocessing = Preprocessing(
            bands, scale, size, crop, fit, interpolation, mean, std, value_range, offset, nodata, use_tags
        )
        self.device = choose_device(device)
        self.skipped: dict[str, str] = {}  # training images that could not be used
        self._asked_precision = precision
        self._runner: Runner | None = None
        self._lock = threading.RLock()

    @cached_property
    def likely_band_count(self) -> int | None:
        """The declared number of bands, or else what the first convolution takes."""
        convolutions = (layer.in_channels for layer in self.module.modules() if isinstance(layer, nn.Conv2d))
        return self.preprocessing.band_count or next(convolutions, None)

    @property
    def precision(self) -> str:
        """What it runs in. A module that cannot use bfloat16 shows as float32 once it has run."""
        if self._runner:
            return "bfloat16" if self._runner.bf16 else "float32"
        if self._asked_precision == "auto":
            return "bfloat16" if has_bf16(self.device) else "float32"
        return self._asked_precision

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.module.state_dict().items()):
            if isinstance(tensor, torch.Tensor):
                digest.update(f"{name}{tuple(tensor.shape)}".encode())
                digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    def as_recorded(self, record: ModelRecord) -> "Model":
        """This model in the precision that `record` names, if it is the same model."""
        model = self
        if self._asked_precision == "auto" and self.precision != record.precision:
            model = self._twin()
            model._asked_precision = record.precision
        record.check_same(model.record)
        return model

    def tuned(self, module: nn.Module, by: str) -> "Model":
        """This model with `module`, a copy of its own that was fitted to new images. It keeps its identity."""
        model = self._twin()
        model.__dict__["fingerprint"] = self.fingerprint
        model.module, model.tuned_by = module.cpu().eval(), by
        return model

    def in_torch(self) -> "Model":
        return self

    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        steps = self.preprocessing
        if pixels.dtype == np.uint8 and pixels.shape[1:] == steps.size and steps.crop == 1:
            return pixels  # for a small tile, the way through torch takes a third as long as decoding
        return steps.resize(torch.from_numpy(pixels)[None])[0].numpy()

    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, embedding = self.forward(torch.from_numpy(resized))
        return logits.cpu().numpy(), embedding.cpu().numpy()

    def run(self, images: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Logits and embeddings of resized images (bands, h, w)."""
        return by_shape(images, lambda stack, _: self.forward(stack), self.batch_pixels)

    def run_changed(
        self, images: list[torch.Tensor], change: Callable[[torch.Tensor, list[int]], torch.Tensor]
    ) -> torch.Tensor:
        """Logits of images at their own size, after `change(stack, their positions)`."""
        size, resize = self.preprocessing.size, self.preprocessing.resize
        if size is None:
            found = by_shape(images, lambda *part: self.forward(resize(change(*part))), self.batch_pixels)
            return found[0]
        logits, step = [], max(1, self.batch_pixels // (size[0] * size[1]))
        for start in range(0, len(images), step):

            def prepare(stack: torch.Tensor, places: list[int], start: int = start) -> tuple[torch.Tensor]:
                return (as_float(resize(change(stack, [start + place for place in places]))),)

            logits.append(
                self.forward(*by_shape(images[start : start + step], prepare, self.batch_pixels))[0]
            )
        return torch.cat(logits)

    def forward(self, resized: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits and embeddings of one resized batch. Gradients flow to the images."""
        try:
            return self._forward(resized)
        except torch.OutOfMemoryError:
            if len(resized) == 1:
                raise CoversetError(
                    f"One image does not fit in the memory of {self.device}. Use another device."
                ) from None
        # Outside the handler, so that the failed batch's tensors are freed first.
        logits, embeddings = zip(*map(self.forward, resized.tensor_split(2)), strict=True)
        return torch.cat(logits), torch.cat(embeddings)

    def _forward(self, resized: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        batch = self.preprocessing.normalise(to_device(resized, self.device))
        try:
            with self._lock:
                if self._runner is None:
                    self._runner = self._make_runner(batch[:2].detach())
            # One batch at a time bounds a GPU's memory; on a CPU, each core runs its own.
            with self._lock if self.on_gpu else nullcontext():
                logits, embedding = self._runner(batch)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            raise CoversetError(
                f"The model failed on images of shape {tuple(batch.shape[1:])}: {str(error).splitlines()[0]}. "
                "Check its number of bands, and give size= if it needs one size."
            ) from error
        return self.checked(logits, len(batch)), embedding

    def _make_runner(self, probe: torch.Tensor) -> Runner:
        with torch.no_grad():
            if self.precision == "bfloat16":
                runner = Runner(self.module, probe, bf16=True)
                try:
                    runner(probe)
                    return runner
                except (RuntimeError, TypeError):
                    if self._asked_precision != "auto":
                        raise
            return Runner(self.module, probe, bf16=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process keeps its precision, and is made fast there."""
        return vars(self) | {
            "_asked_precision": self.precision,
            "_runner": None,
            "_lock": None,
            "device": self.device.type,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        device = choose_device(None if state["device"] in ("cpu", "cuda") else state["device"])
        vars(self).update(state, _lock=threading.RLock(), device=device)

    def _twin(self) -> "Model":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _runner=None, _lock=threading.RLock())
        return twin

    def __repr__(self) -> str:
        name = self.source or type(self.module).__name__
        return f"<Model: {name}, {self.role}, {self.precision} on {self.device}>"


def _differs_in_training(layer: nn.Module) -> bool:
    dropping = getattr(layer, "p", 0) or getattr(layer, "drop_prob", 0)
    return layer.training and bool(getattr(layer, "track_running_stats", False) or dropping)
