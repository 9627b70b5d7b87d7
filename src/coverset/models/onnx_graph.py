"""An ONNX graph in onnxruntime: how it takes images, and which of its outputs holds the classes' scores."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from coverset.core.errors import CoversetError, check_choice, listing
from coverset.core.steps import check_flag
from coverset.models.settings import MissingSettingError, first_line

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
_SCORE_NAMES = ("logits", "probabilities", "probs")

# The lengths of a tensor's axes, or None where the graph leaves one open.
type Shape = list[int | None]


class Graph:
    """A graph that maps float images to scores.

    Args:
        band_count, class_count: what the settings say, if they do.
        bands_last, output_name: the user's choice, where the graph leaves one.
        calibrated: it was calibrated without those, so with bands first and on its first output, wherever
            nothing tells otherwise. The fingerprint shows if that was not so.
    """

    def __init__(
        self,
        path: Path,
        device: str | None,
        *,
        band_count: int | None,
        class_count: int,
        bands_last: bool | None,
        output_name: str | None,
        calibrated: bool,
    ) -> None:
        self._path = path.resolve()
        self._device = device
        self._session = _open(path, device)
        image_input = _image_input(self._session, path)
        self._input_name = image_input.name
        self._dtype = _FLOATS[image_input.type]
        self._batch_size, *sides = _shape(image_input)
        self._bands_last = _has_bands_last(sides, band_count) if bands_last is None else bands_last
        if self._bands_last is None and not calibrated:
            raise MissingSettingError(
                f"{path} takes images of shape {tuple(sides)}, where the bands could be first or last. "
                'Give the setting "bands_last" as true or false.'
            )
        check_flag("bands_last", self._bands_last or False)
        self.band_count = sides[2] if self._bands_last else sides[0]
        size = tuple(sides[:2] if self._bands_last else sides[1:])
        self.size = size if all(size) else None
        outputs = self._session.get_outputs()
        self._output_name = _choose_output(path, outputs, size, class_count, output_name, calibrated)
        # Choices that give other scores from the same files.
        choices = [self._output_name] if self._output_name != outputs[0].name else []
        if self._bands_last and sides[0] == sides[2]:
            choices.append("bands last")
        self.reading = ",".join(choices)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The scores (n, classes) of normalised images (n, bands, h, w)."""
        scores = self._in_batches(batch)
        if not _is_one_row(list(scores.shape)):
            raise CoversetError(
                f"{self._path} must return outputs of shape (images, classes), not {scores.shape}. If it is a "
                "segmentation network, give it a scene."
            )
        return scores.reshape(len(batch), -1)

    def maps(self, batch: np.ndarray) -> np.ndarray | None:
        """The scores (n, h, w, classes) of each pixel, or None if the graph gives one row for an image."""
        scores = self._in_batches(batch)
        if _is_one_row(list(scores.shape)):
            return None
        size = batch.shape[2:]
        if scores.ndim == 3:
            scores = scores[:, None]
        if scores.shape[2:] == size and not (self._bands_last and scores.shape[1:3] == size):
            return scores.transpose(0, 2, 3, 1)
        if scores.shape[1:3] != size:
            raise CoversetError(
                f"{self._path} returns {scores.shape[1:]} for a window of {size}. "
                "Export it with outputs for each pixel."
            )
        return scores

    def _in_batches(self, batch: np.ndarray) -> np.ndarray:
        count = len(batch)
        step = self._batch_size or count
        if self._bands_last:
            batch = batch.transpose(0, 2, 3, 1)
        batch = np.ascontiguousarray(batch, self._dtype)
        if count % step:  # repeat images to fill a fixed batch
            batch = np.resize(batch, (count + -count % step, *batch.shape[1:]))
        scores = np.concatenate([self._run(part) for part in np.split(batch, len(batch) // step)])
        return scores[:count].astype(np.float32)

    def _run(self, batch: np.ndarray) -> np.ndarray:
        try:
            (scores,) = self._session.run([self._output_name], {self._input_name: batch})
        except Exception as error:  # onnxruntime's errors share no base
            cause = " ".join(str(error).split())
            raise CoversetError(
                f"{self._path} failed on images of shape {batch.shape[1:]}: {cause}"
            ) from None
        if len(batch) == 1 and scores.ndim < 2:  # the graph squeezed the batch away
            scores = scores.reshape(1, -1)
        if scores.shape[:1] != (len(batch),):
            raise CoversetError(
                f"{self._path} must return outputs of shape (images, classes), not {scores.shape} for "
                f"{len(batch)} images."
            )
        return scores

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another process opens the file for itself."""
        vars(self).update(state)
        self._session = _open(self._path, self._device)


def _open(path: Path, device: str | None) -> onnxruntime.InferenceSession:
    check_choice("device of an ONNX model", device or "cpu", ("cpu", "cuda"))
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    if device == "cuda" and not has_cuda:
        raise CoversetError("This onnxruntime has no CUDA. Install onnxruntime-gpu, or leave the device out.")
    providers = ["CUDAExecutionProvider"] if has_cuda and device != "cpu" else []
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each core runs its own chunk
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(path, options, [*providers, "CPUExecutionProvider"])
    except Exception as error:  # as above
        raise CoversetError(f"{path} is no ONNX model that can be run here: {first_line(error)}.") from None


def _image_input(session: onnxruntime.InferenceSession, path: Path) -> Any:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _FLOATS:
        found = listing(f"{each.name}: {each.type} {each.shape}" for each in inputs)
        raise CoversetError(
            f"{path} must take one input of float images (n, bands, height, width), but it takes {found}. "
            "Export it so."
        )
    return inputs[0]


def _shape(tensor: Any) -> Shape:
    return [side if isinstance(side, int) and side > 0 else None for side in tensor.shape]


def _has_bands_last(sides: Shape, band_count: int | None) -> bool | None:
    """Whether an image's three axes end with the bands. None where a mistake would go unnoticed."""
    first, middle, last = sides
    if first == last:
        return None if first else False  # with no fixed axis, the convention of ONNX holds
    # From here on, the wrong choice would ask for another number of bands than the images have.
    if band_count and band_count in (first, last):
        return band_count == last
    if middle in (first, last):  # the equal pair is height and width
        return middle == first
    if first is None or last is None:
        return first is None and (last or 0) < (middle or 0)
    return last < min(first, middle or first)


def _is_one_row(shape: Shape) -> bool:
    """Whether each image's output can be a row of scores, and is no map of features or of pixels."""
    return sum(side is not None and side > 1 for side in shape[1:]) <= 1


def _is_map(shape: Shape, size: tuple[int | None, ...]) -> bool:
    """Whether the output has a value for each pixel of the input."""
    return len(shape) == 4 and size in (tuple(shape[2:]), tuple(shape[1:3]))


def _fits_classes(shape: Shape, class_count: int) -> bool:
    sides = [side for side in shape[1:] if side]
    unknown = not shape or len(sides) < len(shape) - 1
    return not class_count or unknown or max(math.prod(sides), 2) == class_count


def _choose_output(
    path: Path,
    outputs: list[Any],
    size: tuple[int | None, ...],
    class_count: int,
    name: str | None,
    calibrated: bool,
) -> str:
    shapes = {each.name: _shape(each) for each in outputs if each.type in _FLOATS}
    names = [each for each, shape in shapes.items() if _is_one_row(shape)]
    maps = [each for each, shape in shapes.items() if _is_map(shape, size)]
    names = names + maps if name in maps else names or maps
    if not names:
        found = listing(f"{each.name}: {each.type} {each.shape}" for each in outputs)
        raise MissingSettingError(
            f"{path} gives no score for each class, but only {found}. Export it with its logits."
        )
    if name is not None:
        check_choice(f"output_name of {path}", name, names)
        return name
    names = [each for each in names if _fits_classes(shapes[each], class_count)] or names
    # Logits and probabilities are the same scores, so either will do.
    scores = [each for each in names if each.casefold() in _SCORE_NAMES]
    if scores or len(names) == 1 or calibrated:
        return (scores or names)[0]
    raise MissingSettingError(
        f"{path} has the outputs {listing(names)}. Name the one that holds the classes' scores with the "
        'setting "output_name".'
    )
