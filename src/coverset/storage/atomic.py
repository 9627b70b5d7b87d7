"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coverset.core.paths import PathLike, check_writable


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
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
