"""What the benchmarks share: where the data is, a cache outside the repository, splits and tables."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import coverset as cs

CACHE = Path(os.environ.get("COVERSET_CACHE", "~/.cache/coverset-benchmarks")).expanduser()
CACHE.mkdir(parents=True, exist_ok=True)


def data(name):
    if "COVERSET_DATA" not in os.environ:
        sys.exit("Set COVERSET_DATA to the folder of data sets. docs/results.md lists them.")
    return Path(os.environ["COVERSET_DATA"]) / name


def cached(name, compute):
    """A dict of arrays, computed once."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        start = time.perf_counter()
        np.savez(CACHE / f"{name}.partial.npz", **compute())
        (CACHE / f"{name}.partial.npz").replace(path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    return dict(np.load(path))


def stored(name, compute):
    """`Outputs`, computed once."""
    path = CACHE / f"{name.replace('/', '-')}.out"
    if not path.exists():
        start = time.perf_counter()
        cs.save(compute(), path)
        print(f"{name}: {time.perf_counter() - start:.0f} s", file=sys.stderr, flush=True)
    return cs.load(path)


def files(name):
    """A data set's image files in a fixed random order, and their folders' names."""
    paths = sorted(path for path in data(name).rglob("*") if path.is_file())
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    return paths, np.array([path.parent.name for path in paths])


def thumbnails(paths, side):
    """Photos as one uint8 array (n, 3, side, side)."""
    images = [Image.open(path).convert("RGB").resize((side, side), Image.BICUBIC) for path in paths]
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2))


def best_times(*works, repeats=3):
    """Each work's best time. They take turns, so that a slow spell of the machine hits all alike."""
    times = np.empty((repeats, len(works)))
    for turn, place in np.ndindex(times.shape):
        start = time.perf_counter()
        works[place]()
        times[turn, place] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = [f"{cell:.3f}" if isinstance(cell, float | np.floating) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
