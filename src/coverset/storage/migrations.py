"""Bring the records of an older file up to the present format. tests/storage/formats has files of each version."""

from collections.abc import Callable
from typing import Any

from coverset.certified.certificate import Trial, Tuning
from coverset.certified.tile_sizes import TileSizes
from coverset.core.image_record import ImageRecord
from coverset.core.shift_result import Shift
from coverset.core.signals import Signals
from coverset.core.steps import Steps
from coverset.storage.schema import Stored

type Fields = dict[str, Any]

_SHIFT_FIELDS = ("verdict", "p_value", "moved", "displacement", "plain_coverage", "severity", "rehearsed_on")


def migrate(stored: Stored, version: int) -> Stored:
    """One record of a file of `version`, in the present format. The records within it are already built."""
    for newer in sorted(_STEPS):
        if version < newer and stored.record in _STEPS[newer]:
            _STEPS[newer][stored.record](stored.fields)
    return stored


def _image_record_to_2(fields: Fields) -> None:
    value_range = fields.pop("value_range")
    size = fields.pop("image_size")
    if value_range or size:
        fields["image_record"] = ImageRecord(value_range=value_range, size=size)


def _calibration_to_2(fields: Fields) -> None:
    _image_record_to_2(fields)
    fields["signals"]["top_neg_log_prob"] = fields["signals"].pop("doubt")
    fields["signals"] = Signals.of(fields["signals"])


def _certificate_to_2(fields: Fields) -> None:
    tuning = fields.pop("tuning")
    if tuning:
        fields["tuning"] = Tuning(tuning["images"], tuple(Trial(**each) for each in tuning.get("tried", ())))
    plain = fields["plain"]
    steps = plain.model.preprocessing
    # Format 1 knew the commonest size alone, and the band statistics after resizing.
    size = plain.image_record.size
    unresized = steps.size is None or (steps.size == size and steps.crop == 1)
    fields["tile_sizes"] = TileSizes(size, size, tiled=unresized)
    statistics = plain.signals.bands
    if unresized:
        fields["band_statistics"] = statistics
    # Format 1 gave a grey photo three independent noises, which its scores cannot be converted from.
    alike = (statistics == statistics[:, :1]).all(axis=(1, 2)) & (statistics[:, 0, 1] > 0)
    if fields["band_count"] == 3 and alike.any():
        fields["unproved"] = "It was made by an earlier version on some grey photos: certify again."


def _multilabel_to_2(fields: Fields) -> None:
    _image_record_to_2(fields)
    fields["image_count"] = fields.pop("images")


def _model_to_2(fields: Fields) -> None:
    # Format 1 was made without reading scale and offset tags, and keeps those units.
    fields["preprocessing"] = Steps(**fields["preprocessing"], use_tags=False)


def _adaptation_to_2(fields: Fields) -> None:
    diagnostics = fields.pop("diagnostics")
    if fields["method"] == "auto":
        fields["shift"] = Shift(**{name: diagnostics[name] for name in _SHIFT_FIELDS if name in diagnostics})
        fields["changes_sets"] = fields["thresholds"] is not None
    else:
        fields["figures"] = diagnostics


# For each version, what changed in each record to reach it.
_STEPS: dict[int, dict[str, Callable[[Fields], None]]] = {
    2: {
        "Adaptation": _adaptation_to_2,
        "Calibration": _calibration_to_2,
        "Certificate": _certificate_to_2,
        "ModelRecord": _model_to_2,
        "MultiLabelCalibration": _multilabel_to_2,
        "Outputs": _image_record_to_2,
    }
}
