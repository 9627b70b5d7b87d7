"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coverset.core.errors import CoversetError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Refuse a place that cannot be written. Call it before a long job, too."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise CoversetError(f"{path} is not an ordinary file. Give a file name to write to.")
    if not target.parent.is_dir():
        raise CoversetError(f"The folder {target.parent} does not exist. Create it, or write elsewhere.")
    if not os.access(target.parent, os.W_OK):
        raise CoversetError(f"The folder {target.parent} is read-only. Write elsewhere.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has ended well."""
    target = check_writable(path)
    partial = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def existing_file(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.is_file():
        fault = "is a folder, not a file" if found.is_dir() else "does not exist"
        raise CoversetError(f"{path} {fault}. Check the path.")
    return found
