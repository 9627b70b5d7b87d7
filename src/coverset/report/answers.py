"""In plain words: how sets were made, and whether they can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from coverset.core.calibrated import Calibrated
from coverset.core.comparison import Comparison
from coverset.core.errors import listing
from coverset.core.guarantee import Guarantee
from coverset.core.metrics import Evaluation
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import FALSE_ALARM_RATE, Shift, Verdict
from coverset.core.verdict import CoverageVerdict
from coverset.report.changes import what_changed
from coverset.shift.constants import SLIGHT_FALL

if TYPE_CHECKING:
    from coverset.certified.stress import Stress

# If the coverage may lie this far below the target, the labels have not shown that it is on target.
_TOO_VAGUE = 0.1
_GET_LABELS = "To know, label 100 of them (coverset sample) and calibrate on those."


@dataclass(frozen=True)
class Answer:
    """The answer to "can these sets be trusted?", and its reason."""

    tone: Literal["yes", "partly", "no"]
    headline: str
    reason: str


_AGAINST_THREAT = {
    Verdict.BEYOND_THREAT: "The images have moved further than the threat allows.",
    Verdict.CLASS_MIX: "The images have moved further than the threat allows, unless only their mix of classes "
    "has changed, which a certificate by class withstands.",
}
# A test of fewer images than this finds only a gross shift.
_FEW_IMAGES = 20


def explain(guarantee: Guarantee, shift: Shift, sets: PredictionSets | None, adapt_model: bool) -> list[str]:
    """How the sets were made, and what they promise."""
    lines = []
    if sets is not None and sets.mean_passes is not None:
        lines.append(f"They took {sets.mean_passes:.1f} passes an image.")
    if sets is not None and adapt_model:
        adapted = sets.model_adapted
        lines.append(
            "The model was adapted to these images." if adapted else "Adapting the model would not pay here."
        )
    return [*lines, *explain_shift(shift), str(guarantee)]


def explain_shift(shift: Shift) -> list[str]:
    """What the test found, as sentences."""
    if shift.verdict is Verdict.TOO_FEW_IMAGES:
        return ["Too few images, here and in the calibration, to test for a shift."]
    if shift.p_value is None:
        return ["These images were not tested for a shift."]
    test = f"p = {shift.p_value:.3f}; false alarms come at a rate of {FALSE_ALARM_RATE:g}"
    lines = [f"{'A' if shift.found else 'No'} shift was found ({test})."]
    if not shift.found and shift.images < _FEW_IMAGES:
        lines.append("With so few images, only a gross shift would show.")
    if shift.verdict in _AGAINST_THREAT:
        lines.append(_AGAINST_THREAT[shift.verdict])
    if shift.found or shift.accuracy:
        lines.append(_harm(shift))
    if len(shift.group_accuracy) > 1:
        name, lowest = min(shift.group_accuracy.items(), key=lambda item: item[1])
        lines.append(f"Group {name} probably fares worst, with an accuracy of about {lowest:.2f}.")
    if shift.found and shift.witness_share == 0:
        lines.append("No witness helped to judge that, so a model that is confidently wrong would go unseen.")
    if shift.verdict is not Verdict.SLIGHT and shift.plain_coverage is not None:
        lines.append(f"Sets that were not widened would cover about {shift.plain_coverage:.0%}.")
    if shift.severity is not None:
        lines.append(f"Shift severity: the reconstruction loss is {shift.severity:.2f} times the usual.")
    return lines


def _harm(shift: Shift) -> str:
    """What changed, and what that has probably done to the accuracy."""
    change = what_changed(shift)
    change = change[0].upper() + change[1:]
    now = shift.accuracy
    before = shift.calibration_accuracy
    if now is None or before is None:
        return f"{change}."
    span = f"(between {now.low:.2f} and {now.high:.2f})"
    if not shift.found:
        return f"Accuracy is probably about {now.value:.2f}, as on the calibration images {span}."
    if now.high < before or before - now.value >= SLIGHT_FALL:
        return (
            f"{change}, and accuracy has probably fallen from {before:.2f} to about {now.value:.2f} {span}."
        )
    return f"{change}, but accuracy is probably about {now.value:.2f} {span}. It was {before:.2f}."


def explain_review(
    calibration: Calibrated | None, shift: Shift, accepted: np.ndarray | float | None
) -> list[str]:
    """What was accepted, and on what promise. `accepted` marks the images, or is their share."""
    rule = getattr(calibration, "acceptance", None)
    if rule is None or accepted is None or not np.size(accepted):
        return []
    if rule.limit is None:
        return [str(rule)]
    if shift.found:
        return [
            "All go for review, since the limit was for images like the calibration's. Calibrate on new labels."
        ]
    return [
        f"{np.mean(accepted):.0%} are accepted, and the others go for review. Accepted answers are {rule.aim}."
    ]


def explain_measured_review(sets: PredictionSets, found: Evaluation | None) -> list[str]:
    """`explain_review`, and what the labels say of it, if there are any."""
    lines = explain_review(sets.calibration, sets.shift, sets.accepted)
    if found and found.accepted_error is not None:
        lines.append(f"Of the accepted answers, {found.accepted_error:.1%} were wrong.")
    return lines


def explain_recent(shift: Shift | None) -> list[str]:
    """What a monitor's recent images show."""
    if shift is None:
        return []
    if shift.found:
        return [f"In the last {shift.images}: {_harm(shift)}"]
    return [f"The last {shift.images} images show no shift by themselves."]


def explain_witness(calibration: Calibrated) -> list[str]:
    view = getattr(calibration, "witness", None)
    return [] if view is None else [f"Witness: {view}."]


def without_labels(kind: str, shift: Shift, adapted: bool = False, partly_certified: bool = False) -> Answer:
    """From the kind of guarantee, and what the test for a shift found."""
    if kind == "long-run":
        reason = (
            "The rate holds in the long run, as long as labels keep coming. This batch alone may fall short."
        )
        return Answer("partly", "Over the whole stream, yes.", reason)
    if shift.verdict is Verdict.BEYOND_REHEARSAL and adapted:
        reason = f"The sets were widened, but their coverage is unknown. {_GET_LABELS}"
        return Answer("no", "No: the model has probably lost most of its accuracy on these images.", reason)
    if shift.found and not adapted and shift.verdict is not Verdict.CLASS_MIX:
        reason = "The guarantee's assumption does not hold here, and the sets were not adapted."
        return Answer("no", "No: these images differ from the calibration images.", f"{reason} {_GET_LABELS}")
    if partly_certified:
        reason = "The others hold nodata or saturated values, or have another size, which the proof does not reach."
        return Answer("partly", "Only the sets that are marked certified.", reason)
    if kind == "estimated":
        changed = "These images differ from the calibration images. " if shift.found else ""
        return Answer(
            "partly", "Only as an estimate.", f"{changed}Nothing is proved for these sets. {_GET_LABELS}"
        )
    return _if_drawn_alike(kind, shift)


def _if_drawn_alike(kind: str, shift: Shift) -> Answer:
    but = ", apart from the certified fault" if kind == "certified" else ""
    condition = f"if these images are drawn as the calibration images were{but}."
    how_to_test = "Labelled images from the same source would test it (coverset evaluate)."
    if shift.verdict is Verdict.CLASS_MIX:
        return Answer("partly", "Only if nothing but the mix of classes has changed.", how_to_test)
    if shift.p_value is None:
        return Answer("partly", f"Only {condition}", f"That was not tested. {how_to_test}")
    if shift.images < _FEW_IMAGES:
        return Answer("partly", f"Only {condition}", f"A test of so few images says little. {how_to_test}")
    reason = "A test found no sign that they are not. Without labels, it cannot rule that out."
    return Answer("yes", f"Yes, {condition}", reason)


def _measured(found: Evaluation) -> str:
    low, high = found.interval
    return (
        f"coverage was {found.coverage:.1%} on {found.images:,} labelled images (95% interval {low:.1%} to "
        f"{high:.1%}), for a target of {100 * found.guarantee.level:g}%."
    )


def with_labels(found: Evaluation, trained_on: int = 0) -> Answer:
    reason = f"Their {_measured(found)}"
    if found.in_sample:
        return Answer(
            "partly", "These images cannot tell.", f"{reason} But the sets were calibrated on them."
        )
    if found.verdict is CoverageVerdict.BELOW:
        return Answer("no", "No: they miss too often on these images.", reason)
    if trained_on:
        return Answer(
            "partly",
            "These images cannot tell.",
            f"{reason} But the model or the VAE was trained on {trained_on:,} of them, so that is too good.",
        )
    for by in ("class", "group"):
        if short := found.short(by):
            return Answer(
                "partly",
                f"On average yes, but not for every {by}.",
                f"{reason} It falls short for {listing(short)}.",
            )
    if found.interval[0] < found.guarantee.level - _TOO_VAGUE:
        return Answer("partly", "There are too few labelled images to tell.", reason)
    if found.guarantee.kind == "estimated":
        return Answer("yes", "Yes, on these images.", f"{reason} Nothing is proved for others.")
    return Answer("yes", "Yes, on images like these.", reason)


def under_stress(result: Stress) -> Answer:
    condition, worst = min(result.certified.items(), key=lambda item: item[1].coverage)
    answer = with_labels(worst)
    plain = result.plain["attack"].coverage
    headline = "Yes: the certified sets withstood this test." if answer.tone == "yes" else answer.headline
    return Answer(
        answer.tone,
        headline,
        f"These are the certified sets at their worst ({condition}). {answer.reason} Plain sets covered "
        f"{plain:.1%} under attack. An attack can only show a failure: the promise rests on the proof.",
    )


def of_methods(rows: Sequence[Comparison]) -> Answer:
    if not (proved := [row for row in rows if row.guarantee == "exact"]):
        return Answer(
            "no", "No: none of these methods has a guarantee.", "Compare calibrated scores, such as lac."
        )
    best = min(proved, key=lambda row: row.mean_size)
    others = [row.method for row in rows if row not in proved]
    but = f", except for {listing(others)}" if others else ""
    return Answer(
        "yes",
        f"Yes{but}, on new images that are drawn as these were.",
        f"Of the methods with a guarantee, {best.method} has the smallest sets: {best.mean_size:.2f} classes, at "
        f"{best.coverage:.1%} coverage. If you choose from this page, calibrate on other images.",
    )


def unit_of(calibration: Calibrated) -> str:
    """What a calibration counts: "image", "polygon" or a scene's "point"."""
    if calibration.signals.polygon is not None:
        return "polygon"
    return "point" if calibration.image_record and calibration.image_record.scene else "image"
