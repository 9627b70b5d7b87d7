"""The rows of benchmarks/speed.py that need no network."""

import contextlib
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import peers
import pyarrow.csv
import pyarrow.parquet
from common import CACHE, best_times
from scipy.special import softmax
from speed_rows import at_most, faster, megabytes, under

import coverset as cs
from coverset.cli import main

PEERS = {
    "lac": {"MAPIE": partial(peers.mapie, "lac"), "TorchCP": partial(peers.torchcp, "LAC")},
    "aps": {"puncc": partial(peers.puncc, "APS"), "TorchCP": partial(peers.torchcp, "APS")},
    "raps": {
        "puncc": partial(peers.puncc, "RAPS", lambd=0.01, k_reg=5),
        "TorchCP": partial(peers.torchcp, "RAPS", penalty=0.01, kreg=5),
    },
    "lac/class": {"TorchCP": partial(peers.torchcp, "LAC", by_class=True)},
    "aps/class": {"TorchCP": partial(peers.torchcp, "APS", by_class=True)},
}
# Rows, classes, the logits' spread, and each method's target.
SHAPES = (
    (25_000, 1000, 3, {"lac": 4, "lac/class": 4, "aps": 15, "raps": 15, "aps/class": 10}),
    (25_000, 1000, 0.3, {"lac": 4, "aps": 15}),
    (1000, 21_000, 3, {"lac": 4, "aps": 15}),
    (500, 10, 3, {"lac": None}),
)
# The target against TorchCP for each number of classes.
FEW_CLASSES = {2: 1, 10: 2, 20: None}
# The turns that each method gets at each number of rows. The peers need many seconds for a large APS.
MANY_ROWS = {
    100_000: {"lac": 20, "aps": 10},
    1_000_000: {"lac": 8, "aps": 3},
    10_000_000: {"lac": 3, "aps": 1},
}


def made(n, classes, spread=3.0):
    """Probabilities to calibrate on, their labels, and probabilities to predict."""
    rng = np.random.default_rng(0)
    p = softmax(spread * rng.standard_normal((2 * n, classes), np.float32), axis=1)
    return p[:n], (p[:n].cumsum(axis=1) < rng.random((n, 1))).sum(axis=1).clip(max=classes - 1), p[n:]


def ours(method, old, labels, new, **weights):
    score, _, by = method.partition("/")
    return cs.calibrate(old, labels, score=score, by=by or None, **weights).predict(new, **weights)


def arrays():
    """Calibrate and predict, against the quickest peer that has the method."""
    for n, classes, spread, targets in SHAPES:
        given = made(n, classes, spread)
        for method, target in targets.items():
            small = n * classes < 10_000
            # crepes needs minutes for the larger shapes.
            rivals = PEERS[method] | ({"crepes": peers.crepes_lac} if small else {})
            works = [partial(work, *given) for work in (partial(ours, method), *rivals.values())]
            own, *theirs = best_times(*works, repeats=50 if small else 2 if "aps" in method else 6)
            title = method.upper().replace("/CLASS", " by class")
            work = f"{title}, {n:,} x {classes:,}{', flat' * (spread < 1)}"
            yield faster(work, own, list(rivals)[np.argmin(theirs)], min(theirs), target)
    yield under("the same, in time", own, 0.001)
    calibration = cs.calibrate(*given[:2])
    yield under(
        "predict one row of 10", *best_times(lambda: calibration.predict(given[2][:1]), repeats=500), 0.0001
    )
    job = partial(ours, "lac", *made(25_000, 1000))
    weighted, plain = best_times(
        partial(job, weights=np.random.default_rng(1).random(25_000)), job, repeats=5
    )
    yield at_most("weighted LAC, 25,000 x 1,000", weighted, "unweighted", plain, 2)


def few_classes():
    """Calibrate and predict on short rows, where TorchCP is the quickest peer."""
    for classes, target in FEW_CLASSES.items():
        for n, turns in MANY_ROWS.items():
            given = made(n, classes)
            for method, repeats in turns.items():
                works = (partial(ours, method, *given), partial(PEERS[method]["TorchCP"], *given))
                own, theirs = best_times(*works, repeats=repeats)
                yield faster(f"{method.upper()}, {n:,} x {classes}", own, "TorchCP", theirs, target)


def startup():
    commands = [["-c", f"import {name}"] for name in ("coverset", "mapie.classification")]
    run = partial(subprocess.run, check=True, capture_output=True)
    own, mapie, usage = best_times(
        *(partial(run, [sys.executable, *each]) for each in [*commands, ["-m", "coverset", "--help"]])
    )
    yield faster("`import coverset`", own, "MAPIE", mapie, 5)
    yield under("`coverset --help`", usage, 0.4)


def command(*arguments):
    with contextlib.redirect_stdout(None):
        assert main(list(map(str, arguments))) == 0


def features(n):
    old, labels, new = made(n, 1000)
    calibration, shifted = cs.calibrate(old, labels), softmax(np.log(new) / 2, axis=1)
    sets, saved, file = calibration.predict(new), CACHE / f"speed-{n}.cal", CACHE / f"speed-{n}"
    frame = pyarrow.table({"label": labels} | {f"p_{k}": old[:, k] for k in range(1000)})
    pyarrow.csv.write_csv(frame, f"{file}.csv")
    pyarrow.parquet.write_table(frame, f"{file}.parquet")
    return {
        "APS": lambda: ours("aps", old, labels, new),
        'score="auto"': lambda: cs.calibrate(old, labels, score="auto"),
        "by cluster": lambda: cs.calibrate(old, labels, by="cluster"),
        "p-values": lambda: calibration.p_values(new),
        "evaluate": lambda: cs.evaluate(sets, labels).to_dict(),
        "adapt to a shift": lambda: calibration.adapt(shifted),
        "monitor": lambda: cs.Monitor(calibration).observe(new),
        "stream, with updates": lambda: (stream := cs.Stream(calibration)).update(
            stream.predict(new).ids, labels
        ),
        "report": lambda: cs.write_report(sets, f"{file}.html", labels=labels),
        "`calibrate` from CSV": lambda: command("calibrate", f"{file}.csv", "-o", saved),
        "`predict` from Parquet to CSV": lambda: command(
            "predict", saved, f"{file}.parquet", "-o", f"{file}-sets.csv"
        ),
    }


def allocated(work):
    """The most megabytes that `work` held at once, and its result."""
    tracemalloc.start()
    result, peak = work(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, result


def growth():
    small, large = features(2500), features(25_000)
    for name in small:
        many, few = best_times(large[name], small[name])
        yield at_most(f"{name}, 25,000 x 1,000", many, "a tenth:", few, 11)
    yield under("memory of APS, 25,000 x 1,000", allocated(large["APS"])[0], 100, megabytes)
    peaks = []
    for n in (100_000, 10_000):
        old, labels, _ = made(n, 1000)
        np.save(CACHE / "speed.npy", np.log(old))
        mapped = np.load(CACHE / "speed.npy", mmap_mode="r")
        peak, sets = allocated(lambda: ours("aps", mapped, labels, mapped))
        peaks.append(peak - sets.mask.nbytes / 1e6)
    yield at_most(
        "memory beside the mask, 100,000 x 1,000 mapped", peaks[0], "a tenth:", peaks[1], 1.5, megabytes
    )
