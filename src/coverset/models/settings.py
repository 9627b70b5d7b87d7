"""A model's settings: what the user says of it, over what it says of itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.steps import Steps

# Keywords of `Model`, as a user or a library gives them. `Model` checks them.
type Settings = dict[str, Any]

STEP_SETTINGS = tuple(step.name for step in fields(Steps))
COMMON_SETTINGS = ("classes", "subset", *STEP_SETTINGS)


class MissingSettingError(CoversetError):
    """A model can be run in more than one way, and the message names the setting that chooses."""


def overridden(own: Settings, given: Settings) -> Settings:
    """A model's `own` settings under the `given` ones. A crop, however it is given, replaces its own."""
    replaced = set()
    if given.keys() & {"size", "crop"}:
        replaced.add("resize_to")
    if "resize_to" in given:
        replaced.add("crop")
    return {name: value for name, value in own.items() if name not in replaced} | given


def distinct_classes(labels: Sequence[str]) -> Classes:
    """A model's own labels as classes. One that comes twice gets its position, as in "crane (134)"."""
    uses = Counter(labels)
    if len(uses) == len(labels):
        return Classes(labels)
    names = [label if uses[label] == 1 else f"{label} ({place})" for place, label in enumerate(labels)]
    return Classes(names, [[str(label)] for label in labels])


def first_line(error: BaseException) -> str:
    """Another library's error, short enough for one line of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
