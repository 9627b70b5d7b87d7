import json

import numpy as np
import pytest
from helpers import classified, softmax

import coverset as cs
from coverset.online import martingale, ranks

LOGITS, LABELS = classified(500, 8)
CALIBRATION = cs.calibrate(LOGITS, LABELS)


def with_bands(logits, bands):
    return cs.Outputs(logits, signals={"bands": bands.reshape(len(logits), -1, 3)})


def test_p_values_are_uniform_and_unrelated_with_ties_and_a_tiny_pool():
    rng = np.random.default_rng(0)
    # Each of 20,000 signals is a run of its own, on three reference values.
    values = rng.integers(3, size=(9, 20_000)).astype(float)
    spans, _ = ranks.place(ranks.first_bins(values[:3], rng), values[3:], rng)
    p = rng.uniform(spans.low, spans.high)
    assert np.abs(np.sort(p) - np.linspace(0, 1, 20_000)).max() < 0.015
    assert np.corrcoef(p) == pytest.approx(np.eye(6), abs=0.03)


@pytest.mark.parametrize("earlier", [0, 1000])
def test_the_game_is_exactly_fair(earlier):
    """The wealth after two images, averaged over all their bins."""
    places = np.array([1, 5, 2, 30, 1])
    bins = ranks.Bins(np.array([[0.5, 1.5, 2.5, 3.5]], dtype=complex), places[None])
    mean = 0
    for first, second in np.ndindex(5, 5):
        spans, _ = ranks.place(bins, np.array([[first], [second]]), np.random.default_rng(0))
        log_totals, _ = martingale.play(martingale.first_wealth(1), spans, earlier)
        chance = places[first] / 39 * (places[second] + (first == second)) / 40
        mean += chance * np.exp(log_totals[-1, 0])
    assert mean == pytest.approx(1, abs=1e-12)


def test_false_alarms_stay_within_the_bound_with_dependent_signals_and_sorted_batches():
    alarms = []
    for seed in range(300):
        logits, labels = classified(220, seed=seed)
        bands = logits.max(axis=1)[:, None] + np.random.default_rng([seed, 1]).normal(size=(220, 3))
        outputs = with_bands(logits, bands)
        monitor = cs.Monitor(cs.calibrate(outputs[:20], labels[:20]), false_alarm_rate=0.2, seed=seed)
        for rows in np.split(np.arange(20, 220), 2):
            status = monitor.observe(outputs[rows[np.argsort(bands[rows, 0])]])
        alarms.append(status.alarm)
    assert 0.02 < np.mean(alarms) <= 0.2


def test_one_signal_must_pass_its_share_of_the_rate():
    bands = np.random.default_rng(0).normal(size=(600, 30))
    calibration = cs.calibrate(with_bands(LOGITS, bands[:500]), LABELS)
    bands[:, 4] += 1.5
    new = with_bands(classified(100, 8, 1)[0], bands[500:])
    monitor = cs.Monitor(calibration, seed=0)
    statuses = [monitor.observe(new[row]) for row in range(100)]
    passed = [status.evidence >= status.needed for status in statuses]
    assert statuses[0].evidence == pytest.approx(-np.log10(31), abs=0.8)
    assert statuses[-1].alarm_after == passed.index(True) + 1 < 30
    assert statuses[-1].strongest_signal == "contrast of band 1"


@pytest.mark.parametrize(
    ("mean", "spread", "most"), [(0.5, 1, 250), (-3, 1, 12), (0, 1.7, 150), (0, 0.5, 250)]
)
def test_a_change_of_level_or_spread_is_found_after_a_calm_stretch(mean, spread, most):
    rng = np.random.default_rng(1)
    calibration = cs.calibrate(with_bands(LOGITS, rng.normal(size=(500, 3))), LABELS)
    monitor = cs.Monitor(calibration, seed=0)
    assert not monitor.observe(with_bands(classified(3000, 8, 1)[0], rng.normal(size=(3000, 3)))).alarm
    assert monitor.observe(with_bands(classified(most, 8, 2)[0], rng.normal(mean, spread, (most, 3)))).alarm


@pytest.mark.filterwarnings("ignore:The model does no better than chance")
def test_one_seed_for_every_call_raises_no_alarm_on_tied_signals(tmp_path):
    logits = np.tile([[2.0, -1.0]], (100, 1))
    calibration = cs.calibrate(logits, np.arange(100) % 2)
    for seed in range(2):
        for _ in range(60):
            status = cs.Monitor(calibration, tmp_path / f"{seed}", seed=seed).observe(logits[:1])
        assert not status.alarm


def test_the_state_does_not_grow_with_the_images(tmp_path):
    monitor = cs.Monitor(CALIBRATION, tmp_path / "state", seed=0)
    monitor.observe(classified(100, 8, 1)[0])
    size = (tmp_path / "state").stat().st_size
    assert monitor.observe(classified(100_000, 8, 2)[0]).images == 100_100
    assert (tmp_path / "state").stat().st_size == size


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
        printed = cli("monitor", "a.cal", f"{name}.npz", "--state", "m", "--seed", n, "--json", status=status)
        statuses.append(json.loads(printed.out))
    assert [each["images"] for each in statuses] == [2000, 2000, 2005, 2155, 2160]
    assert 2005 < statuses[-1]["alarm_after"] < 2155


@pytest.mark.parametrize("form", [lambda logits: logits, softmax], ids=["logits", "probabilities"])
def test_an_image_counts_once_whatever_its_batch(form):
    monday, tuesday = np.split(classified(200, 8, 1)[0], 2)
    monitor = cs.Monitor(cs.calibrate(form(LOGITS), LABELS))
    days = [monday, 1.01 * monday, tuesday, 0.99 * tuesday, monday]
    counts = [monitor.observe(cs.Outputs(form(day), ids=np.arange(100))).images for day in days]
    assert counts == [100, 100, 200, 200, 200]


def test_row_numbers_as_ids_do_not_hide_images_that_look_alike():
    rounded = softmax(classified(5500, 2, 1)[0])[:, 1].round(2)
    monitor = cs.Monitor(cs.calibrate(rounded[:500], rounded[:500] > 0.5), seed=0)
    for day in np.split(rounded[500:], 25):
        status = monitor.observe(cs.Outputs(day, ids=np.arange(200)))
    assert (status.images, status.alarm) == (5000, False)


def test_pixels_tell_images_apart_where_they_have_a_digest():
    monitor = cs.Monitor(CALIBRATION)

    def count(ids, digests):
        return monitor.observe(cs.Outputs(LOGITS[:2], ids=ids, signals={"digest": np.array(digests)})).images

    assert count(["a", "b"], [1, -2]) == 2
    assert count(["copy/a", "copy/b"], [1, -2]) == 2
    assert count(["a", "b"], [0, 0]) == 2
    assert count(["a", "b"], [3, 3]) == 3
    assert count(None, [0, 0]) == 5


def test_a_monitor_watches_the_signals_of_its_first_images():
    outputs = with_bands(LOGITS, np.random.default_rng(0).normal(size=(500, 3)))
    monitor = cs.Monitor(cs.calibrate(outputs, LABELS))
    assert monitor.observe(LOGITS[:0]).images == 0
    monitor.observe(outputs[:5])
    with pytest.raises(cs.CoversetError, match="watches brightness of band 0"):
        monitor.observe(LOGITS[5:10])


def test_a_multi_label_calibration_is_watched():
    monitor = cs.Monitor(cs.calibrate_multilabel(LOGITS, LOGITS > 0), seed=0)
    new = classified(300, 8, 1)[0]
    assert not monitor.observe(new).alarm
    assert monitor.observe(new[:50] - 2).alarm


def test_a_weighted_calibration_is_refused():
    with pytest.raises(cs.CoversetError, match="weighted calibration"):
        cs.Monitor(cs.calibrate(LOGITS, LABELS, weights=1 + LABELS))
