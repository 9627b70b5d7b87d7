"""The bounded samples, of the calibration images and of the new ones, that a forecast is made from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.rows import centred_logits

_MOST_VALUES = 1 << 20
_FEWEST_IMAGES = 200
_MOST_IMAGES = 5000


@dataclass(frozen=True, eq=False)
class Sample:
    """Some images, with one row each in every array.

    Attributes:
        outputs: as the model gave them.
        logits: their log-probabilities, less each row's mean.
        embedding: the model's, if both samples have it.
        table_rows: the row of the thresholds that applies.
        witness: the witness's embedding, if both samples have it.
        labels: of the calibration images.
    """

    outputs: np.ndarray
    logits: np.ndarray
    embedding: np.ndarray | None
    table_rows: np.ndarray
    witness: np.ndarray | None
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: np.ndarray) -> Sample:
        return replace(self, **{name: array[rows] for name, array in vars(self).items() if array is not None})

    @property
    def features(self) -> np.ndarray:
        return self.logits if self.embedding is None else self.embedding

    @property
    def top(self) -> np.ndarray:
        return self.logits.argmax(axis=1)


class Samples(NamedTuple):
    old: Sample
    new: Sample


def samples_of(calibration: Calibration, new: Outputs) -> Samples:
    """Where a witness saw both sides, the samples are of the images that it saw."""
    old_view = calibration.witness
    new_view = new.witness
    kept = np.arange(len(calibration.sample))
    old_witness = new_witness = None
    if old_view and new_view and old_view.is_like(new_view):
        kept = old_view.rows
        old_witness = old_view.embedding.astype(np.float32)
        places = _bounded(len(new_view), calibration)
        chosen = new_view.rows[places]
        new_witness = new_view.embedding[places].astype(np.float32)
    else:
        chosen = _bounded(len(new), calibration)
    rows = calibration.sample_rows[kept]
    old_logits = centred_logits(calibration.sample[kept], calibration.kind)
    new_logits = centred_logits(new.logits[chosen], calibration.kind)
    old_features = new_features = None
    if calibration.signals.comparable("embedding", new.signals):
        old_features = calibration.signals["embedding"][rows].astype(np.float32)
        new_features = new.signals["embedding"][chosen].astype(np.float32)
    partition = calibration.partition
    old_rows = calibration.cells[rows] // partition.shape[1]
    new_rows = partition.rows_of(None if new.groups is None else new.groups[chosen], len(chosen))
    return Samples(
        Sample(
            calibration.sample[kept],
            old_logits,
            old_features,
            old_rows,
            old_witness,
            calibration.labels[rows],
        ),
        Sample(new.logits[chosen], new_logits, new_features, new_rows, new_witness),
    )


def _bounded(count: int, calibration: Calibration) -> np.ndarray:
    """All of `count` rows, or a random sample if they are many."""
    most = int(np.clip(_MOST_VALUES // len(calibration.classes), _FEWEST_IMAGES, _MOST_IMAGES))
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(calibration.seed).choice(count, most, replace=False))
