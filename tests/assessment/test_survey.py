import numpy as np
import pandas as pd
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import coverset as cs
from coverset.assessment.survey import Survey

NAMES = ["Deforestation", "Gain", "Forest", "Non-forest"]
OLOFSSON = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
PIXELS = dict(zip(NAMES, (200_000, 150_000, 3_200_000, 6_450_000), strict=True))


def test_olofssons_example():
    predicted, true = np.array(NAMES)[np.indices((4, 4)).reshape(2, -1).repeat(OLOFSSON.ravel(), axis=1)]
    result = cs.assess(predicted, true, strata=PIXELS, pixel_hectares=0.09)
    area = result.hectares["Deforestation"]
    assert (area.value, 1.96 * area.standard_error) == pytest.approx((21_158, 6_158), abs=1)
    assert (result.accuracy.value, 1.96 * result.accuracy.standard_error) == pytest.approx(
        (0.947, 0.018), abs=6e-4
    )
    assert [result.users_accuracy[name].value for name in NAMES] == pytest.approx(
        [0.88, 0.73, 0.93, 0.96], abs=5e-3
    )
    assert [result.producers_accuracy[name].value for name in NAMES] == pytest.approx(
        [0.75, 0.85, 0.93, 0.96], abs=5e-3
    )
    assert 1.96 * result.users_accuracy["Gain"].standard_error == pytest.approx(0.10, abs=5e-3)
    assert 1.96 * result.producers_accuracy["Deforestation"].standard_error == pytest.approx(0.21, abs=5e-3)
    assert np.array_equal(result.counts, OLOFSSON) and result.confusion[0, 0] == pytest.approx(0.0176)


@given(st.integers(20, 500), st.floats(0, 1))
def test_a_simple_sample_gets_nearly_the_exact_interval(count, share):
    hits = round(share * count)
    found = Survey.simple(count).share(np.arange(count) < hits)
    exact = binomtest(hits, count).proportion_ci()
    assert found.value == pytest.approx(hits / count)
    assert (found.low, found.high) == pytest.approx((exact.low, exact.high), abs=0.7 / count)


def test_a_stratum_without_labels_widens_the_intervals():
    result = cs.assess(["a"] * 50, ["a"] * 50, strata={"a": 70, "b": 30})
    assert result.accuracy.low < 0.7 and result.shares["b"].high > 0.3


def test_probabilities_narrow_the_intervals_and_keep_them_true():
    logits = classified(20_000, 4, spread=1.5)[0] + np.float32([1, 1, 0, -4])
    rng = np.random.default_rng(0)
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probabilities = softmax(logits)
    top = logits.argmax(axis=1)
    shares = np.bincount(truth) / len(truth)
    held, errors = [], []
    for _ in range(250):
        rows = rng.choice(len(truth), 200, replace=False)
        helped = cs.assess(probabilities, dict(zip(rows.tolist(), truth[rows].tolist(), strict=True)))
        plain = cs.assess(top[rows], truth[rows], strata=dict(enumerate(np.bincount(top))))
        found = [*helped.shares.values(), helped.accuracy]
        held.append(
            [
                each.low <= true <= each.high
                for each, true in zip(found, [*shares, np.mean(top == truth)], strict=True)
            ]
        )
        errors.append([each.shares["0"].value - shares[0] for each in (helped, plain)])
        assert sum(each.value for each in helped.shares.values()) == pytest.approx(1)
    assert np.all(np.mean(held, axis=0) > 0.92) and np.mean(held, axis=0)[0] < 0.99
    with_help, without = np.square(errors).mean(axis=0)
    assert with_help < 0.88 * without


def test_labels_come_by_id_or_by_place():
    logits, truth = classified(300, 3)
    names = np.array(["cat", "dog", "fox"], dtype=object)
    outputs = cs.Outputs(logits, classes=list(names), ids=[f"img/{row}.png" for row in range(300)])
    rows = np.arange(299, 0, -3)
    table = pd.DataFrame({"id": outputs.ids[rows], "label": names[truth[rows]]})
    by_place = np.where(np.isin(np.arange(300), rows), names[truth], None)
    with_folder = table.assign(id="./data/" + table.id)
    found = [
        cs.assess(outputs, each).accuracy.value
        for each in (table, table.set_index("id").label, by_place, with_folder)
    ]
    assert found == pytest.approx([found[0]] * 4)
    for faulty, message in [
        (table.assign(id=table.id + "x"), "no prediction for"),
        (table.assign(label="wolf"), "match no class: 'wolf'"),
        (pd.concat([table, table.assign(label="cat")]), "labelled both"),
        (table[:1], "two labels at the very least"),
    ]:
        with pytest.raises(cs.CoversetError, match=message):
            cs.assess(outputs, faulty)
