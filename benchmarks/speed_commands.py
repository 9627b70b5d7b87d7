"""The rows of benchmarks/speed.py that time the commands on saved results, as a process and as a Python call."""

import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas
from common import best_times
from scipy.special import softmax
from speed_maps import write_probabilities
from speed_rows import at_most

import coverset as cs

CLASSES = 12


def write_inputs(rows, side):
    rng = np.random.default_rng(rows)
    for name in ("old", "new"):
        logits = 3 * rng.normal(size=(rows, CLASSES))
        table = pandas.DataFrame(
            softmax(logits, axis=1), columns=[f"p_{number}" for number in range(CLASSES)]
        )
        table.insert(0, "id", [f"{name}{row}" for row in range(rows)])
        table["label"] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        table.to_csv(f"{name}.csv", index=False, float_format="%.6g")
    table[["id", "label"]].head(300).to_csv("labels.csv", index=False)
    Path("probabilities.tif").symlink_to(write_probabilities(side, CLASSES))
    points = {"x": 500_000 + rng.uniform(0, 10 * side, 300), "y": 5_000_000 - rng.uniform(0, 10 * side, 300)}
    pandas.DataFrame(points | {"label": rng.integers(0, CLASSES, 300)}).to_csv("points.csv", index=False)


def calls():
    """Each command's arguments, and the same as a call."""
    flows = cs.workflows
    names = ",".join(map(str, range(CLASSES)))
    return {
        "calibrate old.csv -o a.cal": lambda: flows.calibrate("old.csv", output="a.cal"),
        "predict a.cal new.csv -o sets.csv": lambda: flows.predict("a.cal", "new.csv", output="sets.csv"),
        "evaluate a.cal new.csv": lambda: flows.evaluate("a.cal", "new.csv").evaluation.to_dict(),
        "inspect a.cal": lambda: flows.inspect("a.cal"),
        "compare old.csv": lambda: flows.compare("old.csv"),
        "sample sets.csv -o sheet.csv": lambda: flows.sample("sets.csv", output="sheet.csv"),
        "assess sets.csv --labels labels.csv": lambda: flows.assess("sets.csv", "labels.csv"),
        "predict a.cal probabilities.tif -o map.tif": lambda: flows.predict(
            "a.cal", "probabilities.tif", output="map.tif"
        ),
        "sample map.tif -o sheet.csv": lambda: flows.sample("map.tif", output="sheet.csv"),
        f"assess map.tif --labels points.csv --classes {names}": lambda: flows.assess(
            "map.tif", "points.csv", classes=range(CLASSES)
        ),
    }


def commands():
    for rows, side in ((1000, 256), (300_000, 3072)):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_inputs(rows, side)
            for line, call in calls().items():
                process = [sys.executable, "-m", "coverset", *line.split()]
                times = []
                for work in (lambda: subprocess.run(process, check=True, capture_output=True), call):
                    Path("sheet.csv").unlink(missing_ok=True)
                    times += best_times(work, repeats=1)
                size = f"{side:,} x {side:,} pixels" if ".tif" in line else f"{rows:,} rows"
                yield at_most(f"`{line.split()[0]}`, {size}", times[0], "its call:", times[1], None)
