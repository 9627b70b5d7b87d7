"""The ground that a model was trained on, which must neither calibrate nor test it."""

from dataclasses import dataclass

from coverset.core.image_record import SceneRecord


@dataclass(frozen=True)
class TrainedScene:
    """How a model's scene was read, and the `shapes` of its training windows, as WKB in `crs`."""

    record: SceneRecord
    crs: str
    shapes: bytes
