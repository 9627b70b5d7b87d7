"""Folders such as train/ and test/, which divide a data set and are no classes."""

import re
from collections.abc import Iterable

from coverset.core.errors import CoversetError, listing

_SPLIT = re.compile(
    r"(?:(?:seg|data|dataset|images?|imgs?)[\s_-]*)?"
    r"(train|test|val|dev|eval|holdout|cal)(?:ing|id|idation|uation|ib|ibration)?"
    r"(?:[\s_-]*(?:set|split|data|dataset|images?|imgs?))?[\s_-]*\d*",
    re.IGNORECASE,
)


def split_of(folder: str) -> str | None:
    """The part of a data set that a folder of this name would hold, such as "val" for Validation_set."""
    match = _SPLIT.fullmatch(folder)
    return match[1].lower() if match else None


def refuse_splits(folders: Iterable[str], whole: object) -> None:
    """Refuse paths of folders that have several splits at one depth. One alone may be a class, such as train."""
    by_depth: dict[int, dict[str, str]] = {}
    for folder in sorted(folders):
        for depth, part in enumerate(folder.split("/")):
            if split := split_of(part):
                by_depth.setdefault(depth, {})[split] = part
    for found in by_depth.values():
        if len(found) > 1:
            raise CoversetError(
                f"{whole} holds the splits {listing(found.values())}, which are no classes and must not be used "
                "together. Give the folder of one split, or a table of the images' paths and labels."
            )
