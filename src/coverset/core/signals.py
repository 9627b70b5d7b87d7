"""`Signals`: what is known of each image beside its outputs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields

import numpy as np


@dataclass(frozen=True, eq=False, kw_only=True)
class Signals(Mapping[str, np.ndarray]):
    """Arrays with one row an image. It also reads as a mapping of those that are present.

    Attributes:
        top: the likeliest class.
        top_neg_log_prob: -log of that class's probability.
        embedding: (n, features), the input of the model's last layer.
        reconstruction: a VAE's reconstruction loss.
        bands: (n, bands, 3), each band's brightness, contrast and fine detail.
        nodata: the share of the image's values that were missing.
        weight: the likelihood ratio of new to calibration images.
        trained_on: whether the model or the VAE was trained on the image.
        digest: 64 bits of its pixels, or 0 for an image so plain that another may equal it by chance.
        polygon: the number of the labelled polygon that the image is a pixel or a window of.
        others: a user's own signals.
    """

    top: np.ndarray | None = None
    top_neg_log_prob: np.ndarray | None = None
    embedding: np.ndarray | None = None
    reconstruction: np.ndarray | None = None
    bands: np.ndarray | None = None
    nodata: np.ndarray | None = None
    weight: np.ndarray | None = None
    trained_on: np.ndarray | None = None
    digest: np.ndarray | None = None
    polygon: np.ndarray | None = None
    others: Mapping[str, np.ndarray] = field(default_factory=dict)

    # Arrays have no one truth value, so two records are equal only if they are one.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Signals:
        known = {name: array for name, array in arrays.items() if name in _KNOWN}
        others = {name: array for name, array in arrays.items() if name not in _KNOWN}
        return cls(**known, others=others)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Signals:
        return Signals.of({name: change(array) for name, array in self.items()})

    def rows(self, chosen: np.ndarray | slice | list[int]) -> Signals:
        return self.map(lambda array: array[chosen])

    def comparable(self, name: str, other: Signals) -> bool:
        """Whether both have this signal, in the same shape for each image."""
        return name in self and name in other and self[name].shape[1:] == other[name].shape[1:]

    def __or__(self, more: Mapping[str, np.ndarray]) -> Signals:
        return Signals.of({**self, **more})

    def __getitem__(self, name: str) -> np.ndarray:
        array = getattr(self, name) if name in _KNOWN else self.others.get(name)
        if array is None:
            raise KeyError(name)
        return array

    def __contains__(self, name: object) -> bool:
        return getattr(self, str(name)) is not None if name in _KNOWN else name in self.others

    def __iter__(self) -> Iterator[str]:
        yield from (name for name in _KNOWN if getattr(self, name) is not None)
        yield from self.others

    def __len__(self) -> int:
        return sum(1 for _ in self)


_KNOWN = tuple(each.name for each in fields(Signals) if each.name != "others")
NO_SIGNALS = Signals()
