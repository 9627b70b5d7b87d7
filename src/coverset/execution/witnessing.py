"""Run the witness on a bounded sample of the images."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from coverset.core.bands import true_colours
from coverset.core.errors import CoversetError, warn
from coverset.core.outputs import Outputs
from coverset.core.witness_view import DEFAULT_WITNESS, WitnessView
from coverset.data.sources import Source
from coverset.execution.loop import chunked, map_chunks
from coverset.execution.reading import Reader
from coverset.models.network import Network

if TYPE_CHECKING:
    from coverset.models.model import Model

MOST_WITNESSED = 1000
_BATCH_IMAGES = 32
# Photos are decoded no smaller than this, which is twice what the witness takes.
_ENOUGH_PIXELS = 224


class Witness:
    """A frozen network, which is loaded when it first has images to see. Threads may share one.

    Args:
        name: "timm:NAME".
        device: where it runs.
    """

    def __init__(self, name: str, device: str | None = None) -> None:
        self.name = name
        self._device = device
        self._network: Model | None = None
        self._missing: str | None = None
        self._lock = threading.Lock()

    @classmethod
    def named(cls, name: str | None, device: str | None = None) -> Witness | None:
        """The witness that a user asked for: "auto", "none" or "timm:NAME". A wrong name is refused at once."""
        if name is None or name == "none":
            return None
        if name == "auto":
            return cls(DEFAULT_WITNESS, device)
        from coverset.models.witness import timm_name

        timm_name(name)
        return cls(name, device)

    def look(
        self,
        model: Network,
        source: Source,
        outputs: Outputs,
        bands: tuple[int, ...] | None = None,
        most: int = MOST_WITNESSED,
    ) -> Outputs:
        """`outputs`, which `model` gave for `source`, with the witness's view. `bands` are a calibration's."""
        if not len(outputs):
            return outputs
        network = self._loaded()
        if network is None:
            return replace(outputs, witness=WitnessView(self.name, missing=self._missing))
        assert outputs.ids is not None
        rows = np.sort(np.random.default_rng(0).permutation(len(outputs))[:most])
        places = source.places(outputs.ids[rows])
        reader = Reader(source, model.preprocessing, model.likely_band_count, enough=_ENOUGH_PIXELS)
        with closing(reader.source):
            assert reader.first is not None
            bands = bands or visible_bands(reader.found_bands, len(reader.first.values))
            seen, embedding = _embedded(network, reader, places, bands)
        return replace(outputs, witness=WitnessView(self.name, bands, rows[np.isin(places, seen)], embedding))

    def _loaded(self) -> Model | None:
        with self._lock:
            if self._network is None and self._missing is None:
                try:
                    self._network = _load(self.name, self._device)
                except CoversetError as error:
                    self._missing = str(error)
                    warn(f"Going on without a witness, so sets adapt less well to a shift. {error}")
            return self._network


def _load(name: str, device: str | None) -> Model:
    if find_spec("timm") is None:
        raise CoversetError('It needs timm, which the extra "vision" installs.')
    from coverset.models.witness import load_witness

    return load_witness(name, device)


def visible_bands(names: Sequence[str] | None, count: int) -> tuple[int, ...]:
    """The positions of red, green and blue. Without those names, the first, the middle and the last band.

    >>> visible_bands(["blue", "green", "red", "nir"], 4), visible_bands(None, 5), visible_bands(["VV"], 1)
    ((2, 1, 0), (0, 2, 4), (0, 0, 0))
    """
    return true_colours(names or ()) or (0, count // 2, count - 1)


def _embedded(
    network: Model, reader: Reader, places: np.ndarray, bands: tuple[int, ...]
) -> tuple[list[int], np.ndarray]:
    """The images at `places` that could be read, and their embeddings."""
    from coverset.models.witness import as_photo

    def embed(chunk: Sequence[int]) -> list[tuple[int, np.ndarray]]:
        photos = {
            image.index: network.fit_image(as_photo(image.values, bands))
            for image in reader.read(places[list(chunk)].tolist())
        }
        if not photos:
            return []
        embedding, _ = network.predict(np.stack(list(photos.values())))
        return list(zip(photos, embedding, strict=True))

    parts = map_chunks(embed, chunked(len(places), _BATCH_IMAGES), "Running the witness")
    found = [pair for part in parts for pair in part]
    return [place for place, _ in found], np.array([values for _, values in found], dtype=np.float16)
