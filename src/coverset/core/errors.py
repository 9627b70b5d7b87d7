"""What coverset raises and warns with, and the phrases that its messages share.

A message names an option as a Python keyword in backticks: `classes=`, `kind="logits"` or `weighted=True`.
The command line prints those as --classes, --kind logits and --weighted.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class CoversetError(ValueError):
    """A fault in the caller's input. The message gives the cause and the remedy."""


class CoversetWarning(UserWarning):
    """The result is valid, but the caller should know something about it."""


class MissingExtraError(CoversetError, ImportError):
    """An optional dependency is not installed."""


def warn(message: str | None) -> None:
    """Give a `CoversetWarning`, if there is something to say."""
    if message:
        warnings.warn(message, CoversetWarning, stacklevel=3)


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Begin the message of any `CoversetError` with the file or image that it is about."""
    try:
        yield
    except CoversetError as error:
        if str(subject) not in str(error):
            error.args = (f"{subject}: {error}",)
        raise


def listing(items: Iterable[object], most: int = 6) -> str:
    """Name the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def rounded(value: float, digits: int = 3) -> str:
    """A few significant digits, without the exponent that a band's counts would get.

    >>> rounded(1234.5), rounded(0.012345)
    ('1230', '0.0123')
    """
    return f"{float(f'{value:.{digits}g}'):g}"


_EXTRAS = {
    "vision": ("torch", "timm", "safetensors", "PIL", "rasterio", "skimage", "pywt", "pyogrio", "shapely"),
    "onnx": ("onnxruntime", "onnx"),
    "ray": ("ray",),
    "xarray": ("xarray", "rioxarray"),
    "hf": ("transformers",),
    "demo": ("tensorly",),
}


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Turn the absence of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        for extra in (extra for extra, modules in _EXTRAS.items() if module in modules):
            raise MissingExtraError(
                f"This needs {module}. In your clone of coverset, run: pip install '.[{extra}]'"
            ) from None
        raise


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise CoversetError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def check_count(what: str, value: object, least: int = 1, most: int = 2**63 - 1) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"from {least} to {most:,}" if most < 2**63 - 1 else f"of at least {least}"
        raise CoversetError(f"{what} must be a whole number {span}, not {value!r}.")


def check_positive(what: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise CoversetError(f"{what} must be a number above 0, not {value!r}.")


def refuse_unused(reason: str, **options: object) -> None:
    """Refuse the options that were given but would be ignored. None and False stand for "not given"."""
    unused = [f"`{name}=`" for name, value in options.items() if value is not None and value is not False]
    if unused:
        raise CoversetError(f"{' and '.join(unused)} would have no effect {reason}. Leave that out.")
