import numpy as np
import pytest
from helpers import classified, softmax
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.rows import Rows
from coverset.core.scores import SCORES

EVERY_SCORE = [cs.Score(name) for name in ("lac", "aps", "raps", "naive", "saps", "topk", "margin")]
EVERY_SCORE += [cs.Score("topk", randomize=True)]
EVERY_SCORE += [cs.Score("aps", randomize=False), cs.Score("raps", penalty=0.3, free_ranks=1)]


@given(
    st.sampled_from(EVERY_SCORE),
    st.integers(2, 70),
    st.sampled_from([0.1, 2, 40]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_route_gives_the_same_score_to_the_bit(score, classes, spread, ties, probabilities, seed):
    logits, labels = classified(30, classes, seed, spread)
    logits = logits.round() if ties else logits
    rows = Rows(softmax(logits), "probabilities") if probabilities else Rows(logits, "logits")
    everything, own = score.formula.of_all(rows, 3), score.formula.of_labels(rows, labels, 3)
    assert np.array_equal(own, everything[np.arange(30), labels])
    for limits in (own[:, None], np.nextafter(own, -1)[:, None], np.array([[np.inf]]), everything[:1]):
        mask = np.empty(logits.shape, dtype=bool)
        score.formula.within(rows, limits, 3, mask)
        assert np.array_equal(mask, everything <= limits)


@pytest.mark.parametrize("score", EVERY_SCORE, ids=lambda score: score.name)
@pytest.mark.parametrize("probabilities", [False, True])
def test_the_shortcuts_for_many_classes_change_no_set(score, probabilities):
    logits, labels = classified(90, 1500)
    logits *= np.resize([0.1, 1, 2, 30], (90, 1))  # sets of every length, and denormal and zero probabilities
    logits[::5] = logits[::5].round()
    rows = Rows(softmax(logits), "probabilities") if probabilities else Rows(logits, "logits")
    everything = score.formula.of_all(rows, 3)
    for edge in (everything[np.arange(90), labels][:, None], everything[:, :1], everything[3:4]):
        for limits in (edge, np.nextafter(edge, -np.inf), edge[:1, :1], np.array([[np.inf]]), -edge):
            mask = np.empty(logits.shape, dtype=bool)
            score.formula.within(rows, limits, 3, mask)
            assert np.array_equal(mask, everything <= limits)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (cs.Score("lac"), -np.log([0.2, 0.5, 0.3])),
        (cs.Score("aps", randomize=False), [1, 0.5, 0.8]),
        (cs.Score("raps", randomize=False, penalty=0.1, free_ranks=1), [1.2, 0.5, 0.9]),
        (cs.Score("naive"), [0.8, 0, 0.5]),
        (cs.Score("saps", randomize=False, penalty=0.1), [0.7, 0.5, 0.6]),
        (cs.Score("topk"), [3, 1, 2]),
        (cs.Score("margin"), [0.3, -0.2, 0.2]),
        (cs.Score("prior", prior=[1, 5, 4]), -np.log([2, 1, 0.75])),
        (cs.Score("topk", rank_caps=[3, 1, 1]), [3, 1, 2 + 1e6]),
        (cs.Score.of(lambda p: 1 - p), [0.8, 0.5, 0.7]),
    ],
)
def test_formulas(score, expected):
    p = np.array([[0.2, 0.5, 0.3]])
    for rows in (Rows(p, "probabilities"), Rows(np.log(p) + 7, "logits")):
        assert score.formula.of_all(rows, 0)[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_hashed_share_is_uniform(dtype):
    rows = Rows(classified(20_000, 2)[0].astype(dtype), "logits")
    assert np.abs(np.sort(rows.uniform(0)[:, 0]) - np.linspace(0, 1, 20_000)).max() < 0.015
    assert abs(np.corrcoef(rows.uniform(0)[:, 0], rows.uniform(1)[:, 0])[0, 1]) < 0.03


def test_confident_rows_do_not_tie():
    scores = cs.Score().formula.of_all(Rows(np.array([[30.0, 0], [40.0, 0]]), "logits"), 0)
    assert 0 < scores[1, 0] < scores[0, 0]


def test_naive_adds_classes_until_the_mass_is_reached():
    calibration = cs.calibrate([[0.7, 0.2, 0.1]], [0], score="naive")
    assert list(calibration.predict([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0, 0.05, 0.95]]).sizes) == [2, 3, 1]
    assert calibration.guarantee.kind == "estimated"


def test_an_option_of_another_score_is_refused():
    with pytest.raises(cs.CoversetError, match="lac score takes no penalty"):
        cs.Score("lac", penalty=0.1)


def test_an_own_score_is_needed_again_and_checked(tmp_path):
    logits, labels = classified(1000)
    calibration = cs.calibrate(logits, labels, score=lambda p: 1 - p)
    cs.save(calibration, tmp_path / "own.cal")
    again = cs.load(tmp_path / "own.cal", score=lambda p: 1 - p)
    assert np.array_equal(again.predict(logits).mask, calibration.predict(logits).mask)
    with pytest.raises(cs.CoversetError, match="never holds code"):
        cs.load(tmp_path / "own.cal").predict(logits)
    with pytest.raises(cs.CoversetError, match="not the one that was calibrated"):
        cs.load(tmp_path / "own.cal", score=lambda p: 2 - p)
    with pytest.raises(cs.CoversetError, match="another score alone than in a batch"):
        cs.calibrate(logits, labels, score=lambda p: p.mean(axis=0) - p)


SQUARED = """
from coverset.core.scores.score import SCORES, Formula


@SCORES.register("squared")
class Squared(Formula):
    def of_all(self, rows, seed):
        return (1 - rows.probability(rows.values)) ** 2
"""


def test_a_new_score_takes_one_file(add_method, cli):
    add_method("coverset.core.scores", SCORES, SQUARED)
    logits, labels = classified(2000)
    np.savez("outputs.npz", logits=logits[:1000], labels=labels[:1000])
    cli("calibrate", "outputs.npz", "--score", "squared", "-o", "squared.cal")
    calibration = cs.load("squared.cal")
    assert calibration.scores == pytest.approx(
        (1 - softmax(logits)[np.arange(1000), labels[:1000]]) ** 2, abs=1e-5
    )
    same_order = cs.calibrate(logits[:1000], labels[:1000])
    assert np.array_equal(calibration.predict(logits[1000:]).mask, same_order.predict(logits[1000:]).mask)


def test_a_score_with_a_missing_piece_is_an_error(add_method):
    with pytest.raises(TypeError, match="'squared' must define of_all"):
        add_method("coverset.core.scores", SCORES, SQUARED.replace("of_all", "of_each"))


def test_an_unknown_score_is_refused():
    with pytest.raises(cs.CoversetError, match="Unknown score 'lacc'. Choose from: aps, "):
        cs.calibrate(*classified(100), score="lacc")
