from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import COLOURS, softmax, tiles
from shifted import coverage, quiet
from small_models import BandMeans, linear, nearest_colour

import coverset as cs
from coverset.shift.corruptions import FAMILIES, corrupt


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


@quiet
def test_eacp_lowers_the_entropy_and_then_scales_as_ecp_does():
    def entropy(outputs):
        p = softmax(outputs.logits.astype(np.float64))
        return -(p * np.log(p)).sum(axis=1)

    torch.manual_seed(0)
    images = tiles(300, side=8)[0]
    module = torch.nn.Sequential(torch.nn.BatchNorm2d(3), BandMeans(), torch.nn.Linear(3, 8)).eval()
    model = cs.Model(module, precision="float32")
    outputs = cs.infer(model, images)
    calibration = cs.calibrate(replace(outputs, labels=outputs.logits.argmax(axis=1)), allow_empty=True)
    new = tiles(300, seed=1, side=8)[0] // 2

    sets = cs.Predictor(calibration, model=model).predict(new, adapt="eacp")
    assert entropy(sets.outputs).mean() < entropy(cs.infer(model, new)).mean() - 0.01
    scale = np.quantile(entropy(sets.outputs), 0.9) ** 2
    assert sets.calibration.thresholds == pytest.approx(calibration.thresholds + np.log(scale), abs=1e-4)
    assert scale > 1


@quiet
def test_rehearsing_on_images_narrows_sets_that_lost_confidence_would_widen_too_far():
    patterns = 0.012 * np.random.default_rng(0).normal(size=(8, 3, 8, 8))
    patterns -= patterns.mean(axis=(2, 3), keepdims=True)
    model = cs.Model(linear(patterns / 0.05**2))

    def draw(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(8, size=count)
        return (patterns[labels] + rng.normal(0.5, 0.05, (count, 3, 8, 8))).astype(np.float32), labels

    images, labels = draw(600, 1)
    plain = cs.calibrate(cs.infer(model, images, labels=labels), allow_empty=True)
    rehearsed = cs.rehearse(plain, model, images, labels=labels, passes=3000)
    new, truth = draw(1000, 2)
    for faulty in (0.3 * new, new * np.float32([0, 1, 1])[:, None, None]):
        outputs = cs.infer(model, faulty, labels=truth)
        assert coverage(plain, outputs) < 0.8
        without, after = (cs.evaluate(each.adapt(outputs).predict(outputs)) for each in (plain, rehearsed))
        assert after.coverage > 0.88 and after.mean_size < 0.95 * without.mean_size
