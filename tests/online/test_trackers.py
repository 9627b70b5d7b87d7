"""The statistics of the trackers, through `Stream`."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.online.trackers import TRACKERS, Feedback, Tracker
from coverset.online.trackers.scales import AlphaScale, ScoreScale
from coverset.online.trackers.steps import stepped

CLASSES = 20
LONG_RUN = ["aci", "quantile"]


def draw(n, seed, signal=2.5):
    """Outputs whose true class stands out by `signal`, a number or one for each image."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=n)
    logits = rng.normal(size=(n, CLASSES))
    logits[np.arange(n), labels] += signal
    return (2 * logits).astype(np.float32), labels


CALIBRATION = cs.calibrate(*draw(2000, 0))


def follow(stream, logits, labels, batches, delay=0, groups=None):
    """Whether each set held its label, and its size. Each label comes once `delay` more images have sets."""
    ends = np.arange(batches, len(labels) + 1, batches) if np.isscalar(batches) else np.cumsum(batches)
    masks = []
    start = 0
    fed = 0
    for end in ends:
        masks.append(
            stream.predict(logits[start:end], groups=None if groups is None else groups[start:end]).mask
        )
        start = end
        due = np.arange(fed, end - delay)
        stream.update(due, labels[due])
        fed += len(due)
    mask = np.vstack(masks)
    return mask[np.arange(len(mask)), labels], mask.sum(axis=1)


def thresholds(stream):
    return stream.predict(np.empty((0, CLASSES))).calibration.thresholds


@pytest.mark.parametrize("method", TRACKERS)
@pytest.mark.parametrize(
    ("batches", "delay"),
    [(20, 0), (50, 3000), (1000, 0), (1000, 2000), (10_000, 0), ([8000] + [10] * 200, 0)],
    ids=["small", "small, late", "large", "large, late", "largest", "large, then small"],
)
def test_sets_are_steady_without_drift(method, batches, delay):
    logits, labels = draw(20_000 if batches == 10_000 else 10_000, 1)
    covered, sizes = follow(cs.Stream(CALIBRATION, method=method), logits, labels, batches, delay)
    days = covered.reshape(-1, 1000).mean(axis=1)
    plain = CALIBRATION.predict(logits).sizes.mean()
    assert days == pytest.approx(0.9, abs=0.04)
    assert covered.mean() == pytest.approx(0.9, abs=0.01)
    assert sizes.reshape(-1, 1000).mean(axis=1) == pytest.approx(plain, rel=0.25)


@pytest.mark.parametrize("method", TRACKERS)
@pytest.mark.parametrize(
    "batches", [5, 2000, [4000] + [10] * 400], ids=["small", "large", "large, then small"]
)
def test_a_drift_is_followed_soon_and_without_full_sets(method, batches):
    logits, labels = draw(8000, 2, np.repeat([2.5, 1.5], 4000))
    covered, sizes = follow(cs.Stream(CALIBRATION, method=method), logits, labels, batches)
    soon = slice(6000, 8000) if batches == 2000 else slice(4500, 6500)
    best = cs.calibrate(*draw(5000, 3, 1.5)).predict(logits[soon]).sizes.mean()
    assert cs.evaluate(CALIBRATION.predict(logits[soon]), labels[soon]).coverage < 0.7
    assert 0.87 < covered[soon].mean() < 0.94
    assert sizes[soon].mean() < 1.3 * best


@pytest.mark.parametrize("method", ["aci", "dtaci"])
def test_a_drift_past_every_calibration_score_does_not_get_a_batch_of_full_sets(method):
    calibration = cs.calibrate(*draw(50, 0))
    logits, labels = draw(6000, 2, 1.5)
    logits *= 4
    covered, sizes = follow(cs.Stream(calibration, method=method), logits, labels, 2000)
    assert np.mean(cs.calibrate(logits, labels).scores > calibration.scores.max()) > 0.15
    assert covered[4000:].mean() > 0.88
    assert sizes[4000:].mean() < 0.8 * CLASSES


@pytest.mark.parametrize("method", TRACKERS)
@pytest.mark.parametrize("batches", [20, 2000])
def test_a_drift_in_one_group_widens_that_group_alone(method, batches):
    groups = np.arange(12_000) % 4
    calibration = cs.calibrate(*draw(4000, 0), by=groups[:4000])
    logits, labels = draw(12_000, 4, np.where(groups == 0, 1.5, 2.5))
    covered, _ = follow(cs.Stream(calibration, method=method), logits, labels, batches, groups=groups)
    assert covered[8000:].reshape(-1, 4).mean(axis=0) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("method", TRACKERS)
def test_sets_by_class_are_steady_and_follow_a_drift(method):
    calibration = cs.calibrate(*draw(3000, 0), by="class")
    logits, labels = draw(14_000, 5, np.repeat([2.5, 1.5], 7000))
    covered, sizes = follow(cs.Stream(calibration, method=method), logits, labels, 100)
    assert sizes[5000:7000].mean() == pytest.approx(calibration.predict(logits[:7000]).sizes.mean(), rel=0.25)
    assert covered[10_000:].mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("method", TRACKERS)
def test_the_order_of_labels_and_their_split_into_calls_do_not_matter(method):
    logits, labels = draw(1000, 6)
    at_once = cs.Stream(CALIBRATION, method=method)
    at_once.update(at_once.predict(logits).ids, labels)
    in_parts = cs.Stream(CALIBRATION, method=method)
    in_parts.predict(logits)
    for part in np.split(np.argsort(logits[np.arange(1000), labels]), 50):
        in_parts.update(part, labels[part])
    assert thresholds(in_parts) == pytest.approx(thresholds(at_once))
    assert thresholds(at_once) != CALIBRATION.thresholds


def test_for_one_image_at_a_time_the_steps_are_the_published_ones():
    logits, labels = draw(400, 7, np.linspace(2.5, 0, 400))
    aci = cs.Stream(CALIBRATION, step=0.013)
    quantile = cs.Stream(CALIBRATION, method="quantile", step=0.1)
    alpha = 0.1
    threshold = CALIBRATION.thresholds.item()
    for row, label in enumerate(labels):
        sets = aci.predict(logits[row])
        expected = cs.threshold(CALIBRATION.scores, round(alpha, 9)) if alpha > 1e-9 else np.inf
        assert sets.calibration.thresholds.item() == expected
        alpha += 0.013 * (0.1 - (not sets.mask[0, label]))
        aci.update(row, label)

        sets = quantile.predict(logits[row])
        assert sets.calibration.thresholds.item() == pytest.approx(threshold, rel=1e-5)
        threshold += 0.1 * CALIBRATION.scores.std() * ((not sets.mask[0, label]) - 0.1)
        quantile.update(row, label)


def test_a_labels_weight_halves_every_half_life():
    logits, labels = draw(400, 8, 1.5)
    stream = cs.Stream(CALIBRATION, method="recency", half_life=50)
    follow(stream, logits, labels, 1)
    ages = np.append(np.full(2000, 400), np.arange(400)[::-1])
    scores = np.append(CALIBRATION.scores, cs.calibrate(logits, labels).scores)
    assert thresholds(stream).item() == cs.threshold(scores, weights=0.5 ** (ages / 50))


def test_recency_stays_small_when_few_images_are_labelled():
    logits, labels = draw(20_000, 9)
    stream = cs.Stream(CALIBRATION, method="recency")
    for start in range(0, 20_000, 200):
        sets = stream.predict(logits[start : start + 200])
        stream.update(start, labels[start])
    assert sets.sizes.mean() < 2 * CALIBRATION.predict(logits).sizes.mean()


@pytest.mark.parametrize("method", LONG_RUN)
def test_the_rate_holds_when_the_large_batches_are_the_hard_ones(method):
    batches = [500, *[20] * 25] * 40
    logits, labels = draw(sum(batches), 10, np.tile(np.repeat([0.5, 6], 500), 40))
    covered, _ = follow(cs.Stream(CALIBRATION, method=method), logits, labels, batches)
    assert covered.mean() > 0.885
    assert 0.89 < covered[20_000:].mean() < 0.92


@pytest.mark.parametrize("method", LONG_RUN)
@pytest.mark.parametrize("seed", range(3))
def test_the_proved_bound_holds_against_labels_that_are_chosen_to_miss(method, seed):
    """The adversary sees the sets. It misses whenever it can, and holds its misses back among the hits."""
    rng = np.random.default_rng(seed)
    stream = cs.Stream(CALIBRATION, method=method, step=0.05 if method == "aci" else 2)
    most_steps = 0.1 / 0.05 if method == "aci" else 200 / (2 * CALIBRATION.scores.std())
    held = []
    most_held = 0
    for call in range(600):
        logits, _ = draw(rng.choice([1, 5, 100], p=[0.6, 0.3, 0.1]), [seed, call])
        sets = stream.predict(logits)
        labels = sets.mask.argmin(axis=1) if len(sets) > 1 else sets.top
        held += zip(sets.ids, labels, strict=True)
        most_held = max(most_held, len(held))
        if len(held) > 100 or rng.random() < 0.3:
            ids, labels = rng.permutation(held).T
            status = stream.update(ids, labels.astype(int))
            held = []
            excess = (0.9 - status.coverage) * status.labelled
            assert excess <= most_steps + 21 + 2 * most_held
    assert status.coverage > 0.87


@pytest.mark.parametrize("method", LONG_RUN)
def test_a_long_easy_stretch_does_not_excuse_a_bad_one(method):
    batches = [500] * 60 + [500, 500] * 20
    signal = np.append(np.full(30_000, 9), np.tile(np.repeat([0, 9], 500), 20))
    logits, labels = draw(len(signal), 11, signal)
    covered, _ = follow(cs.Stream(CALIBRATION, method=method), logits, labels, batches)
    assert covered[30_000:].mean() > 0.83


@pytest.mark.real_data
@pytest.mark.parametrize("method", TRACKERS)
@pytest.mark.parametrize("batches", [10, 1000])
def test_real_outputs_get_steady_sets(data, method, batches):
    saved = np.load(data / "cifar10_probabilities.npz")
    order = np.random.default_rng(0).permutation(10_000)
    probabilities = saved["probs"][order]
    labels = saved["labels"][order]
    calibration = cs.calibrate(probabilities[:2000], labels[:2000], alpha=0.02)
    covered, sizes = follow(
        cs.Stream(calibration, method=method), probabilities[2000:], labels[2000:], batches
    )
    assert covered.reshape(-1, 1000).mean(axis=1) == pytest.approx(0.98, abs=0.02)
    assert sizes.mean() == pytest.approx(calibration.predict(probabilities).sizes.mean(), rel=0.15)


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=40), st.floats(0.01, 10), st.floats(0.01, 0.99))
def test_the_implicit_step_counts_the_misses_of_where_it_ends(needed, step, alpha):
    needed = np.array(needed)
    [ended] = stepped(np.zeros(1), needed, np.zeros(len(needed), int), step, alpha)
    misses = ended / step + alpha * len(needed)
    assert np.sum(needed > ended) - 1e-6 <= misses <= np.sum(needed >= ended) + 1e-6


@given(st.integers(1, 300), st.sampled_from([0.7, 0.1, 0.05]), st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
def test_a_scale_starts_at_the_calibration_and_knows_what_each_label_needs(n, alpha, by_class, extended):
    calibration = cs.calibrate(*draw(n, n), alpha=alpha, by="class" if by_class else None)
    plain = calibration.thresholds.ravel()
    score = np.random.default_rng(n).uniform(0, 12, len(plain))
    never = np.zeros(len(plain), dtype=bool)
    feedback = Feedback(score, np.arange(len(plain)), never, never, never, never)
    for scale in (AlphaScale(calibration, extended=extended), ScoreScale(calibration)):
        needed = np.maximum(scale.needed(feedback), -1e6)
        assert scale.thresholds(np.zeros(len(plain))).tolist() == plain.tolist()
        assert np.isposinf(scale.thresholds(np.full(len(plain), scale.most + 1e-9))).all()
        assert (scale.thresholds(needed) >= score).all()
        assert (scale.thresholds(needed - 1e-4) < score)[np.isfinite(plain)].all()


def test_a_tracker_with_a_missing_piece_is_an_error():
    with pytest.raises(TypeError, match="must define thresholds, update"):

        @TRACKERS.register("unfinished")
        class Unfinished(Tracker):
            def start(self):
                pass


def test_the_trackers_are_listed_without_scipy():
    code = (
        "import sys; from coverset.online.trackers import TRACKERS; print(*TRACKERS, 'scipy' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["aci", "dtaci", "quantile", "recency", "False"]
