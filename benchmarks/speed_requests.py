"""The rows of benchmarks/speed.py for a service: single requests, and a monitor that has run for long."""

import tempfile
import time
from pathlib import Path

import numpy as np
from common import files
from PIL import Image
from speed_arrays import made
from speed_rows import at_most, seconds, under

import coverset as cs

# A first batch fills a stream's pool, and is not timed.
FIRST_BATCH = 300
REQUESTS = 200
TARGET = 0.001


def times_of(works, items):
    """The seconds (works, items) that each work takes on each item. They take turns."""
    times = np.empty((len(works), len(items)))
    for turn, item in enumerate(items):
        for place, work in enumerate(works):
            start = time.perf_counter()
            work(item)
            times[place, turn] = time.perf_counter() - start
    return times


def predictors(calibration, folder, **model):
    streams = {
        "": None,
        ", stream in memory": cs.Stream(calibration),
        ", stream in a file": cs.Stream(calibration, Path(folder) / "live.state"),
    }
    return {name: cs.Predictor(calibration, stream=stream, **model) for name, stream in streams.items()}


def latency(work, times):
    """The median, and the mean, which holds the requests that examine a stream's pool or raise an alarm."""
    return under(f"{work} (mean {seconds(times.mean())})", np.median(times), TARGET)


def requests():
    for n, classes in ((2000, 10), (5000, 1000)):
        old, labels, new = made(n, classes)
        with tempfile.TemporaryDirectory() as folder:
            for name, predictor in predictors(cs.calibrate(old, labels), folder).items():
                predictor.predict(new[-FIRST_BATCH:])
                (times,) = times_of([predictor.predict], new[:REQUESTS, None])
                yield latency(f"one row of {classes:,} through `Predictor`{name}", times)


def image_requests():
    """A decoded image through `Predictor`, less the time of the model's own pass over it."""
    from speed_images import load

    model = load("ResNet-18 at 64 px")
    paths, _ = files("eurosat_rgb")
    outputs = cs.infer(model, paths[:1000])
    calibration = cs.calibrate(outputs, outputs.logits.argmax(axis=1))
    images = [Image.open(path).convert("RGB") for path in paths[1000 : 1000 + FIRST_BATCH + REQUESTS]]
    stack = np.array(images[0]).transpose(2, 0, 1)[None]
    with tempfile.TemporaryDirectory() as folder:
        for name, predictor in predictors(calibration, folder, model=model).items():
            predictor.predict(images[-FIRST_BATCH:])
            whole, alone = times_of([predictor.predict, lambda _: model.predict(stack)], images[:REQUESTS])
            yield latency(f"one image, above the model{name}", whole - alone)


def monitor(many=200_000, few=20_000, calls=20):
    """The ids come in no order, which is the worst case for the state's index."""
    old, labels, new = made(many + 101 * calls, 10)
    calibration = cs.calibrate(old[:2000], labels[:2000])
    images = cs.Outputs(new, ids=np.random.default_rng(0).permutation(len(new)))
    with tempfile.TemporaryDirectory() as folder:
        monitors = [cs.Monitor(calibration, Path(folder) / f"{seen}.state", seed=0) for seen in (many, few)]
        for each, seen in zip(monitors, (many, few), strict=True):
            each.observe(images[:seen])
        first = many
        for size in (1, 100):
            batches = [images[start : start + size] for start in range(first, first + size * calls, size)]
            first += size * calls
            late, early = np.median(times_of([each.observe for each in monitors], batches), axis=1)
            yield at_most(
                f"a monitor call of {size}, after {many:,} images", late, f"after {few:,}:", early, 1.25
            )
