"""`WitnessView`: how a second, frozen network sees some of the images."""

from dataclasses import dataclass, field, replace

import numpy as np

DEFAULT_WITNESS = "timm:vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True, eq=False)
class WitnessView:
    """The witness's embeddings of a sample of the images. Its length is the size of that sample.

    Attributes:
        name: the network.
        bands: the positions, among the model's bands, of those that it saw as red, green and blue.
        rows: (m,), the images that it saw, in rising order.
        embedding: (m, features).
        missing: why it saw none, if it could not be loaded.
    """

    name: str
    bands: tuple[int, ...] = ()
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    embedding: np.ndarray = field(default_factory=lambda: np.empty((0, 0), dtype=np.float16))
    missing: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def of_images(self, chosen: np.ndarray) -> WitnessView:
        """The view of a selection of the images, which are numbered anew. `chosen` are their present numbers."""
        seen = np.flatnonzero(np.isin(chosen, self.rows))
        return replace(self, rows=seen, embedding=self.embedding[np.searchsorted(self.rows, chosen[seen])])

    @staticmethod
    def joined(views: list[tuple[int, WitnessView]]) -> WitnessView:
        """Views of successive parts, each with the number of its first image. Those unlike the last are dropped."""
        _, last = views[-1]
        alike = [(start, view) for start, view in views if view.is_like(last)]
        rows = np.concatenate([start + view.rows for start, view in alike])
        return replace(last, rows=rows, embedding=np.concatenate([view.embedding for _, view in alike]))

    def is_like(self, other: WitnessView) -> bool:
        """Whether both views hold embeddings that can be compared."""
        same_network = self.name == other.name and self.embedding.shape[1:] == other.embedding.shape[1:]
        return bool(self and other) and same_network and self.bands == other.bands

    def __str__(self) -> str:
        return f"none, as {self.name} could not be loaded" if self.missing else self.name
