import csv
import json
from pathlib import Path

import numpy as np
from shifted import coverage, world

import coverset as cs


def test_a_few_labels_make_the_sets_exact_again(cli):
    new = world(3000, 1, 0.45, 0.4)
    np.savez("new.npz", logits=new.logits)
    ranges = json.loads(cli("sample", "new.npz", "-n", "300", "--seed", "0", "-o", "todo.csv", "--json").out)[
        "coverage_ranges"
    ]
    assert "blank" in cli("calibrate", "todo.csv", "-o", "new.cal", status=2).err
    header, *rows = csv.reader(Path("todo.csv").read_text("utf-8-sig").splitlines())
    with Path("todo.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([row[0], new.labels[int(row[0])], *row[2:]] for row in rows)])
    assert "Exact" in cli("calibrate", "todo.csv", "-o", "new.cal").out
    assert (
        ranges["100"][0]
        < ranges["300"][0]
        < coverage(cs.load("new.cal"), world(3000, 2, 0.45, 0.4))
        < ranges["100"][1]
    )
    assert "may hold labels" in cli("sample", "new.npz", "-o", "todo.csv", status=2).err
