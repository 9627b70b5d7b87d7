"""Hand freed memory back to the system while a large scene is read."""

import ctypes
import platform
import time

_SECONDS_APART = 1.0


class _Trimmer:
    """GDAL's cached blocks come and go between a model's large arrays, and glibc keeps the gaps that they leave.

    Over a whole Sentinel-2 product those add up to several times the memory that is in use.
    """

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._last < _SECONDS_APART:
            return
        self._last = time.monotonic()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


trim_heap = _Trimmer()
