from pathlib import Path

import numpy as np
import pytest
from helpers import classified

import coverset as cs
from coverset.core.chance import at_chance


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_labels_that_are_off_by_one_are_noticed(classes):
    logits, labels = classified(1000, classes, spread=4)
    with pytest.warns(cs.CoversetWarning, match="no better than chance.*labels count from 0"):
        cs.calibrate(logits, (labels + 1) % classes)


def test_a_weak_model_passes():
    for seed in range(20):
        assert at_chance(cs.calibrate(*classified(1000, 10, seed, spread=0.4))) is None


def test_a_model_of_a_rare_class_passes_though_it_never_puts_it_on_top():
    rng = np.random.default_rng(0)
    probability = rng.beta(0.5, 8, 2000).clip(max=0.45)
    assert at_chance(cs.calibrate(probability, rng.random(2000) < probability)) is None


def test_the_command_stops_unless_the_user_insists(cli):
    logits, labels = classified(500)
    np.savez("outputs.npz", logits=logits, labels=labels[::-1])
    assert "--allow-chance" in cli("calibrate", "outputs.npz", "-o", "a.cal", status=2).err
    assert not Path("a.cal").exists()
    cli("calibrate", "outputs.npz", "--allow-chance", "-o", "a.cal")
    assert cs.load("a.cal").image_count == 500
