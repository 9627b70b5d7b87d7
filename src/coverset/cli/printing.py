"""Figures go to standard output, as text or JSON. Everything else goes to standard error."""

import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import typer

from coverset.core.sets import NO_DATA

SOME_IMAGES_FAILED = 3
# These have no flag. "Give the model its `bands=`" is of a setting too, though --bands exists.
_MODEL_SETTINGS = ("mean", "std", "use_tags")


def _printable(text: str) -> str:
    """File and class names must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _with_flags(message: str) -> str:
    """Write the options that a message names as the command line does. See core/errors.py."""

    def flag(match: re.Match[str]) -> str:
        value = match["value"].strip('"')
        if match["its"] or match["name"] in _MODEL_SETTINGS:
            setting = f'"{match["name"]}": {value.lower()}' if value else f'"{match["name"]}"'
            return f"{match['its'] or ''}{setting} (in --model-settings)"
        name = f"--{match['name'].rstrip('_').replace('_', '-')}"
        return name if value in ("", "True") else f"{name} {value}"

    return re.sub(r"(?P<its>(?<=model )its )?`(?P<name>[a-z_]+)=(?P<value>[^`]*)`", flag, message)


def note(message: str, kind: str = "") -> None:
    print(f"{kind}: " * bool(kind) + _printable(_with_flags(message)), file=sys.stderr)


def say(*lines: object) -> None:
    for line in lines:
        print(_printable(str(line)))


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no infinity


def print_json(figures: Any) -> None:
    print(json.dumps(_plain(figures), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Iterable[Any]], most: int = 40) -> None:
    body = [
        [f"{cell:.3f}" if isinstance(cell, float) else "" if cell is None else str(cell) for cell in row]
        for row in rows
    ]
    lines = [list(header), *body[:most]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)]).rstrip())
    if len(body) > most:
        say(f"... and {len(body) - most} more rows; --json gives them all.")


def exit_if_failed(skipped: Mapping[str, str]) -> None:
    """The images were named in a warning. The exit status lets a script notice."""
    if any(reason != NO_DATA for reason in skipped.values()):
        raise typer.Exit(SOME_IMAGES_FAILED)
