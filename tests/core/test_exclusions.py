import numpy as np
import pytest
from helpers import classified, softmax

import coverset as cs
from coverset.core.exclusions import calibration_rows


def test_a_repeated_image_counts_once():
    logits, labels = classified(100)
    ids = np.arange(100).astype(str)
    thrice = cs.Outputs(np.tile(logits, (3, 1)), labels=np.tile(labels, 3), ids=np.tile(ids, 3))
    with pytest.warns(cs.CoversetWarning, match="Left out 200 of 300 images that repeat"):
        assert np.array_equal(cs.calibrate(thrice).scores, cs.calibrate(logits, labels).scores)


def test_different_images_may_share_an_id_or_their_outputs():
    logits, labels = classified(200)
    assert cs.calibrate(cs.Outputs(logits, labels=labels, ids=np.arange(200) % 2)).image_count == 200
    assert cs.calibrate(cs.Outputs(np.sign(logits), labels=labels, ids=np.arange(200))).image_count == 200


def test_the_calibrations_own_images_get_no_verdict():
    logits, labels = classified(500)
    order = np.random.default_rng(0).permutation(500)
    with pytest.warns(cs.CoversetWarning, match="calibrat"):
        result = cs.evaluate(cs.calibrate(logits, labels).predict(logits[order]), labels[order])
    assert result.verdict == "no test: these are the calibration's own images"


def test_own_images_among_new_ones_are_counted():
    logits, labels = classified(1000)
    sets = cs.calibrate(logits[:500], labels[:500]).predict(logits[400:])
    with pytest.warns(cs.CoversetWarning, match="100 of"):
        cs.evaluate(sets, labels[400:])


@pytest.mark.parametrize("steps", [3, 10, 100])
def test_ties_are_not_taken_for_own_images(steps):
    for seed in range(20):
        logits, labels = classified(1000, seed=seed)
        votes = np.random.default_rng(seed).multinomial(steps, softmax(logits.astype(np.float64))) / steps
        sets = cs.calibrate(votes[:500], labels[:500]).predict(votes[500:])
        assert not calibration_rows(sets).any()
