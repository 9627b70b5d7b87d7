"""p-values, several alphas, metrics, comparisons, own scores and the scikit-learn estimator."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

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


def test_the_verdict_allows_for_a_small_calibration_and_sees_a_real_failure():
    verdicts = []
    for seed in range(100):
        logits, labels = classified(2040, seed=seed)
        sets = cs.calibrate(logits[:40], labels[:40], allow_empty=True).predict(logits[40:])
        verdicts.append(cs.evaluate(sets, labels[40:]).verdict)
    assert verdicts.count("on target") >= 94
    sets = cs.calibrate(*classified(4000, seed=1000)).predict(LOGITS)
    assert cs.evaluate(sets, np.where(np.arange(4000) < 400, 0, LABELS)).verdict == "below target"
    assert cs.evaluate(sets, LOGITS.argmax(axis=1)).verdict == "above target"


def test_strata_and_the_interval():
    sets = cs.calibrate(LOGITS, LABELS).predict(np.repeat([[20, 0, 0, 0, 0], [9, 9, 0, 0, 0]], 10, axis=0))
    result = cs.evaluate(sets, [0] * 5 + [1] * 15, severity=np.arange(20))
    assert {size: each.coverage for size, each in result.by_size.items()} == {"1": 0.5, "2-3": 1}
    assert [each.coverage for each in result.by_severity.values()] == [1, 0, 1, 1]
    assert result.interval == pytest.approx((0.509, 0.913), abs=1e-3)
    assert result.class_gap == pytest.approx((0.1 + 0.9 - 2 / 3) / 2)


def test_the_worst_slab_finds_a_weak_region_and_invents_none():
    features = np.random.default_rng(1).normal(size=(4000, 2))
    sets = cs.calibrate(*classified(4000, seed=1000)).predict(LOGITS)
    assert cs.evaluate(sets, LABELS, features=features).worst_slab_coverage > 0.86
    assert (
        cs.evaluate(sets, np.where(features[:, 0] > 0.8, 0, LABELS), features=features).worst_slab_coverage
        < 0.55
    )


def test_an_own_score_is_needed_again_and_checked(tmp_path):
    calibration = cs.calibrate(LOGITS, LABELS, score=lambda p: 1 - p)
    cs.save(calibration, tmp_path / "own.cal")
    again = cs.load(tmp_path / "own.cal", score=lambda p: 1 - p)
    assert np.array_equal(again.predict(LOGITS).mask, calibration.predict(LOGITS).mask)
    with pytest.raises(cs.CoversetError, match="never holds code"):
        cs.load(tmp_path / "own.cal").predict(LOGITS)
    with pytest.raises(cs.CoversetError, match="not the one that was calibrated"):
        cs.load(tmp_path / "own.cal", score=lambda p: 2 - p)
    with pytest.raises(cs.CoversetError, match="another score alone than in a batch"):
        cs.calibrate(LOGITS, LABELS, score=lambda p: p.mean(axis=0) - p)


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
    assert 0.9 < json.loads(cli("evaluate", "m.cal", "t.csv", "--json").out)["coverage"] < 0.94


@pytest.mark.filterwarnings("ignore")
def test_the_estimator_follows_scikit_learns_conventions():
    results = check_estimator(cs.ConformalClassifier(random_state=0), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_the_estimator_in_a_pipeline():
    features, labels = make_classification(6000, n_classes=4, n_informative=6, random_state=0)
    labels = np.array(["d", "b", "a", "c"])[labels]
    pipeline = make_pipeline(StandardScaler(), cs.ConformalClassifier(random_state=0)).fit(
        features[:4000], labels[:4000]
    )
    assert cs.evaluate(pipeline.predict(features[4000:], sets=True), labels[4000:]).coverage == pytest.approx(
        0.9, abs=0.025
    )
    assert "Pipeline's earlier steps" in pipeline.predict(features[:1], sets=True).guarantee.assumes
    assert pipeline.score(features[4000:], labels[4000:]) > 0.4
