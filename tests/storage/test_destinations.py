"""A result replaces only a writable file of its own kind, and never an input."""

from pathlib import Path

import numpy as np
import pytest
from helpers import classified

import coverset as cs

WRITERS = {
    "a.cal": "calibrate z.npz -o {}",
    "sets.csv": "predict z.cal z.npz -o {}",
    "sets.jsonl": "predict z.cal z.npz -o {}",
    "sets.parquet": "predict z.cal z.npz -o {}",
    "p.csv": "predict z.cal z.npz --p-values {}",
    "page.html": "predict z.cal z.npz --report {}",
}


@pytest.fixture(autouse=True)
def inputs(cli):
    logits, labels = classified(200)
    np.savez("z.npz", logits=logits[:100], labels=labels[:100])
    cs.save(cs.calibrate(logits[100:], labels[100:]), "z.cal")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_of_the_same_kind_is_replaced_unless_it_is_write_protected(cli, name):
    command = WRITERS[name].format(name).split()
    cli(*command)
    first = Path(name).read_bytes()
    cli(*command, "--alpha", "0.3", *(["--adapt", "ecp"] if name == "p.csv" else []))
    assert name == "p.csv" or Path(name).read_bytes() != first
    second = Path(name).read_bytes()
    Path(name).chmod(0o444)
    assert "write-protected" in cli(*command, status=2).err
    assert Path(name).read_bytes() == second


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_of_the_users_is_left_alone(cli, name):
    Path(name).write_text("id,label\n1,Forest\n")
    assert "left alone" in cli(*WRITERS[name].format(name).split(), status=2).err
    assert Path(name).read_text() == "id,label\n1,Forest\n"


def test_one_kind_of_result_does_not_replace_another(cli):
    cli("predict", "z.cal", "z.npz", "-o", "sets.csv")
    assert "is a file of sets" in cli("predict", "z.cal", "z.npz", "--p-values", "sets.csv", status=2).err
    assert (
        "two results" in cli("predict", "z.cal", "z.npz", "-o", "a.csv", "--p-values", "a.csv", status=2).err
    )
    with pytest.raises(cs.CoversetError, match="is a calibration, not a file of outputs"):
        cs.save(cs.read_outputs("z.npz"), "z.cal")


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_under_another_name(cli, link):
    link(Path("other"), "z.npz")
    assert "also an input" in cli("calibrate", "z.npz", "-o", "other", status=2).err


def test_nothing_is_written_if_a_later_result_has_no_place(cli):
    cli("predict", "z.cal", "z.npz", "-o", "sets.csv", "--report", "nowhere/page.html", status=2)
    assert not Path("sets.csv").exists()
