import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COLOURS, classified, softmax, tiles
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import nearest_colour

import coverset as cs
from coverset.shift.corruptions import FAMILIES, corrupt
from coverset.shift.detection import detect
from coverset.shift.signals import shared_signals

CENTRES = 1.1 * np.eye(8, 12) * 2.5
quiet = pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")


def world(n, seed, fade=1.0, drift=0.0, mix=None):
    """Gaussian classes and their best classifier. A shift fades the signal and pushes all images one way."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(8, n, p=mix)
    embedding = fade * CENTRES[labels] + (0.5 + fade / 2) * rng.normal(size=(n, 12)) + drift * CENTRES[0]
    signals = {"embedding": embedding, "reconstruction": rng.gamma(9, size=n) / fade}
    return cs.Outputs(embedding @ CENTRES.T, labels=labels, signals=signals)


def coverage(calibration, new):
    return cs.evaluate(calibration.predict(new)).coverage


@quiet
def p_value(calibration, new):
    return detect(calibration, shared_signals(calibration, new)).p_value


@pytest.mark.parametrize("by", [None, "class"])
@pytest.mark.parametrize("score", ["lac", "aps", "raps", "saps", "margin"])
def test_the_default_restores_most_of_the_coverage(score, by):
    calibration, new = (
        cs.calibrate(world(1500, 0), score=score, by=by, allow_empty=True),
        world(1500, 1, 0.45, 0.4),
    )
    adapted = calibration.adapt(new)
    assert coverage(calibration, new) < 0.8 and 0.85 < coverage(adapted, new) < 0.985
    assert adapted.guarantee.kind == "estimated" and "embedding" in adapted.adaptation.diagnostics["moved"]
    assert adapted.adaptation.diagnostics["plain_coverage"] == pytest.approx(
        coverage(calibration, new), abs=0.2
    )


@quiet
@settings(max_examples=15)
@given(
    st.sampled_from(["lac", "aps", "topk"]),
    st.sampled_from([None, "class"]),
    st.floats(0.05, 2),
    st.floats(0, 2),
    st.integers(1, 200),
)
def test_the_default_never_shrinks_a_set(score, by, fade, drift, n):
    calibration, new = (
        cs.calibrate(world(300, 0), score=score, by=by, allow_empty=True),
        world(n, 1, fade, drift),
    )
    assert (calibration.adapt(new).predict(new).mask >= calibration.predict(new).mask).all()


def test_false_alarms_come_at_their_rate_and_otherwise_sets_stay_exact():
    p = np.array(
        [p_value(cs.calibrate(world(80, seed), seed=seed), world(40, 1000 + seed)) for seed in range(500)]
    )
    assert np.mean(p <= 0.01) <= 0.022 and 0.06 < np.mean(p <= 0.1) < 0.14
    calibration = cs.calibrate(world(500, 0))
    adapted = calibration.adapt(world(500, 1))
    assert adapted.adaptation.diagnostics["verdict"] == "no shift"
    assert adapted.guarantee == calibration.guarantee


def test_a_batch_of_one_class_is_not_taken_for_damage():
    calibration, new = cs.calibrate(world(2000, 0)), world(500, 1, mix=np.eye(8)[3])
    adapted = calibration.adapt(new)
    assert adapted.adaptation.diagnostics["verdict"] == "class mix or slight shift"
    assert adapted.predict(new).sizes.mean() < 1.2 * calibration.predict(new).sizes.mean()


def test_a_shift_beyond_rehearsal_asks_for_labels():
    calibration, new = cs.calibrate(world(500, 0)), world(300, 1, 0.02, 9)
    with pytest.warns(cs.CoversetWarning, match="Labels are needed"):
        assert coverage(calibration.adapt(new), new) > 0.7


def test_the_order_of_the_rows_does_not_matter():
    calibration, new = cs.calibrate(world(500, 0)), world(600, 1, 0.5, 0.3)
    first, second = (calibration.adapt(each).thresholds for each in (new, new[np.argsort(new.labels)]))
    assert first == pytest.approx(second, rel=1e-3)


def test_qtc_and_ecp_against_their_definitions():
    old, new = world(500, 0), world(300, 1, 0.3)
    calibration, p = cs.calibrate(old, allow_empty=True), softmax(new.logits)
    alpha = np.mean(softmax(old.logits).max(axis=1) < np.quantile(p.max(axis=1), 0.1))
    assert calibration.adapt(new, method="qtc").thresholds == cs.threshold(
        calibration.scores, max(alpha, 1 / 501)
    )
    scale = np.quantile(-(p * np.log(p)).sum(axis=1), 0.9) ** 2
    assert scale > 1
    assert np.array_equal(
        calibration.adapt(new, method="ecp").predict(new).mask, p * scale >= np.exp(-calibration.thresholds)
    )


def hard_region(n, seed, centre):
    """Covariate shift: the model errs more where the first feature is large."""
    rng, (logits, labels) = np.random.default_rng([seed, 1]), classified(n, seed=seed, spread=4)
    x = rng.normal(size=(n, 2)) + np.array([centre, 0])
    noisy = logits + np.exp(0.5 + 0.8 * x[:, :1]) * rng.normal(size=logits.shape)
    return cs.Outputs(noisy, labels=labels, signals={"embedding": x, "reconstruction": np.exp(x[:, 0] / 4)})


@quiet
@pytest.mark.parametrize(("method", "lowest"), [("wcp", 0.88), ("sscp", 0.86)])
def test_covariate_shift(method, lowest, tmp_path):
    calibration, new = cs.calibrate(hard_region(4000, 0, 0), allow_empty=True), hard_region(4000, 1, 0.8)
    cs.save(calibration.adapt(new, method=method), tmp_path / "adapted")
    assert coverage(calibration, new) < 0.82 and lowest < coverage(cs.load(tmp_path / "adapted"), new) < 0.93


def test_label_shift():
    def handicapped(outputs):
        return cs.Outputs(outputs.logits - 4 * np.eye(8)[0], labels=outputs.labels)

    calibration = cs.calibrate(handicapped(world(5000, 0)), allow_empty=True)
    new = handicapped(world(5000, 1, mix=[0.65] + [0.05] * 7))
    assert coverage(calibration, new) < 0.8
    assert coverage(calibration.adapt(new, method="label-shift"), new) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("shape", [(3, 16, 16), (13, 9, 20), (1, 2, 2)])
def test_corruptions_suit_any_bands_size_and_units(shape):
    images = 10_000 * torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    for how in sum(FAMILIES.values(), ()):
        spoiled = corrupt(images, how, 0.9, (0, 10_000), torch.Generator().manual_seed(0))
        assert spoiled.shape == images.shape and spoiled.min() >= 0 and spoiled.max() <= 10_000
        assert shape[0] == 1 or not torch.allclose(spoiled, images, atol=1), how.__name__


@quiet
def test_rehearsal_keeps_its_budget_and_the_model_is_adapted_only_where_it_pays(tmp_path):
    class Counting(torch.nn.Module):
        def forward(self, images):
            seen.append(len(images))
            return images

    seen, (images, labels), (new, truth) = [], tiles(450), tiles(450, seed=1)
    module = torch.nn.Sequential(Counting(), nearest_colour())
    model = cs.Model(module, classes=list(COLOURS), bands="rgb", device="cpu")  # a GPU pads its batches
    plain = cs.calibrate(cs.infer(model, images, labels=labels))
    seen.clear()
    assert np.array_equal(cs.rehearse(plain, model, images, labels=labels).thresholds, plain.thresholds)
    assert sum(seen) == 5000

    cs.save(cs.rehearse(plain, model, images, labels=labels, adapt_model=True), tmp_path / "cal")
    calibration, faulty = cs.load(tmp_path / "cal"), new * np.float32([0.2, 1, 1])[:, None, None] / 255
    faulty[:, 0] += 0.7
    outputs, unadapted = cs.adapt_model(calibration, model, faulty), cs.infer(model, faulty)
    after, before = (
        cs.evaluate(calibration.adapt(each).predict(each), truth) for each in (outputs, unadapted)
    )
    assert (
        after.coverage > 0.88
        and after.mean_size < 0.7 * before.mean_size
        and after.guarantee.kind == "estimated"
    )
    with pytest.raises(cs.CoversetError, match="Call adapt first"):
        calibration.predict(outputs)
    for unspoiled in (new, new[truth == "Sand"]):
        assert cs.adapt_model(calibration, model, unspoiled).model.tuned_by is None


def test_a_few_labels_make_the_sets_exact_again(cli):
    new = world(3000, 1, 0.45, 0.4)
    np.savez("new.npz", logits=new.logits)
    ranges = json.loads(cli("sample", "new.npz", "-n", "300", "--seed", "0", "-o", "todo.csv", "--json").out)[
        "coverage_ranges"
    ]
    assert "blank" in cli("calibrate", "todo.csv", "-o", "new.cal", status=2).err
    header, *rows = csv.reader(Path("todo.csv").read_text("utf-8-sig").splitlines())
    with Path("todo.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([row[0], new.labels[int(row[0])], *row[2:]] for row in rows)])
    assert "Exact" in cli("calibrate", "todo.csv", "-o", "new.cal").out
    assert (
        ranges["100"][0]
        < ranges["300"][0]
        < coverage(cs.load("new.cal"), world(3000, 2, 0.45, 0.4))
        < ranges["100"][1]
    )
    assert "may hold labels" in cli("sample", "new.npz", "-o", "todo.csv", status=2).err


def test_a_large_batch_is_tested_on_a_sample_from_all_of_it(monkeypatch):
    monkeypatch.setattr("coverset.shift.detection.MOST_TESTED", 200)
    calibration, new = cs.calibrate(*classified(1000)), classified(2000, seed=1)[0]
    assert calibration.adapt(new).adaptation.diagnostics["verdict"] == "no shift"
    new[1000:] *= 0.3
    assert "confidence" in calibration.adapt(new).adaptation.diagnostics["moved"]


def test_label_smoothing_does_not_blow_the_sets_up():
    def smoothed(n, seed, signal):
        logits, labels = classified(n, 400, seed, spread=signal)
        return np.log(0.9 * softmax(logits) + 0.1 / 400), labels

    calibration, (new, truth) = cs.calibrate(*smoothed(1000, 0, 12)), smoothed(1000, 1, 7)
    new[:, :200] += 0.3  # a common bias, as a real shift gives
    adapted = calibration.adapt(new)
    found = cs.evaluate(adapted.predict(new), truth)
    assert adapted.adaptation.diagnostics["verdict"] == "shift"
    assert 0.88 < found.coverage < 0.99 and found.mean_size < 20
