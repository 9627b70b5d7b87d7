"""A scikit-learn classifier of pixels, as a model."""

import hashlib
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from coverset.core.errors import CoversetError, listing
from coverset.core.given import BandNames
from coverset.core.image_record import SceneRecord
from coverset.core.steps import Steps
from coverset.models.network import Network
from coverset.models.settings import first_line

# The fingerprint is of the answers to random pixels in each of these units, since a pickle's bytes vary.
_PROBE_SCALES = 10.0 ** np.arange(-1, 5, 0.5)
_PROBES = 64


class PixelClassifier(Network):
    """A fitted scikit-learn classifier whose features are one pixel's bands.

    Args:
        estimator: it needs `predict_proba`.
        bands: the bands that it was fitted on, in order. By default, the names of its features, if it has any.
        scale, offset, nodata, use_tags: as for `Model`. It gets 8-bit values as 0 to 255, as they are stored.

    Raises:
        CoversetError: it is not fitted, or takes another number of features.
    """

    scene_record = SceneRecord(window=(1, 1), per_pixel=True)

    def __init__(
        self,
        estimator: Any,
        *,
        bands: BandNames | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        nodata: float | None = None,
        use_tags: bool = True,
    ) -> None:
        if not all(hasattr(estimator, name) for name in ("predict_proba", "classes_", "n_features_in_")):
            raise CoversetError(
                f"{type(estimator).__name__} is no fitted classifier with predict_proba. Fit one."
            )
        super().__init__(estimator.classes_, None)
        self._estimator = estimator
        self._columns = getattr(estimator, "feature_names_in_", None)
        bands = list(self._columns) if bands is None and self._columns is not None else bands
        self.preprocessing = Steps(bands=bands, scale=scale, offset=offset, nodata=nodata, use_tags=use_tags)
        if self.bands and len(self.bands) != self.likely_band_count:
            raise CoversetError(
                f"The classifier takes {self.likely_band_count} features, but `bands=` names {listing(self.bands, 16)}."
            )

    @cached_property
    def fingerprint(self) -> str:
        pixels = np.random.RandomState(0).random_sample((_PROBES, 1, self.likely_band_count))
        probes = (pixels * _PROBE_SCALES[:, None]).reshape(-1, self.likely_band_count)
        return hashlib.sha256(np.rint(1000 * self._probabilities(probes)).astype("<i4").tobytes()).hexdigest()

    @property
    def precision(self) -> str:
        return "float32"

    @property
    def likely_band_count(self) -> int:
        return self._estimator.n_features_in_

    def pixel_outputs(self, images: np.ndarray) -> np.ndarray:
        pixels = images.transpose(0, 2, 3, 1)
        return self._probabilities(pixels.reshape(-1, pixels.shape[3])).reshape(*pixels.shape[:3], -1)

    def _probabilities(self, pixels: np.ndarray) -> np.ndarray:
        features: Any = pixels
        if self._columns is not None:
            import pandas

            features = pandas.DataFrame(pixels, columns=self._columns)
        try:
            return self._estimator.predict_proba(features).astype(np.float32)
        except ValueError as error:
            raise CoversetError(f"The classifier failed: {first_line(error)}.") from error

    def fit_image(self, pixels: np.ndarray) -> NoReturn:
        self.in_torch()

    def predict(self, resized: np.ndarray) -> NoReturn:
        self.in_torch()

    def in_torch(self) -> NoReturn:
        raise CoversetError(
            "A pixel classifier runs on a scene, through cs.workflows or cs.Predictor, and not on tiles."
        )


def as_network(model: Any) -> Any:
    """A scikit-learn classifier as a `PixelClassifier`. Anything else comes back as it is."""
    return PixelClassifier(model) if hasattr(model, "get_params") else model
