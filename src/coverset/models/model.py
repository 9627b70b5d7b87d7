"""`Model`: a torch module with its class names, band names and preprocessing."""

import copy
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from coverset.core.errors import CoversetError, check_choice
from coverset.models.devices import choose_device, has_bf16, to_device
from coverset.models.fingerprints import fingerprint_of
from coverset.models.network import Network
from coverset.models.preprocessing import Preprocessing, as_float, by_shape
from coverset.models.runner import Runner, in_int8
from coverset.models.settings import Settings, first_line, overridden

if TYPE_CHECKING:
    from coverset.models.training_summary import TrainingSummary

PRECISIONS = ("auto", "float32", "bfloat16", "int8")

# Changes a stack of images at their own size. It also gets their positions among all the images.
type Change = Callable[[torch.Tensor, list[int]], torch.Tensor]


class Model(Network):
    """A classifier, copied as it is now and run in evaluation mode. Threads may share one.

    Args:
        module: maps float32 images (n, bands, h, w) to logits or probabilities (n, classes). It is never
            changed.
        classes: the class names, in the order of the outputs.
        bands: the names of the bands that it takes, in order, or a preset such as "eurosat".
        size: resize images to this, as one side or (height, width). By default they keep their size.
        crop: the share of each side that is kept. Images are resized to size / crop, and then cropped.
        fit: how images of another shape are resized. "center" keeps their proportions and crops, "border"
            keeps them and pads with the mean, "squash" stretches, and "square" crops a square first.
        interpolation: "bilinear", "bicubic", "nearest" or "lanczos".
        mean, std: normalise each band, after any noise is added.
        scale, offset: a value is (stored + offset) / scale. 8-bit images are divided by 255 instead.
        value_range: the (low, high) that those values should lie in. Images far outside are refused.
        nodata: a stored value that marks missing pixels, in files that do not say so themselves.
        use_tags: apply the scale and offset tags of files that have them.
        resize_to: in place of `crop`, the size before the crop. What it lacks of `size` is black.
        crop_rounding: where a crop starts if its margins cannot be equal: at the "nearest" pixel as in
            torchvision, or rounded "down" as in transformers.
        reverse_bands: give the module the normalised bands in reverse order, as BGR models need.
        subset: keep only these classes, by name or index, as ImageNet-R and ImageNet-A need.
        precision: "float32", "bfloat16" or "int8". "auto" is bfloat16 where the hardware has it. int8 is for
            a CPU without that.
        device: by default, CUDA if there is one and the precision is not int8.

    Attributes:
        training: what `train` or `train_vae` found, on the model that it returns. Otherwise None.

    Raises:
        CoversetError: `module` is no torch module, or a setting is of the wrong type or out of range.
    """

    preprocessing: Preprocessing
    training: TrainingSummary | None = None
    # The arguments of the `Noise` that `train` added, if it added any.
    trained_noise: dict[str, Any] | None = None

    def __init__(
        self,
        module: nn.Module,
        *,
        classes: Iterable[str | int] | None = None,
        bands: str | Sequence[str] | None = None,
        size: int | tuple[int, int] | None = None,
        crop: float = 1.0,
        fit: str = "center",
        interpolation: str = "bilinear",
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        scale: float = 1.0,
        value_range: tuple[float, float] | None = None,
        offset: float = 0.0,
        nodata: float | None = None,
        use_tags: bool = True,
        resize_to: int | tuple[int, int] | None = None,
        crop_rounding: str = "nearest",
        reverse_bands: bool = False,
        subset: Sequence[str | int] | None = None,
        precision: str = "auto",
        device: str | torch.device | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise CoversetError(f"Model takes a torch module, not {type(module).__name__}. See load_model.")
        check_choice("precision", precision, PRECISIONS)
        super().__init__(classes, subset)
        self.preprocessing = Preprocessing(
            bands=bands,
            size=size,
            crop=crop,
            fit=fit,
            interpolation=interpolation,
            mean=mean,
            std=std,
            scale=scale,
            value_range=value_range,
            offset=offset,
            nodata=nodata,
            use_tags=use_tags,
            resize_to=resize_to,
            crop_rounding=crop_rounding,
            reverse_bands=reverse_bands,
        )
        self.device = _device_for(precision, device)
        self.was_training = any(_differs_in_training(layer) for layer in module.modules())
        self.module = _private_copy(module)
        self._asked_precision = precision
        # By the precision that was asked for. Shallow copies share them, and the lock that guards them.
        self._runners: dict[str, Runner] = {}
        self._lock = threading.RLock()

    @property
    def skipped(self) -> dict[str, str]:
        """The training images that could not be used, each with the reason."""
        return self.training.skipped if self.training else {}

    @cached_property
    def likely_band_count(self) -> int | None:
        """The declared number of bands, or else what the first convolution takes."""
        convolutions = (layer.in_channels for layer in self.module.modules() if isinstance(layer, nn.Conv2d))
        return self.preprocessing.band_count or next(convolutions, None)

    @property
    def precision(self) -> str:
        """What it runs in. A module that cannot use bfloat16 shows as float32 once it has run."""
        if self._runner and self._asked_precision != "int8":
            return "bfloat16" if self._runner.bf16 else "float32"
        if self._asked_precision == "auto":
            return "bfloat16" if has_bf16(self.device) else "float32"
        return self._asked_precision

    @property
    def _runner(self) -> Runner | None:
        return self._runners.get(self._asked_precision)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.module)

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    @property
    def device_name(self) -> str:
        return str(self.device)

    def _in_precision(self, precision: str) -> Self:
        model = self._shallow_copy()
        possible = precision != "int8" or self.device.type == "cpu"
        if self._asked_precision == "auto" and self.precision != precision and possible:
            model._asked_precision = precision
        return model

    def with_settings(self, settings: Settings) -> Model:
        """The same weights, with their record of training, under other settings."""
        own = asdict(self.preprocessing) | {
            "classes": self._all_classes or None,
            "subset": None if self._subset is None else self.classes,
            "precision": self._asked_precision,
            "device": self.device,
        }
        if settings.get("precision") == "int8":
            del own["device"]
        model = Model(self.module, **overridden(own, settings))
        model.fingerprint = self.fingerprint
        model.role = self.role
        model.trained_on = self.trained_on
        model.trained_noise = self.trained_noise
        model.trained_scene = self.trained_scene
        model.tuned_by = self.tuned_by
        model.was_training = self.was_training
        return model

    def tuned(self, module: nn.Module, by: str) -> Model:
        """This model with `module`, a copy of its own that was fitted to new images. It keeps its identity."""
        model = self._shallow_copy()
        model.fingerprint = self.fingerprint
        model.module = module.cpu().eval()
        model.tuned_by = by
        model._runners = {}
        model._lock = threading.RLock()
        return model

    def in_torch(self) -> Model:
        return self

    def fit_image(self, pixels: np.ndarray) -> np.ndarray:
        steps = self.preprocessing
        unchanged = pixels.shape[1:] == steps.size and steps.crop == 1 and not steps.resize_to
        if unchanged and pixels.dtype == np.uint8:
            return pixels  # for a small tile, the way through torch takes a third as long as decoding
        return steps.resize(torch.from_numpy(pixels)[None])[0].numpy()

    def predict(self, resized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, embedding = self.forward(torch.from_numpy(resized))
        return logits.cpu().numpy(), embedding.cpu().numpy()

    def run(self, images: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """Logits and embeddings of resized images (bands, h, w)."""
        return by_shape(images, lambda stack, _: self.forward(stack), self.batch_pixels)

    def run_changed(self, images: list[torch.Tensor], change: Change) -> torch.Tensor:
        """Logits of images at their own size, after `change(stack, their positions)`."""
        steps = self.preprocessing

        def run_stack(stack: torch.Tensor, places: list[int]) -> tuple[torch.Tensor, ...]:
            return self.forward(steps.resize(change(stack, places)))

        def prepare(start: int, stack: torch.Tensor, places: list[int]) -> tuple[torch.Tensor]:
            changed = change(stack, [start + place for place in places])
            return (as_float(steps.resize(changed)),)

        if steps.size is None:
            return by_shape(images, run_stack, self.batch_pixels)[0]
        # Images of all shapes share a batch once they are resized.
        batch_size = max(1, self.batch_pixels // (steps.size[0] * steps.size[1]))
        logits = []
        for start in range(0, len(images), batch_size):
            part = images[start : start + batch_size]
            (batch,) = by_shape(part, partial(prepare, start), self.batch_pixels)
            logits.append(self.forward(batch)[0])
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
            runner = self._runner or self._prepare_runner(batch[:2].detach())
            # One batch at a time bounds a GPU's memory; on a CPU, each core runs its own.
            with self._lock if self.on_gpu else nullcontext():
                logits, embedding = runner(batch)
        except torch.OutOfMemoryError, MemoryError, CoversetError:
            raise
        except Exception as error:  # the module is the user's code, and may raise anything
            raise CoversetError(
                f"The model failed on images of shape {tuple(batch.shape[1:])}: {first_line(error)}. "
                'Check its number of bands, and give the setting "size" if it needs one size.'
            ) from error
        return self.checked(logits, len(batch)), embedding

    def _prepare_runner(self, probe: torch.Tensor) -> Runner:
        # Weights that were copied in the first caller's inference mode could never pass a gradient.
        with self._lock, torch.inference_mode(False), torch.no_grad():
            if self._asked_precision not in self._runners:
                self._runners[self._asked_precision] = self._make_runner(probe.clone())
            return self._runners[self._asked_precision]

    def _make_runner(self, probe: torch.Tensor) -> Runner:
        if self.precision == "int8":
            return in_int8(self.module, probe)
        if self.precision == "bfloat16":
            runner = Runner(self.module, probe, bf16=True)
            try:
                runner(probe)
                return runner
            except RuntimeError, TypeError:
                if self._asked_precision != "auto":
                    raise
        return Runner(self.module, probe, bf16=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process keeps its precision, and is made fast there."""
        return vars(self) | {
            "_asked_precision": self.precision,
            "_runners": {},
            "_lock": None,
            "device": self.device.type,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        named = None if state["device"] in ("cpu", "cuda") else state["device"]
        device = _device_for(state["_asked_precision"], named)
        vars(self).update(state, _lock=threading.RLock(), device=device)

    def __repr__(self) -> str:
        name = self.source or type(self.module).__name__
        return f"<Model: {name}, {self.role}, {self.precision} on {self.device}>"


def _device_for(precision: str, device: str | torch.device | None) -> torch.device:
    if precision != "int8":
        return choose_device(device)
    chosen = choose_device(device or "cpu")
    if chosen.type != "cpu":
        raise CoversetError(f"int8 runs on a CPU, not on {chosen}. Leave out the device or the precision.")
    return chosen


def _private_copy(module: nn.Module) -> nn.Module:
    module = getattr(module, "_orig_mod", module)  # undo torch.compile
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    try:
        return copy.deepcopy(module).cpu().float().eval()
    except (TypeError, RuntimeError) as error:
        raise CoversetError(
            f"The module cannot be copied: {first_line(error)}. Build it anew and load its state dict."
        ) from error


def _differs_in_training(layer: nn.Module) -> bool:
    dropping = getattr(layer, "p", 0) or getattr(layer, "drop_prob", 0)
    return layer.training and bool(getattr(layer, "track_running_stats", False) or dropping)
