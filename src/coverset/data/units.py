"""From stored values to the model's units, by the file's tags, the user's word and the model's settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverset.core.errors import CoversetError
from coverset.core.image_record import Depth, TagUse
from coverset.core.steps import Steps
from coverset.data.encoding import Encoding
from coverset.data.pictures import Units
from coverset.data.source import Description

_UNTAGGED = Units()
# A tag may have been rounded to float32, or to a few digits.
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class Conversion:
    """How one kind of file is brought to the model's units. `scale` and `offset` are (bands or 1, 1, 1)."""

    scale: np.ndarray
    offset: np.ndarray
    encoding: Encoding
    depth: Depth
    tags: TagUse
    scale_given: bool

    def apply(self, stored: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
        """Values as float32 with NaN for nodata, or as uint8 that stands for 0..1."""
        if self.depth == "8-bit" and missing is None:
            return np.rint(stored * (255 / self.scale)).astype(np.uint8) if self.encoding.bits else stored
        values = stored.astype(np.float32, copy=False)
        if self.offset.any():
            values = values + self.offset
        if (self.scale != 1).any():
            values = values / self.scale
        return values if missing is None else np.where(missing, np.float32("nan"), values)


def conversion_for(
    dtype: np.dtype, bits: int | None, tags: Sequence[Units] | None, said: Description, steps: Steps
) -> Conversion:
    """The conversion of bands with these `tags`.

    Raises:
        CoversetError: the tags contradict the settings, or a setting can have no effect.
    """
    declared = Units(
        steps.scale if said.scale is None else said.scale,
        steps.offset if said.offset is None else said.offset,
    )
    untagged = Units(2 ** (bits or 8) - 1) if dtype == np.uint8 else declared
    telling = any(not _adds_nothing(tag, untagged) for tag in tags or ())
    heeded = steps.use_tags and not (said.expected and said.expected.in_stored_units)
    units = [untagged]
    if tags and telling and heeded:
        units = [untagged if tag == _UNTAGGED else _reconciled(tag, declared, said) for tag in tags]
    applied = any(each != untagged for each in units)
    eight_bit = dtype == np.uint8 and not applied
    if eight_bit:
        _refuse_no_effect(declared, untagged)
    _check_nodata(dtype, said.nodata)
    scale, offset = np.array(units if len(set(units)) > 1 else units[:1], dtype=np.float64).T[
        :, :, None, None
    ]
    return Conversion(
        scale=scale.astype(np.float32),
        offset=offset.astype(np.float32),
        encoding=Encoding(dtype, _compact(1 / scale), _compact(offset / scale), bits),
        depth="8-bit" if eight_bit else "counts" if dtype.kind in "iu" else "floats",
        tags="applied" if applied else "ignored" if telling and not heeded else "none",
        scale_given=said.scale is not None or bool(tags and heeded),
    )


def _compact(per_band: np.ndarray) -> np.ndarray | float:
    return per_band.item() if per_band.size == 1 else per_band


def _same(number: float, other: float) -> bool:
    return math.isclose(number, other, rel_tol=_TOLERANCE)


def _adds_nothing(tag: Units, untagged: Units) -> bool:
    return tag == _UNTAGGED or (_same(tag.scale, untagged.scale) and _same(tag.offset, untagged.offset))


def _reconciled(tag: Units, declared: Units, said: Description) -> Units:
    """A band's units where both its tags and the settings speak. What both say is done once."""
    if tag.scale == 1 or _same(tag.scale, declared.scale):
        scale = declared.scale
    elif said.scale is None and declared.scale == 1:
        scale = tag.scale
    else:
        raise _contradiction(tag, declared)
    # GDAL cannot tell an offset of 0 from none, so the user's word on these very files may fill it in.
    if _same(tag.offset, declared.offset) or (tag.offset == 0 and said.offset is not None):
        return Units(scale, declared.offset)
    if said.offset is None and declared.offset == 0:
        return Units(scale, tag.offset)
    raise _contradiction(tag, declared)


def _contradiction(tag: Units, declared: Units) -> CoversetError:
    return CoversetError(
        f"its tags say that a value is (stored {tag.offset:+g}) / {tag.scale:g}, but the settings say "
        f"(stored {declared.offset:+g}) / {declared.scale:g}. To follow the tags, give `scale={tag.scale:g}` and "
        f"`offset={tag.offset:g}`. To follow the settings, load the model with `use_tags=False`."
    )


def _refuse_no_effect(declared: Units, eight_bits: Units) -> None:
    if declared.offset != 0:
        raise CoversetError(
            f"it has 8 bits, which are read as 0 to 1, so an offset of {declared.offset:g} cannot apply. "
            "Give the deeper images that the offset is for, or `offset=0`."
        )
    if declared.scale not in (1, 255, eight_bits.scale):
        raise CoversetError(
            f"it has 8 bits, which are always divided by 255, so a scale of {declared.scale:g} cannot apply. "
            "Give the deeper images that the scale is for, or `scale=255`. For a model that takes 0 to 255, "
            "leave the scale out and set `std=0.003921569`, which is 1/255."
        )


def _check_nodata(dtype: np.dtype, nodata: float | None) -> None:
    if nodata is None or math.isnan(nodata) or dtype.kind not in "iu":
        return
    if not (np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max and float(nodata).is_integer()):
        raise CoversetError(f"its values are {dtype}, which cannot be {nodata:g}. Correct `nodata=`.")
