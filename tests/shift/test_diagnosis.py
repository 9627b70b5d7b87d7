from dataclasses import replace

import numpy as np
import pytest
from shifted import world

import coverset as cs
from coverset.shift.diagnosis import diagnose, without_damage, without_inflation
from coverset.shift.samples import samples_of

CALIBRATION = cs.calibrate(world(1500, 0))


@pytest.mark.parametrize("mix", [np.eye(8)[3], np.arange(8) / 28])
def test_a_new_class_mix_is_no_damage(mix):
    assert diagnose(*samples_of(CALIBRATION, world(500, 1, mix=mix))).damage < 0.1


def test_one_class_in_a_new_region_is_displaced_but_not_damaged():
    new = world(500, 1, mix=np.eye(8)[3])
    elsewhere = replace(new, signals={"embedding": new.signals.embedding + 0.8 * np.eye(12)[11]})
    displacement, damage = diagnose(*samples_of(CALIBRATION, elsewhere))
    assert displacement > 0.2 and damage < 0.1


def test_a_push_towards_one_class_is_damage():
    assert diagnose(*samples_of(CALIBRATION, world(500, 1, drift=0.6))).damage == 1


def test_damage_is_taken_back_as_far_as_it_is_believed():
    old = np.float32([[1, -1], [-1, 1]])
    assert without_damage(old, old + np.float32([4, -4]), 0.75) == pytest.approx(old + np.float32([1, -1]))


def test_only_logits_that_grew_are_shrunk():
    old = samples_of(CALIBRATION, world(1, 1)).old.logits
    assert without_inflation(old, 3 * old) == pytest.approx(old, rel=0.02)
    assert np.array_equal(without_inflation(old, old / 2), old / 2)


def test_a_class_with_large_logits_is_not_inflation():
    rng = np.random.default_rng(0)
    old = np.float32(np.diag([10, 2, 2])[rng.integers(3, size=900)] + rng.normal(0, 0.1, (900, 3)))
    loud = old[old.argmax(axis=1) == 0]
    assert without_inflation(old, loud) == pytest.approx(loud, rel=0.01)
