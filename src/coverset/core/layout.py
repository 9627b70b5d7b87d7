"""Operations along the rows of an array (r, classes), which give the same bits in either layout.

NumPy is slow along short rows. With the classes first in memory (Fortran order), each class is one long
plane, and a row-wise operation becomes a few passes over whole planes.
"""

import numpy as np

# Up to this many classes, it pays to transpose a block.
_MOST_TO_TRANSPOSE = 48
# A transposing copy reads its source once for each class, so it goes in pieces that stay in the cache.
_VALUES_TO_TRANSPOSE = 40_000
# NumPy sums longer rows by halves, which `row_sums` does not follow.
_MOST_PLANES = 128
_LANES = 8
# The passes of a sort grow with the square of the classes.
_MOST_PLANES_TO_SORT = 20
# With fewer rows, NumPy's one slow call beats several quick ones.
_FEWEST_ROWS = 128
_SIGN_BIT = 1 << 31


def in_planes(values: np.ndarray) -> bool:
    """Whether the classes come first in memory, and there are few enough of them to work plane by plane."""
    return len(values) > 1 and values.shape[1] <= _MOST_PLANES and values.strides[0] == values.itemsize


def suits_planes(values: np.ndarray) -> bool:
    """Whether `values` are quicker to work on with the classes first."""
    return len(values) >= _FEWEST_ROWS and (values.shape[1] <= _MOST_TO_TRANSPOSE or in_planes(values))


def arranged(values: np.ndarray) -> np.ndarray:
    """`values` as float32 in the quicker layout, without a copy if they are so already."""
    if not suits_planes(values):
        return np.ascontiguousarray(values, dtype=np.float32)
    if in_planes(values):
        return values.astype(np.float32, copy=False)
    planes = np.empty(values.shape, dtype=np.float32, order="F")
    step = _VALUES_TO_TRANSPOSE // values.shape[1]
    for start in range(0, len(values), step):
        planes[start : start + step] = values[start : start + step]
    return planes


def flat_places(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where one column of each row (r,) stands in `values.ravel("K")`."""
    if not in_planes(values):
        return np.arange(0, values.size, values.shape[1]) + columns
    places = np.multiply(columns, len(values), dtype=np.intp)
    places += np.arange(len(values))
    return places


def picked(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One column of each row (r,)."""
    if values.flags.c_contiguous or (values.flags.f_contiguous and in_planes(values)):
        return values.ravel("K").take(flat_places(values, columns))
    return values[np.arange(len(values)), columns]


def true_places(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns where `mask` is True, in any order. `nonzero` is slow in two dimensions."""
    if in_planes(mask):
        columns, rows = np.divmod(np.flatnonzero(mask.T), len(mask))
        return rows, columns
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def row_maxima(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `argmax` (r,), and the value there (r,), which is NaN if the row holds one."""
    if in_planes(values):
        peak = values.max(axis=1)
        # `max` may take either of 0.0 and -0.0, and a NaN equals nothing.
        if np.abs(peak).min() > 0:
            last = values.shape[1] - 1
            marks = np.equal(values[:, :last], peak[:, None]).view(np.uint8)
            marks *= np.arange(last, 0, -1, dtype=np.uint8)
            return (last - marks.max(axis=1, initial=0)).astype(np.intp), peak
    top = values.argmax(axis=1)
    return top, picked(values, top)


def unsigned_maxima(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """`row_maxima` of float32 `values`, or None if any has a minus sign. One pass finds both.

    Read as unsigned integers, positive floats keep their order, and any negative one is above them all.
    """
    top, bits = row_maxima(values.view(np.uint32))
    return (top, bits.view(np.float32)) if bits.max(initial=0) < _SIGN_BIT else None


def row_sums(values: np.ndarray) -> np.ndarray:
    """Each row's sum (r,), added in the order in which NumPy adds a row that is contiguous."""
    if not in_planes(values):
        return values.sum(axis=1)
    planes = values.T
    whole = len(planes) - len(planes) % _LANES
    if whole:
        lanes = planes[:_LANES]
        for start in range(_LANES, whole, _LANES):
            lanes = lanes + planes[start : start + _LANES]
        while len(lanes) > 1:
            lanes = lanes[::2] + lanes[1::2]
        total = lanes[0]
    else:
        total = np.zeros(len(values), dtype=values.dtype)
    for plane in planes[whole:]:
        total += plane
    return total


def row_counts(mask: np.ndarray) -> np.ndarray:
    """How many of each row (r,) are True, in the narrowest unsigned type that holds them."""
    flags = mask.astype(bool, copy=False).view(np.uint8)
    return flags.sum(axis=1, dtype=np.min_scalar_type(mask.shape[1]))


def sums_before(values: np.ndarray) -> np.ndarray:
    """For each of `values`, which are whole numbers, the exact sum of those before it in its row."""
    # NumPy accumulates integers eight times as fast as floats, but converts to floats faster.
    before = np.empty_like(values, dtype=np.float64 if in_planes(values) else np.int64)
    before[:, 0] = 0
    before[:, 1:] = values[:, :-1]
    if not in_planes(values):
        return np.cumsum(before, axis=1, out=before)
    for column in range(2, values.shape[1]):
        before[:, column] += before[:, column - 1]
    return before


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Each row's largest values (r, count), in falling order."""
    if in_planes(values) and values.shape[1] <= _MOST_PLANES_TO_SORT:
        return _sorted_planes(values.T)[:count].T
    if 2 * count <= values.shape[1]:
        values = np.partition(values, -count, axis=1)[:, -count:]
    return np.sort(values, axis=1)[:, : -count - 1 : -1].copy("K")


def _sorted_planes(planes: np.ndarray) -> np.ndarray:
    """An odd-even transposition sort, in which each step compares whole planes."""
    planes = planes.copy()
    for turn in range(len(planes)):
        upper = planes[turn % 2 : -1 : 2]
        lower = planes[turn % 2 + 1 :: 2]
        smaller = np.minimum(upper, lower)
        np.maximum(upper, lower, out=upper)
        lower[:] = smaller
    return planes
