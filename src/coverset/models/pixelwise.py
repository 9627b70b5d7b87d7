"""`PixelModel`: a network that gives each pixel of a scene its own outputs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coverset.core.errors import CoversetError, check_count, refuse_unused
from coverset.core.image_record import SceneRecord
from coverset.core.steps import Steps
from coverset.models.network import Network

# From normalised images (n, bands, h, w) to outputs (n, h, w, classes), less any edge that the network uses up.
type PixelFunction = Callable[[np.ndarray], np.ndarray]

_SEGMENTATION_WINDOW = 256
_MARGIN_SHARE = 1 / 8


class PixelModel:
    """`network`, run on a scene as `record` says. Threads may share one.

    Attributes:
        local: a pixel's outputs depend on its own small window alone. Otherwise it is a segmentation network.
        reach: the pixels on each side of a pixel that a local model sees.
    """

    def __init__(self, network: Network, record: SceneRecord) -> None:
        assert record.window is not None
        self.network = network
        self.local = record.margin is None
        self.reach = record.window[0] // 2 if self.local else 0
        self._function = _function_of(network, self.reach)

    def outputs(self, images: np.ndarray) -> np.ndarray:
        """Outputs (n, h, w, classes) of float images (n, bands, h, w), less `reach` on each side."""
        found = self._function(_normalised(images, self.network.preprocessing))
        rows = self.network.checked(found.reshape(-1, found.shape[3]), found.size // found.shape[3])
        return rows.reshape(*found.shape[:3], -1)

    def of_patches(self, patches: np.ndarray) -> np.ndarray:
        """A local model's outputs (n, classes) of each pixel's window (n, bands, side, side)."""
        if self.reach:
            return self.outputs(patches)[:, 0, 0]
        return self.outputs(patches[:, :, 0].transpose(2, 1, 0)[..., None])[0, :, 0]  # one image is quicker


def _function_of(network: Network, reach: int) -> PixelFunction:
    if own := getattr(network, "pixel_outputs", None):
        return own
    from coverset.models.segmentation import TorchPixels

    return TorchPixels(network.in_torch(), reach)


def _normalised(images: np.ndarray, steps: Steps) -> np.ndarray:
    """Nodata takes the model's mean, or else that of its window."""
    mean = np.array(steps.mean or 0, dtype=np.float32).reshape(-1, 1, 1)
    result = images - mean
    result /= np.array(steps.std or 1, dtype=np.float32).reshape(-1, 1, 1)
    missing = np.isnan(result)
    if missing.any():
        np.copyto(result, 0, where=missing)
    if missing.any() and not steps.mean:
        counts = np.count_nonzero(~missing, axis=(2, 3), keepdims=True).astype(np.float32)
        np.copyto(result, result.sum(axis=(2, 3), keepdims=True) / np.maximum(counts, 1), where=missing)
    return result[:, ::-1] if steps.reverse_bands else result


def reading_for(
    network: Network, scene: SceneRecord, bands: int, window: tuple[int, int] | None, margin: int | None
) -> SceneRecord:
    """`scene` with the windows that a model takes. `window` and `margin` are the user's.

    Raises:
        CoversetError: the model does not say how large its windows are, or an option does not fit it.
    """
    own = network.trained_scene.record if network.trained_scene else getattr(network, "scene_record", None)
    if own and own.per_pixel:
        refuse_unused("on this pixel model", window=window not in (None, own.window), margin=margin)
        return replace(scene, window=own.window, per_pixel=True)
    window = window or (own and own.window) or network.preprocessing.size
    trial = window or (_SEGMENTATION_WINDOW, _SEGMENTATION_WINDOW)
    if not _segments(network, (network.likely_band_count or bands, *trial)):
        refuse_unused("unless the model is a segmentation network", margin=margin)
        if window is None:
            raise CoversetError(
                "The model does not say how large its tiles are. Give their side with `window=`."
            )
        return replace(scene, window=window)
    margin = int(_MARGIN_SHARE * min(trial)) if margin is None else margin
    check_count("`margin=`", margin, least=0, most=min(trial) * 3 // 8)
    return replace(scene, window=trial, per_pixel=True, margin=margin)


def _segments(network: Network, shape: tuple[int, ...]) -> bool:
    """Whether the network answers an image of this shape with a map."""
    if own := getattr(network, "segments", None):
        return own(shape)
    from coverset.models.segmentation import segments

    return segments(network.in_torch(), shape)
