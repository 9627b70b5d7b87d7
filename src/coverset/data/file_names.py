"""File names as text that any table or terminal can hold."""

import os
import re
from pathlib import Path
from urllib.parse import unquote_to_bytes

# Control characters, and the stand-ins that Python uses for bytes that are no UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")
_ESCAPED = re.compile(rb"%(?:[0189A-F][0-9A-F]|7F)")
# A Path has made one slash of a URL's two.
_REMOTE = re.compile(r"[a-z][a-z\d+]+:/|[/\\]vsi\w+[/\\?]", re.IGNORECASE)


def is_remote(name: str) -> bool:
    """Whether this is a URL, or one of GDAL's virtual paths."""
    return bool(_REMOTE.match(name)) and not os.path.lexists(name)


def printable(name: str) -> str:
    """The name with %XX for each byte that is no printable UTF-8, as in a name that was saved as Latin-1."""
    if name.isprintable():
        return name
    return _UNPRINTABLE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def find_file(folder: Path, name: str) -> Path:
    """The file that has this name, or whose `printable` name it is."""
    path = folder / name
    if "%" not in name or os.path.lexists(path):
        return path
    return folder / os.fsdecode(_ESCAPED.sub(lambda match: unquote_to_bytes(match[0]), os.fsencode(name)))


def is_unicode(path: Path) -> bool:
    """GDAL can open only such a path."""
    return not re.search("[\udc80-\udcff]", str(path))


def natural_order(name: str) -> list[int | str]:
    """A sort key under which tile2 comes before tile10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def file_stamp(path: Path) -> tuple[int, int] | None:
    """What changes if the file does."""
    try:
        status = path.stat()
    except OSError:  # reported when it is read
        return None
    return status.st_size, status.st_mtime_ns
