"""Import and run a function that the user has named. A name from a file must never be passed here."""

import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from coverset.core.errors import CoversetError
from coverset.core.paths import existing_file
from coverset.models.settings import first_line

# The names of the modules that were imported here.
USER_MODULES: set[str] = set()
_SEARCH_PATH = threading.RLock()


def import_named(name: str) -> Callable[..., Any]:
    """The function of FILE.py:FUNCTION or MODULE:FUNCTION.

    Raises:
        CoversetError: there is no such function, or its module fails as it is imported.
    """
    place, _, function = name.rpartition(":")
    if not place:
        raise CoversetError(f"Write py:FILE.py:FUNCTION or py:MODULE:FUNCTION, not py:{name}.")
    with _running(place, f"Could not import {place}"):
        module = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    found = getattr(module, function, None)
    if not callable(found):
        raise CoversetError(f"{place} has no function {function!r}.")
    USER_MODULES.add(module.__name__)
    return found


def call_named(name: str) -> object:
    """What the function of FILE.py:FUNCTION or MODULE:FUNCTION returns.

    Raises:
        CoversetError: it cannot be imported, or it raises an error.
    """
    function = import_named(name)
    with _running(name.rpartition(":")[0], f"py:{name} failed"):
        return function()


def file_of(name: str) -> Path | None:
    """The file that FILE.py:FUNCTION or MODULE:FUNCTION is in, found without importing anything."""
    place = name.rpartition(":")[0]
    if place.endswith(".py"):
        return Path(place).expanduser()
    folders = [str(Path.cwd()), *sys.path]
    spec = None
    for part in place.split("."):
        spec = PathFinder.find_spec(part, folders)
        folders = list(spec.submodule_search_locations or ()) if spec else []
    return Path(spec.origin) if spec and spec.origin else None


def _import_file(path: Path) -> ModuleType:
    file = path.expanduser().resolve()
    spec: Any = importlib.util.spec_from_file_location(f"coverset_user_{file.stem}", file)
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


@contextmanager
def _running(place: str, failure: str) -> Iterator[None]:
    """Run the user's code. As under `python FILE.py` and `python -m MODULE`, it can import its neighbours."""
    folder = existing_file(place).resolve().parent if place.endswith(".py") else Path.cwd()
    with _SEARCH_PATH:
        sys.path.insert(0, str(folder))
        try:
            yield
        except (Exception, SystemExit) as error:  # a script may parse its arguments, and exit
            raise CoversetError(f"{failure}{_last_line_in(folder, error)}: {_described(error)}.") from error
        finally:
            if str(folder) in sys.path:
                sys.path.remove(str(folder))


def _described(error: BaseException) -> str:
    if isinstance(error, CoversetError):
        return str(error).rstrip(".")
    return f"{type(error).__name__}: {first_line(error)}" if str(error) else type(error).__name__


def _last_line_in(folder: Path, error: BaseException) -> str:
    """Where the user's own code was when `error` came."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == folder]
    return f" at line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
