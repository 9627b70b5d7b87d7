"""Checks of the paths that users give."""

import os
import stat
from pathlib import Path

from coverset.core.errors import CoversetError

type PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.is_file():
        fault = "is a folder, not a file" if found.is_dir() else "does not exist"
        raise CoversetError(f"{path} {fault}. Check the path.")
    return found


def check_writable(path: PathLike) -> Path:
    """The resolved path, if it can be written. Call it before a long job, too."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise CoversetError(f"{path} is not an ordinary file. Give a file name to write to.")
    if not target.parent.is_dir():
        raise CoversetError(f"The folder {target.parent} does not exist. Create it, or write elsewhere.")
    if not os.access(target.parent, os.W_OK):
        raise CoversetError(f"The folder {target.parent} is read-only. Write elsewhere.")
    if target.exists() and _is_protected(target):
        raise CoversetError(f"{path} is write-protected. Write to another file.")
    return target


def _is_protected(file: Path) -> bool:
    # The system lets an administrator write to any file, so the file's own mode is asked too.
    anyone_writes = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return not (os.access(file, os.W_OK) and file.stat().st_mode & anyone_writes)
