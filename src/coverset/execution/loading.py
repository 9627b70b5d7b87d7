"""Load one image for one model: its bands, in its units, with NaN where there is no data."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from coverset.core.sets import NO_DATA
from coverset.core.steps import Steps
from coverset.data.encoding import Encoding
from coverset.data.pictures import Picture, Units, UnreadableError, either, is_nodata, is_plain
from coverset.data.selection import Selection
from coverset.data.source import Source
from coverset.data.units import Conversion, conversion_for
from coverset.execution.survey import Facts, Storage

if TYPE_CHECKING:
    import torch

# More pixels than this that are 0 in every band are worth a word. A few may be shadow.
_NOTABLE_ZERO_SHARE = 0.05
_NEXT_TO_NOTHING = 1e-9


@dataclass(kw_only=True, slots=True)
class Loaded:
    """One image in the model's units, at its own size.

    Attributes:
        index: its place in the source.
        values: (bands, h, w), as uint8 that stands for 0..1, or as float32 with NaN for nodata.
        nodata: the share of the values that are missing.
        digest: 64 bits of its stored values. Weights files hold those of their training images.
        identity: the digest, or 0 if the image is so plain that another may equal it by chance.
        grey: the file has one band, which `values` repeats for a model of three.
    """

    index: int
    values: np.ndarray
    nodata: float
    digest: int
    identity: int
    encoding: Encoding
    grey: bool
    facts: Facts
    storage: Storage

    @property
    def span(self) -> tuple[float, float]:
        """Its least and greatest value."""
        return self.facts.low, self.facts.high

    @property
    def size(self) -> tuple[int, int]:
        """Its height and width in the file."""
        return self.facts.height, self.facts.width

    @property
    def pixels(self) -> torch.Tensor:
        import torch

        return torch.from_numpy(self.values)


class Loader:
    """Brings the pictures of `source` to the units of a model with these `steps`."""

    def __init__(self, source: Source, steps: Steps) -> None:
        said = source.description
        self._said = said
        self._steps = steps
        self._min_valid = max(source.min_valid, _NEXT_TO_NOTHING)
        self._needs_centre = source.needs_centre
        self._nodata = steps.nodata if said.nodata is None else said.nodata
        self._conversions: dict[tuple[np.dtype, int | None, tuple[Units, ...] | None], Conversion] = {}

    def load(self, index: int, picture: Picture, selection: Selection) -> Loaded:
        """The selected bands of a picture. One that holds too little data is an `UnreadableError`."""
        stored = selection.of(picture.pixels)
        conversion = self._conversion(picture, selection)
        zero_share = self._zero_share(picture, stored)
        values = conversion.apply(stored, self._missing(picture, selection, stored))
        low = float(values.min())
        nodata = float(np.isnan(values).mean()) if math.isnan(low) else 0.0
        no_centre = (
            nodata
            and self._needs_centre
            and np.isnan(values[:, values.shape[1] // 2, values.shape[2] // 2]).any()
        )
        if no_centre or 1 - nodata - zero_share < self._min_valid:
            raise UnreadableError(NO_DATA)
        full_scale = 255 if values.dtype == np.uint8 else 1
        height, width = picture.full_size or values.shape[1:]
        facts = Facts(
            low=float(np.nanmin(values) if nodata else low) / full_scale,
            high=float(np.nanmax(values) if nodata else values.max()) / full_scale,
            height=height,
            width=width,
            resolution=picture.resolution or 0.0,
            zero_filled=len(picture.pixels) > 1 and zero_share > _NOTABLE_ZERO_SHARE,
        )
        return Loaded(
            index=index,
            values=values,
            nodata=nodata,
            digest=picture.digest,
            identity=0 if is_plain(picture.pixels) else picture.digest,
            encoding=conversion.encoding,
            grey=selection.grey,
            facts=facts,
            storage=Storage(
                selection.names,
                conversion.depth,
                conversion.tags,
                conversion.scale_given,
                picture.names,
                selection.given,
            ),
        )

    def _conversion(self, picture: Picture, selection: Selection) -> Conversion:
        tags = picture.tags and tuple(picture.tags[place] for place in selection.places)
        key = (picture.dtype, picture.bits, tags)
        if key not in self._conversions:
            self._conversions[key] = conversion_for(*key, self._said, self._steps)
        return self._conversions[key]

    def _missing(self, picture: Picture, selection: Selection, stored: np.ndarray) -> np.ndarray | None:
        marked = None if picture.missing is None else either(None, selection.of(picture.missing))
        return marked if self._nodata is None else either(marked, is_nodata(stored, self._nodata))

    def _zero_share(self, picture: Picture, stored: np.ndarray) -> float:
        """The pixels that are 0 in every band, where nobody has said what stands for nodata."""
        if not picture.zero_may_be_fill or self._nodata is not None or stored[0].all():
            return 0.0
        return float(np.mean(~stored.any(axis=0)))
