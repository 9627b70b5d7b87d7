"""What may happen to an image (`Threat`), and the Gaussian noise of the same shape (`Noise`).

A fault is a vector of parameters: a change for each pixel, band or column. Faults of one kind add, so
noise on those parameters hides any fault that is small beside it. That is all that certification needs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.core.bands import band_indices
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, check_choice, check_count, listing, rounded

KINDS = {
    "l2": "a change of l2 norm",
    "offset": "an offset of",
    "gain": "a log-gain of",
    "stripes": "column offsets of l2 norm",
    "region": "a change of l2 norm",
}

# One number, one for each chosen band, or either of those for each class.
Amount = Any


def _amount(value: Amount, what: str) -> Amount:
    """`value` in plain Python types, checked."""
    if isinstance(value, Mapping):
        return {str(name): _amount(each, f"{what} of {name}") for name, each in value.items()}
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.ndim > 1 or array.size == 0 or not (np.isfinite(array) & (array >= 0)).all():
        raise CoversetError(
            f"The {what} must be a finite number that is not negative, or one for each band, not {value!r}."
        )
    return array.tolist()


@dataclass(frozen=True, kw_only=True)
class _Shape:
    kind: str = "l2"
    bands: Sequence[str | int] | None = None
    region: Sequence[int] | None = None

    def __post_init__(self) -> None:
        check_choice("kind of threat", self.kind, KINDS)
        if self.bands is not None:
            bands = [self.bands] if isinstance(self.bands, str | int) else list(self.bands)
            if not bands:
                raise CoversetError("bands is empty. Name at least one, or leave it out for all bands.")
            self.__dict__["bands"] = tuple(band if isinstance(band, str) else int(band) for band in bands)
        if self.region is None and self.kind == "region":
            raise CoversetError("A region threat needs a region: top, left, height and width in pixels.")
        if self.region is not None:
            if len(self.region) != 4:
                raise CoversetError(f"A region is top, left, height and width in pixels, not {self.region}.")
            for place, value in enumerate(self.region):
                check_count("Each number of a region", value, least=place // 2)
            self.__dict__["region"] = tuple(map(int, self.region))

    def indices(self, names: Sequence[str] | None, count: int) -> list[int]:
        """The positions of the chosen bands among a model's."""
        return band_indices(self.bands, names, count)

    def place(self) -> str:
        bands = "all bands" if self.bands is None else f"band {listing(self.bands, 13)}"
        if self.region is None:
            return bands
        top, left, height, width = self.region
        return f"{bands} in the {height} x {width} pixels from row {top}, column {left}"


def _table(amount: Amount, what: str, classes: Classes | None, bands: int) -> np.ndarray:
    """An amount as (classes or 1, bands). Classes that a mapping leaves out get 0."""
    rows = {0: amount}
    if isinstance(amount, dict):
        if classes is None:
            raise CoversetError(f"The {what} cannot differ by class here. Give one, or one for each band.")
        rows = {}
        for name, each in amount.items():
            if (index := classes.find(name)) is None:
                raise CoversetError(
                    f"Unknown class {name!r}. The model's classes are {listing(classes, 12)}."
                )
            if index in rows:
                raise CoversetError(f"Class {classes[index]!r} is given a {what} twice.")
            rows[index] = each
    table = np.zeros((len(classes or ()) if isinstance(amount, dict) else 1, bands))
    for index, each in rows.items():
        if np.size(each) not in (1, bands):
            raise CoversetError(f"Got {np.size(each)} values of {what} for {bands} bands. Give one for each.")
        table[index] = each
    return table if classes is None else np.broadcast_to(table, (len(classes), bands))


@dataclass(frozen=True, kw_only=True)
class Noise(_Shape):
    """Gaussian noise of level `sigma` on the parameters of a fault. See `Threat` for the shapes.

    sigma: one level, one for each band, or a mapping from classes to either.
    estimated: the level was estimated from images, so nothing that rests on it is guaranteed.
    """

    sigma: Amount
    estimated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["sigma"] = _amount(self.sigma, "sigma")

    def levels(self, bands: int, classes: Classes | None = None) -> np.ndarray:
        """sigma as (classes or 1, chosen bands)."""
        return _table(self.sigma, "sigma", classes, bands)

    def __str__(self) -> str:
        return f"{self.kind} noise of sigma {_span(self.sigma)} on {self.place()}"


@dataclass(frozen=True, kw_only=True)
class Threat(_Shape):
    """The faults that certified sets must withstand, in the image's own units (8-bit images are 0..1).

    kind: "l2" is any change of bounded l2 norm; "region" is the same within `region`; "offset" adds a
        constant to each band; "gain" multiplies each band by a factor from exp(-radius) to exp(radius);
        "stripes" adds a constant to each column, with a bounded l2 norm over the columns.
    bands: names, or indices from 0. By default, all.
    radius: one number, one for each band, or a mapping from classes to either. A class left out gets 0.
    per_band: each band has the radius to itself, instead of sharing one l2 budget. That is the default
        for offsets and gains, and where radii are given by band.
    region: top, left, height and width in pixels. It confines a fault of any kind.
    estimated: the radius was estimated from images, so the sets are estimated and not certified.

    >>> print(Threat(bands=["B04"], radius={"Forest": 0.5, "River": 0.25}))
    a change of l2 norm up to (0.5 for Forest, 0.25 for River; 0 for any other class) on band B04
    """

    radius: Amount
    per_band: bool | None = None
    estimated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        radius = self.__dict__["radius"] = _amount(self.radius, "radius")
        by_band = any(np.size(each) > 1 for each in _each(radius))
        if by_band and self.per_band is False:
            raise CoversetError("Radii are given by band, so the bands cannot also share one budget.")
        if self.per_band is None:
            self.__dict__["per_band"] = by_band or self.kind in ("offset", "gain")

    def radii(self, bands: int, classes: Classes) -> np.ndarray:
        """The radius as (classes, chosen bands). A shared budget stands in every column."""
        return _table(self.radius, "radius", classes, bands)

    def noise(self, sigma: Amount) -> Noise:
        return Noise(kind=self.kind, bands=self.bands, region=self.region, sigma=sigma)

    def scaled(self, factor: float) -> "Threat":
        """The same threat with every radius multiplied by `factor`."""
        if isinstance(self.radius, dict):
            return replace(self, radius={name: np.multiply(r, factor) for name, r in self.radius.items()})
        return replace(self, radius=np.multiply(self.radius, factor))

    def everywhere(self) -> "Threat":
        """The largest radius on every band, pixel and class: all that a global method can express."""
        kind = "l2" if self.kind == "region" else self.kind
        return replace(self, kind=kind, bands=None, region=None, radius=self.largest)

    @property
    def largest(self) -> float:
        return float(max((np.max(each) for each in _each(self.radius)), default=0.0))

    def rho(self, noise: Noise, bands: int, classes: Classes) -> np.ndarray:
        """How many standard deviations of `noise` the worst fault of each class spans (classes,)."""
        radii, sigma = self.radii(bands, classes), noise.levels(bands)[0]
        if (bare := np.flatnonzero(radii.any(axis=0) & (sigma == 0))).size:
            name = bare[0] if self.bands is None else self.bands[bare[0]]
            raise CoversetError(f"Band {name} is threatened but gets no noise. Give it a sigma above 0.")
        spans = radii / np.where(sigma > 0, sigma, 1)
        return np.linalg.norm(spans, axis=1) if self.per_band else spans.max(axis=1)

    def __str__(self) -> str:
        each = "each of " if self.per_band and (self.bands is None or len(self.bands) > 1) else ""
        return f"{KINDS[self.kind]} up to {_span(self.radius)} on {each}{self.place()}"


def _each(amount: Amount) -> list[Any]:
    return list(amount.values()) if isinstance(amount, dict) else [amount]


def _span(amount: Amount) -> str:
    if isinstance(amount, dict):
        return f"({listing(f'{_span(each)} for {name}' for name, each in amount.items())}; 0 for any other class)"
    return "/".join(rounded(value, 4) for value in np.ravel(amount))
