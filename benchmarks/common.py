"""What the benchmarks share: where the data is, a cache outside the repository, splits and tables."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

if "COVERSET_DATA" not in os.environ:
    sys.exit("Set COVERSET_DATA to the folder of data sets. docs/results.md lists them.")
DATA = Path(os.environ["COVERSET_DATA"])
CACHE = Path(os.environ.get("COVERSET_CACHE", "~/.cache/coverset-benchmarks")).expanduser()
CACHE.mkdir(parents=True, exist_ok=True)


def cached(name, compute):
    """A dict of arrays, computed once."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        start = time.perf_counter()
        np.savez(CACHE / f"{name}.partial.npz", **compute())
        (CACHE / f"{name}.partial.npz").replace(path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    return dict(np.load(path))


def files(name):
    """A data set's image files in a fixed random order, and their folders' names."""
    paths = sorted(path for path in (DATA / name).rglob("*") if path.is_file())
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    return paths, np.array([path.parent.name for path in paths])


def thumbnails(paths, side):
    """Photos as one uint8 array (n, 3, side, side)."""
    images = [Image.open(path).convert("RGB").resize((side, side), Image.BICUBIC) for path in paths]
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2))


def best_time(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = [f"{cell:.3f}" if isinstance(cell, float | np.floating) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
