import json
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from helpers import classified

import coverset as cs
from coverset.online import martingale

LOGITS, LABELS = classified(500, 8)
CALIBRATION = cs.calibrate(LOGITS, LABELS, allow_empty=True)


def drifting(n, seed=1):
    logits, labels = classified(n, 8, seed)
    return logits + np.linspace(0, 3, n)[:, None] * np.random.default_rng([seed, 1]).normal(
        size=logits.shape
    ), labels


@pytest.mark.parametrize(
    ("method", "kind", "tolerance"),
    [
        ("aci", "long-run", 0.015),
        ("quantile", "long-run", 0.015),
        ("dtaci", "estimated", 0.02),
        ("recency", "estimated", 0.045),
    ],
)
def test_trackers_hold_the_rate_with_late_shuffled_and_missing_labels(method, kind, tolerance):
    (logits, labels), stream, rng = (
        drifting(6000),
        cs.Stream(CALIBRATION, method=method),
        np.random.default_rng(0),
    )
    due, masks = np.where(rng.random(6000) < 0.2, -1, np.arange(6000) // 50 + rng.integers(0, 4, 6000)), []
    for step in range(120):
        masks.append((sets := stream.predict(logits[50 * step : 50 * step + 50])).mask)
        ready = rng.permutation(np.flatnonzero(due == step))
        status = stream.update(ready, labels[ready])
    covered = np.vstack(masks)[np.arange(6000), labels]
    assert cs.evaluate(CALIBRATION.predict(logits), labels).coverage < 0.8
    assert status.coverage == pytest.approx(covered[(due >= 0) & (due < 120)].mean())
    assert status.coverage == pytest.approx(0.9, abs=tolerance) and sets.guarantee.kind == kind


@pytest.mark.parametrize("method", ["aci", "quantile"])
def test_the_long_run_rate_holds_when_the_label_is_always_the_least_likely(method):
    stream, worst = (
        cs.Stream(CALIBRATION, method=method, step=0.05 if method == "aci" else 0.5),
        LOGITS.argmin(axis=1),
    )
    for row in range(1500):
        status = stream.update(stream.predict(LOGITS[row % 500]).ids, [worst[row % 500]])
    assert status.coverage == pytest.approx(0.9, abs=0.015)


def test_labels_count_once_and_bad_ones_change_nothing(cli):
    np.savez("day.npz", logits=LOGITS[:40], ids=[f"{n:03}" for n in range(40)])
    cs.save(CALIBRATION, "a.cal")
    predict = ["predict", "a.cal", "day.npz", "--stream", "s.state"]
    first = cli(*predict, "--step", "0.05").out
    Path("labels.csv").write_text(
        "id,label\n" + "".join(f"{n:03},{LOGITS[n].argmin()}\n" for n in range(20)) + "021,\n"
    )
    assert [
        json.loads(cli("update", "s.state", "labels.csv", "--json").out)["new_labels"] for _ in range(2)
    ] == [20, 0]
    before = Path("s.state").read_bytes()
    for rows, message in [
        ("030,1\n999,1", "No set was issued for '999'"),
        (f"030,1\n000,{LOGITS[0].argmax()}", "was labelled"),
    ]:
        Path("bad.csv").write_text(f"id,label\n{rows}\n")
        assert message in cli("update", "s.state", "bad.csv", status=2).err
    assert "started with method=aci" in cli(*predict, "--tracker", "dtaci", status=2).err
    assert Path("s.state").read_bytes() == before
    assert cli(*predict).out == first
    assert cli(*predict, "--id-prefix", "tue/").out.count("|") == 40 * 7
    np.savez("day.npz", logits=LOGITS[40:80], ids=[f"{n:03}" for n in range(40)])
    assert "already used for another image" in cli(*predict, status=2).err


def test_a_second_writer_and_a_foreign_file_are_refused(tmp_path):
    stream = cs.Stream(CALIBRATION, tmp_path / "state")
    stream.predict(LOGITS[:2])
    other = sqlite3.connect(tmp_path / "state", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(cs.CoversetError, match="Another process is writing"):
        stream.update([0], [1])
    other.close()
    assert cs.Stream(path=tmp_path / "state").update([0], [1]).labelled == 1
    cs.save(CALIBRATION, tmp_path / "a.cal")
    with pytest.raises(cs.CoversetError, match="cannot be used as a stream's state"):
        cs.Stream(CALIBRATION, tmp_path / "a.cal")
    with pytest.raises(cs.CoversetError, match="state of a stream, not of a monitor"):
        cs.Monitor(CALIBRATION, tmp_path / "state").observe(LOGITS)
    assert cs.load(tmp_path / "a.cal").alpha == 0.1


def test_p_values_are_uniform_with_ties_and_a_tiny_pool():
    rng = np.random.default_rng(0)
    p, pool = martingale.p_values(np.array([1.0]), rng.integers(3, size=5000).astype(float), rng)
    assert np.abs(np.sort(p) - np.linspace(0, 1, 5000)).max() < 0.025
    assert len(pool) == 5001 and (np.diff(pool) >= 0).all()


def test_false_alarms_stay_within_the_bound_even_on_sorted_batches():
    alarms = []
    for seed in range(150):
        logits, labels = classified(420, seed=seed)
        monitor = cs.Monitor(cs.calibrate(logits[:20], labels[:20]), false_alarm_rate=0.2, seed=seed)
        alarms.append(
            [monitor.observe(part[np.argsort(part.max(axis=1))]) for part in np.split(logits[20:], 2)][
                -1
            ].alarm
        )
    assert 0 < np.mean(alarms) <= 0.2


def test_the_monitor_carries_evidence_across_calls_and_sets_the_exit_status(cli):
    cs.save(CALIBRATION, "a.cal")
    calls = [
        ("calm", 1.0, 2000, 0),
        ("calm", 1.0, 2000, 0),
        ("dim", 0.3, 5, 0),
        ("dimmer", 0.3, 150, 4),
        ("after", 1.0, 5, 4),
    ]
    statuses = []
    for name, factor, n, status in calls:
        np.savez(
            name, logits=factor * classified(n, 8, len(name))[0], ids=[f"{name}{row}" for row in range(n)]
        )
        statuses.append(
            json.loads(
                cli(
                    "monitor", "a.cal", f"{name}.npz", "--state", "m", "--seed", n, "--json", status=status
                ).out
            )
        )
    assert [each["images"] for each in statuses] == [2000, 2000, 2005, 2155, 2160]
    assert 2005 < statuses[-1]["alarm_after"] < 2155


def test_a_long_batch_gets_the_p_values_of_a_short_one(monkeypatch):
    pool, new = np.arange(5.0), np.random.default_rng(0).integers(9, size=100).astype(float)
    whole = martingale.p_values(pool, new, np.random.default_rng(1))
    monkeypatch.setattr(martingale, "_AT_ONCE", 7)
    np.testing.assert_equal(martingale.p_values(pool, new, np.random.default_rng(1)), whole)
