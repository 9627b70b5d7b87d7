import numpy as np
import pytest
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs

LOGITS, LABELS = classified(4000)


@given(
    st.sampled_from(["lac", "aps", "margin"]),
    st.sampled_from([None, "class", "cluster"]),
    st.booleans(),
    st.booleans(),
)
def test_a_set_is_the_classes_whose_p_value_passes_alpha(score, by, grouped, weighted):
    extras = {"groups": np.arange(900) % 2} if grouped else {}
    extras |= {"weights": np.linspace(1, 3, 900)} if weighted else {}
    calibration = cs.calibrate(LOGITS[:900], LABELS[:900], score=score, by=by, allow_empty=True, **extras)
    p = calibration.p_values(LOGITS[900:1800], **extras).values
    for alpha, sets in calibration.predict_alphas(LOGITS[900:1800], [0.0517, 0.2013], **extras).items():
        assert np.array_equal(sets.mask, p > alpha)


def test_confidence_and_credibility():
    calibration = cs.calibrate([[p, 1 - p] for p in np.arange(1, 10) / 10], [0] * 9)
    found = calibration.p_values([[0.75, 0.25]])
    assert (*found.values[0], *found.credibility, *found.confidence) == pytest.approx((0.8, 0.3, 0.8, 0.7))


@pytest.mark.filterwarnings("ignore:.*Labels are needed")
@pytest.mark.parametrize("method", ["auto", "qtc", "ecp", "label-shift"])
def test_the_p_values_of_an_adapted_calibration_agree_with_its_sets(method):
    calibration = cs.calibrate(LOGITS[:1000], LABELS[:1000], allow_empty=True)
    new = 0.4 * LOGITS[1000:2000] + np.float32([1, 0, 0, 0, 0])
    adapted = calibration.adapt(new, method=method)
    mask = adapted.predict(new).mask
    assert not np.array_equal(mask, calibration.predict(new).mask)
    assert np.array_equal(mask, adapted.p_values(new).values > 0.1)
