"""The records that a file may hold, and the names that they and their fields have there.

These names are the file format, whatever the code calls them. To rename an attribute and keep the format, list
it under `renamed`. To change what a file holds, raise `archive.VERSION` and add a step to migrations.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from coverset.certified.certificate import Certificate, Trial, Tuning
from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.certified.tile_sizes import TileSizes
from coverset.core.adaptation import Adaptation, PerImage, Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.estimate import Estimate
from coverset.core.image_record import ImageRecord, SceneRecord
from coverset.core.learning import Learner, Prior
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.partition import Partition
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.scores import Score
from coverset.core.shift_result import Shift
from coverset.core.signals import Signals
from coverset.core.steps import Steps
from coverset.core.witness_view import WitnessView


@dataclass
class Stored:
    """A record as a file holds it."""

    record: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """How a class is stored: the names of its fields in a file, and the attributes that are called otherwise."""

    record: type
    keys: str
    renamed: Mapping[str, str] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, str]:
        return {key: self.renamed.get(key, key) for key in self.keys.split()}


LAYOUTS = {
    "Calibration": Layout(
        Calibration,
        "alpha score scores labels partition cells weights allow_empty seed kind columns column_name signals sample "
        "sample_rows witness model vae image_record assumption delta rehearsal adaptation max_error confidence by_top "
        "learner pooled",
    ),
    "Certificate": Layout(
        Certificate,
        "plain threat noise rule scores band_count tile_sizes band_statistics mean_size tuning skipped unproved",
    ),
    "MultiLabelCalibration": Layout(
        MultiLabelCalibration,
        "alpha scores weights image_count classes kind allow_empty signals model vae image_record",
    ),
    "Outputs": Layout(
        Outputs,
        "logits kind ids labels classes groups signals skipped model vae image_record assumption why_unlabelled "
        "column_name witness stratified learnt_by",
    ),
    "Adaptation": Layout(
        Adaptation, "method thresholds offset weights own_weight scale changes_sets shift batch figures"
    ),
    "Assumption": Layout(Assumption, "text estimated"),
    "Estimate": Layout(Estimate, "value low high standard_error"),
    "ImageRecord": Layout(
        ImageRecord,
        "value_range size tiled resolution bands file_bands named_as depth scale_given tags scene",
    ),
    "Learner": Layout(Learner, "prior plain labelled sharpness"),
    "ModelRecord": Layout(ModelRecord, "fingerprint source precision preprocessing settings tuned_by"),
    "Noise": Layout(Noise, "kind bands region sigma estimated"),
    "Partition": Layout(Partition, "classes by_class groups clusters"),
    "PerImage": Layout(PerImage, "signals coefficients intercept"),
    "Prior": Layout(
        Prior, "sharpness logit_centre embedding_centre witness_centre witness_coefficients witness_weight"
    ),
    "Rehearsal": Layout(Rehearsal, "descriptors sharpness images aligned gains norm_statistics"),
    "Rule": Layout(
        Rule, "method draws max_passes lead quantile fixed_draws reference alpha limits votes_needed"
    ),
    "SceneRecord": Layout(SceneRecord, "product resolution band_names window per_pixel margin"),
    # A score's function is the user's code, and is never stored.
    "Score": Layout(Score, "name temperature randomize penalty free_ranks prior rank_caps"),
    "Shift": Layout(
        Shift,
        "verdict p_value moved tested images bands sharpness accuracy calibration_accuracy group_accuracy "
        "witness_share displacement plain_coverage severity rehearsed_on",
    ),
    "Signals": Layout(
        Signals,
        "top top_neg_log_prob embedding reconstruction bands nodata weight trained_on digest polygon others",
    ),
    "Steps": Layout(
        Steps,
        "bands scale size crop fit interpolation mean std value_range offset nodata use_tags resize_to "
        "crop_rounding reverse_bands",
    ),
    "Threat": Layout(Threat, "kind bands region radius per_band estimated"),
    "TileSizes": Layout(TileSizes, "smallest largest tiled"),
    "Trial": Layout(Trial, "sigma draws mean_size"),
    "Tuning": Layout(Tuning, "images tried"),
    "WitnessView": Layout(WitnessView, "name bands rows embedding missing"),
}
_NAMES = {layout.record: name for name, layout in LAYOUTS.items()}


def to_stored(record: object) -> Stored:
    name = _NAMES[type(record)]
    return Stored(
        name, {key: getattr(record, attribute) for key, attribute in LAYOUTS[name].attributes.items()}
    )


def from_stored(stored: Stored) -> Any:
    layout = LAYOUTS[stored.record]
    attributes = layout.attributes
    return layout.record(**{attributes[key]: value for key, value in stored.fields.items()})
