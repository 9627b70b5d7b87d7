"""What training found, for the user to check."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The labels that were kept back, `by` "image", "polygon" or "block": how many, and the accuracy on them."""

    by: str
    count: int
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """The record that `train` and `train_vae` leave in `model.training`.

    Attributes:
        image_count: the images that were trained on.
        class_counts: how many of them each class has, in the model's order. A VAE has no classes.
        accuracy: of the finished classifier on those images, without noise; past 2,000 images, on a random
            2,000. It is higher than on new images. None for a VAE.
        held_out: how it did on the labels that were kept back, if any were.
        losses: the mean loss of each epoch.
        skipped: the images that could not be used, each with the reason.
    """

    image_count: int
    class_counts: dict[str, int] = field(default_factory=dict)
    accuracy: float | None = None
    held_out: HeldOut | None = None
    losses: tuple[float, ...]
    skipped: dict[str, str]
