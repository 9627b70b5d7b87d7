"""What may happen to an image (`Threat`), and the Gaussian noise of the same shape (`Noise`).

A fault is a vector of parameters: a change for each pixel, band or column. Faults of one kind add, so
noise on those parameters hides any fault that is small beside it. That is all that certification needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from coverset.certified.amounts import Amount, amount_table, amount_text, checked_amount, each_amount
from coverset.certified.threats import THREAT_KINDS, ThreatKind
from coverset.core.bands import band_indices
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_count, listing
from coverset.core.provenance import Assumption

if TYPE_CHECKING:
    from coverset.data.sources import Source
    from coverset.execution.inference import Change
    from coverset.models.network import Network


@dataclass(frozen=True, kw_only=True)
class FaultShape:
    """The kind of a fault, and the bands and pixels that it reaches."""

    kind: str = "l2"
    bands: Sequence[str | int] | None = None
    region: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.formula.needs_region and self.region is None:
            raise CoversetError("A region threat needs a region: top, left, height and width in pixels.")
        if self.bands is not None:
            bands = [self.bands] if isinstance(self.bands, str | int) else list(self.bands)
            if not bands:
                raise CoversetError("bands is empty. Name at least one, or leave it out for all bands.")
            object.__setattr__(self, "bands", tuple(b if isinstance(b, str) else int(b) for b in bands))
        if self.region is not None:
            if len(self.region) != 4:
                raise CoversetError(f"A region is top, left, height and width in pixels, not {self.region}.")
            for place, value in enumerate(self.region):
                check_count("Each number of a region", value, least=place // 2)
            object.__setattr__(self, "region", tuple(map(int, self.region)))

    @property
    def formula(self) -> ThreatKind:
        return THREAT_KINDS.named(self.kind)()

    def indices(self, names: Sequence[str] | None, count: int) -> list[int]:
        """The positions of the chosen bands among a model's."""
        return band_indices(self.bands, names, count)

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and columns that it reaches in an image of this size."""
        if self.region is None:
            return slice(0, height), slice(0, width)
        top, left, rows, columns = self.region
        if top + rows > height or left + columns > width:
            raise CoversetError(
                f"The region {tuple(self.region)} (top, left, height, width) does not fit in an image of "
                f"{height} x {width} pixels."
            )
        return slice(top, top + rows), slice(left, left + columns)

    def place(self) -> str:
        bands = "all bands" if self.bands is None else f"band {listing(self.bands, 13)}"
        if self.region is None:
            return bands
        top, left, height, width = self.region
        return f"{bands} in the {height} x {width} pixels from row {top}, column {left}"


@dataclass(frozen=True, kw_only=True)
class Noise(FaultShape):
    """Gaussian noise on the parameters of a fault.

    Args:
        sigma: one level, one for each band, or a mapping from classes to either.
        kind, bands, region: as for `Threat`.
        estimated: the level was estimated from images, so nothing that rests on it is guaranteed.

    Raises:
        CoversetError: the kind is unknown, or a level is negative.
    """

    sigma: Amount
    estimated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "sigma", checked_amount(self.sigma, "sigma"))

    def levels(self, bands: int, classes: Classes | None = None) -> np.ndarray:
        """sigma as (classes or 1, chosen bands)."""
        return amount_table(self.sigma, "sigma", classes, bands)

    @property
    def assumption(self) -> Assumption:
        how_known = ", a level that was estimated" if self.estimated else ""
        return Assumption(f"They must also carry {self}{how_known}.", self.estimated)

    def adder(self, model: Network, source: Source, seed: int | None) -> Change:
        from coverset.certified.faults import matched_noise

        return matched_noise(self, model, source, seed)

    def __str__(self) -> str:
        return f"{self.kind} noise of sigma {amount_text(self.sigma)} on {self.place()}"


@dataclass(frozen=True, kw_only=True)
class Threat(FaultShape):
    """The faults that certified sets must withstand, in the image's own units (8-bit images are 0..1).

    Args:
        radius: one number, one for each band, or a mapping from classes to either. A class left out gets 0.
        kind: "l2" is any change of bounded l2 norm; "region" is the same within `region`; "offset" adds a
            constant to each band; "gain" multiplies each band by a factor from exp(-radius) to exp(radius);
            "stripes" adds a constant to each column, with a bounded l2 norm over the columns.
        bands: names, or indices from 0. By default, all.
        per_band: each band has the radius to itself, instead of sharing one l2 budget. That is the default
            for offsets and gains, and where radii are given by band.
        region: top, left, height and width in pixels. It confines a fault of any kind.
        estimated: the radius was estimated from images, so the sets are estimated and not certified.

    Raises:
        CoversetError: the kind is unknown, or a radius is negative.

    >>> print(Threat(bands=["B04"], radius={"Forest": 0.5, "River": 0.25}))
    a change of l2 norm up to (0.5 for Forest, 0.25 for River; 0 for any other class) on band B04
    """

    radius: Amount
    per_band: bool | None = None
    estimated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "radius", checked_amount(self.radius, "radius"))
        by_band = any(np.size(each) > 1 for each in each_amount(self.radius))
        if by_band and self.per_band is False:
            raise CoversetError("Radii are given by band, so the bands cannot also share one budget.")
        if self.per_band is None:
            object.__setattr__(self, "per_band", by_band or self.formula.per_band)

    def radii(self, bands: int, classes: Classes) -> np.ndarray:
        """The radius as (classes, chosen bands). A shared budget stands in every column."""
        return amount_table(self.radius, "radius", classes, bands)

    def noise(self, sigma: Amount) -> Noise:
        """Noise of this threat's shape."""
        return Noise(kind=self.kind, bands=self.bands, region=self.region, sigma=sigma)

    def scaled(self, factor: float) -> Threat:
        """The same threat with every radius multiplied by `factor`."""
        if isinstance(self.radius, dict):
            return replace(self, radius={name: np.multiply(r, factor) for name, r in self.radius.items()})
        return replace(self, radius=np.multiply(self.radius, factor))

    @property
    def largest(self) -> float:
        return float(max((np.max(each) for each in each_amount(self.radius)), default=0.0))

    def rho(self, noise: Noise, bands: int, classes: Classes) -> np.ndarray:
        """How many standard deviations of `noise` the worst fault of each class spans (classes,)."""
        radii = self.radii(bands, classes)
        sigma = noise.levels(bands)[0]
        bare = np.flatnonzero(radii.any(axis=0) & (sigma == 0))
        if bare.size:
            name = bare[0] if self.bands is None else self.bands[int(bare[0])]
            raise CoversetError(f"Band {name} is threatened but gets no noise. Give it a sigma above 0.")
        spans = radii / np.where(sigma > 0, sigma, 1)
        return np.linalg.norm(spans, axis=1) if self.per_band else spans.max(axis=1)

    def __str__(self) -> str:
        each = "each of " if self.per_band and (self.bands is None or len(self.bands) > 1) else ""
        return f"{self.formula.phrase} up to {amount_text(self.radius)} on {each}{self.place()}"
