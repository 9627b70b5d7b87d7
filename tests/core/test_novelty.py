from dataclasses import replace

import numpy as np
import pytest
from shifted import world

import coverset as cs


@pytest.mark.parametrize("bare", [False, True])
def test_few_usual_images_are_flagged_and_a_far_one_is(bare):
    rates = []
    for seed in range(20):
        old = world(500, seed)
        new = world(1000, 100 + seed)
        embedding = new.signals.embedding.copy()
        embedding[0] += 8
        logits = new.logits.copy()
        logits[0, :4] += 25
        new = replace(new, logits=logits, signals={} if bare else {"embedding": embedding})
        flags = cs.calibrate(old).predict(new).unusual
        assert flags[0]
        rates.append(flags[1:].mean())
    assert 0.0005 < np.mean(rates) < 0.005
