"""In plain words: how sets were made, and whether they can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from coverset.core.comparison import Comparison
from coverset.core.errors import listing
from coverset.core.metrics import Evaluation
from coverset.core.sets import PredictionSets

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


def explain(sets: PredictionSets, figures: dict[str, Any]) -> list[str]:
    """How the sets were made, and what they promise."""
    lines = []
    if "mean_passes" in figures:
        lines.append(f"They took {figures['mean_passes']:.1f} passes an image.")
    if "model_adapted" in figures:
        lines.append(
            "The model was adapted to these images."
            if figures["model_adapted"]
            else "Adapting the model would not pay here."
        )
    return [*lines, *explain_shift(figures.get("adaptation", {})), str(sets.guarantee)]


def explain_shift(found: dict[str, Any]) -> list[str]:
    """An adapter's diagnostics as sentences."""
    lines = []
    if found.get("verdict") == "too few images":
        lines.append("Too few images to test for a shift.")
    elif "p_value" in found:
        test = f"p = {found['p_value']:.3f}; false alarms come at a rate of {found['false_alarm_rate']:g}"
        lines.append(f"{'A' if 'moved' in found else 'No'} shift was found ({test}).")
    if "displacement" in found:
        how = {
            "shift": "The images have changed",
            "beyond rehearsal": "The images have changed beyond what was rehearsed",
        }.get(found["verdict"], "It is slight, or only in the mix of classes")
        lines.append(f"{how}: displacement {found['displacement']:.2f}.")
    if "moved" in found:
        moved = [f"{name} ({change:+.2f})" for name, change in list(found["moved"].items())[:4]]
        lines.append(f"What moved most, in spreads of the calibration: {', '.join(moved)}.")
    if "plain_coverage" in found:
        lines.append(f"Plain sets would probably have covered {found['plain_coverage']:.0%}.")
    if "severity" in found:
        lines.append(f"Shift severity: the reconstruction loss is {found['severity']:.2f} times the usual.")
    return lines


def without_labels(kind: str, shift: dict[str, Any]) -> Answer:
    """From the kind of guarantee, and what the test for a shift found."""
    if kind == "long-run":
        return Answer(
            "partly",
            "Over the whole stream, yes.",
            "The rate holds in the long run, as long as labels keep coming. This batch alone may fall short.",
        )
    if shift.get("verdict") == "beyond rehearsal":
        return Answer(
            "no",
            "No: these images are unlike any that the sets were prepared for.",
            f"The sets were widened, but their coverage is unknown. {_GET_LABELS}",
        )
    if kind == "estimated":
        changed = "These images differ from the calibration images. " * ("moved" in shift)
        return Answer(
            "partly", "Only as an estimate.", f"{changed}Nothing is proved for these sets. {_GET_LABELS}"
        )
    if "moved" in shift:
        return Answer(
            "no",
            "No: these images differ from the calibration images.",
            "The guarantee's assumption does not hold here, and the sets were not adapted. Adapt them, or "
            "calibrate on labelled images like these.",
        )
    if "p_value" in shift:
        return Answer(
            "yes",
            "Yes, if these images are drawn as the calibration images were.",
            "A test found no sign that they are not. Without labels, it cannot rule that out.",
        )
    but = ", apart from the certified fault" * (kind == "certified")
    return Answer(
        "partly",
        f"Only if these images are drawn as the calibration images were{but}.",
        "That was not tested. Labelled images from the same source would test it (coverset evaluate).",
    )


def _measured(found: Evaluation) -> str:
    low, high = found.interval
    return (
        f"coverage was {found.coverage:.1%} on {found.images:,} labelled images (95% interval {low:.1%} to "
        f"{high:.1%}), for a target of {100 * found.guarantee.level:g}%."
    )


def with_labels(found: Evaluation, trained_on: int = 0) -> Answer:
    reason = f"Their {_measured(found)}"
    if found.verdict == "below target":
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


def under_stress(result: "Stress") -> Answer:
    condition, worst = min(result.certified.items(), key=lambda item: item[1].coverage)
    answer, plain = with_labels(worst), result.plain["attack"].coverage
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
    best, others = (
        min(proved, key=lambda row: row.mean_size),
        [row.method for row in rows if row not in proved],
    )
    but = f", except for {listing(others)}" if others else ""
    return Answer(
        "yes",
        f"Yes{but}, on new images that are drawn as these were.",
        f"Of the methods with a guarantee, {best.method} has the smallest sets: {best.mean_size:.2f} classes, at "
        f"{best.coverage:.1%} coverage. If you choose from this page, calibrate on other images.",
    )
