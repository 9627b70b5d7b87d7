"""The types of what callers give, under the names that signatures use."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import ArrayLike

from coverset.core.paths import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

    from coverset.core.outputs import Outputs
    from coverset.data.source import Source


class Indexed(Protocol):
    """A list, an array, a tensor or a Dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> object: ...


# A folder, a manifest or a file; one image; several; or a `Scene`.
type Images = PathLike | bytes | Image | Indexed | Source
# An array, a tensor, a data frame or a list of rows; or `Outputs`.
type ModelOutputs = ArrayLike | Outputs
# A class name or index for each image, or several for each.
type Labels = ArrayLike
type ClassNames = Iterable[str | int]
# Names, one text of them with commas, or a preset.
type BandNames = str | Sequence[str]
# "class", "cluster", "rc3p" or "group"; each image's group; or a pair of those.
type By = str | ArrayLike | tuple[str, str | ArrayLike]
