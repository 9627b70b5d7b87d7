"""Import a function that the user has named. A name from a file must never be passed here."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coverset.core.errors import CoversetError
from coverset.core.paths import existing_file

# The names of the modules that were imported here.
USER_MODULES: set[str] = set()


def import_named(name: str) -> Callable[..., Any]:
    """The function of FILE.py:FUNCTION or MODULE:FUNCTION."""
    place, _, function = name.rpartition(":")
    if not place:
        raise CoversetError(f"Write py:FILE.py:FUNCTION or py:MODULE:FUNCTION, not py:{name}.")
    file = existing_file(place).resolve() if place.endswith(".py") else None
    # As under `python FILE.py` and `python -m MODULE`, the code can import its neighbours.
    sys.path.insert(0, str(file.parent if file else Path.cwd()))
    try:
        if (
            file
            and (spec := importlib.util.spec_from_file_location(f"coverset_user_{file.stem}", file))
            and spec.loader
        ):
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
    except ImportError as error:
        raise CoversetError(f"Could not import {place}: {error}.") from None
    if not callable(found := getattr(module, function, None)):
        raise CoversetError(f"{place} has no function {function!r}.")
    USER_MODULES.add(module.__name__)
    return found
