"""Commands on saved outputs. These need no torch."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import classified

import coverset as cs

LOGITS, LABELS = classified(4000)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--score saps --penalty 0.1 --by class", {"score": cs.Score("saps", penalty=0.1), "by": "class"}),
        ("--score auto --by cluster", {"score": "auto", "by": "cluster"}),
        ("--score aps --deterministic --by rc3p", {"score": cs.Score("aps", randomize=False), "by": "rc3p"}),
        (
            "--score prior --temperature auto --delta 0.1",
            {"score": cs.Score("prior", temperature="auto"), "delta": 0.1},
        ),
        ("--score py:mine.py:score", {"score": lambda p: 1 - p}),
    ],
)
def test_the_command_line_and_a_saved_file_give_pythons_sets(cli, flags, options):
    np.savez("z.npz", logits=LOGITS, labels=LABELS)
    Path("mine.py").write_text("def score(p):\n    return 1 - p\n")
    cli("calibrate", "z.npz", *flags.split(), "-o", "a.cal")
    cli("predict", "a.cal", "z.npz", *(flags.split() if "py:" in flags else []), "-o", "sets.jsonl")
    found = [json.loads(line)["classes"] for line in Path("sets.jsonl").read_text().splitlines()]
    assert found == list(cs.calibrate(LOGITS, LABELS, **options).predict(LOGITS))
    assert "threshold" in cli("inspect", "a.cal").out


def test_alphas_p_values_and_comparisons_on_the_command_line(cli):
    np.savez("z.npz", logits=LOGITS, labels=LABELS)
    cli("calibrate", "z.npz", "-o", "a.cal")
    wide, narrow = json.loads(
        cli(
            "predict", "a.cal", "z.npz", "--alpha", "0.01,0.2", "--p-values", "p.csv", "-o", "s.csv", "--json"
        ).out
    )
    assert (
        wide["mean_size"] > narrow["mean_size"] and Path("s-0.01.csv").exists() and Path("s-0.2.csv").exists()
    )
    assert np.loadtxt("p.csv", delimiter=",", skiprows=1)[:, 3:] == pytest.approx(
        cs.load("a.cal").p_values(LOGITS).values, rel=1e-5
    )
    rows = json.loads(
        cli("compare", "z.npz", "--methods", "lac,aps,topk", "--splits", "5", "--allow-empty", "--json").out
    )["methods"]
    assert rows[0]["mean_size"] < rows[1]["mean_size"] < rows[2]["mean_size"]
    assert rows[0]["coverage"] == pytest.approx(0.9, abs=0.015)


def test_multilabel_tables(cli):
    truth, names = (
        LOGITS[:300, :3] + np.random.default_rng(1).logistic(size=(300, 3)) > 0,
        np.array(["water", "crop", "road"]),
    )
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                ["label", *names],
                *(["|".join(names[own]), *z[:3]] for own, z in zip(truth, LOGITS, strict=False)),
            ]
        )
    assert "--multilabel" in cli("calibrate", "t.csv", "-o", "m.cal", status=2).err
    cli("calibrate", "t.csv", "--multilabel", "-o", "m.cal")
    listed = cs.calibrate_multilabel(LOGITS[:300, :3], [list(names[own]) for own in truth], classes=names)
    assert (
        cs.load("m.cal").threshold
        == listed.threshold
        == cs.calibrate_multilabel(LOGITS[:300, :3], truth).threshold
    )
    assert "it was calibrated on" in cli("evaluate", "m.cal", "t.csv", status=2).err
    new = LOGITS[300:, :3]
    np.savez("new.npz", logits=new, labels=new + np.random.default_rng(2).logistic(size=new.shape) > 0)
    assert 0.88 < json.loads(cli("evaluate", "m.cal", "new.npz", "--json").out)["coverage"] < 0.95
