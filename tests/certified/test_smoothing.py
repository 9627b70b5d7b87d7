import numpy as np
import pytest
import torch
from helpers import COLOURS, tiles
from known_faults import MODEL, sample, worst
from PIL import Image
from small_models import linear, nearest_colour
from torch import nn

import coverset as cs


def test_noise_goes_in_before_resizing_and_normalising():
    class Spread(nn.Module):
        def forward(self, images):
            return torch.stack(
                [images.new_zeros(len(images)), images[:, 1].mean(dim=(1, 2)) + images[:, 0].std(dim=(1, 2))],
                1,
            )

    model = cs.Model(Spread(), size=32, std=[1, 0.5])
    outputs = cs.infer(model, np.zeros((2000, 2, 4, 4)), noise=cs.Noise(sigma=0.2, bands=[1]), seed=0)
    assert outputs.logits[:, 1].std() == pytest.approx(0.2 / 4 / 0.5, rel=0.06)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Dropout(), nearest_colour()), "training mode"),
        (
            nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), nearest_colour()).eval(),
            "rest of its batch",
        ),
    ],
)
def test_a_model_that_is_no_fixed_function_is_refused(module, message):
    images, labels = tiles(30)
    with pytest.raises(cs.CoversetError, match=message):
        cs.certify(
            cs.Model(module, classes=list(COLOURS)), images, cs.Threat(radius=0.1), labels=labels, sigma=0.1
        )


def test_matched_noise_is_clipped_and_rounded_as_the_images_are():
    class FirstPixel(nn.Module):
        def forward(self, images):
            return images[:, :2, 0, 0]

    model = cs.Model(FirstPixel())
    noise = cs.Noise(sigma=0.2)
    bright = np.full((500, 3, 2, 2), 250, dtype=np.uint8)
    stored = 255 * cs.infer(model, bright, noise=noise, seed=0).logits
    assert stored == pytest.approx(stored.round(), abs=1e-3)
    assert np.mean(stored > 254.5) == pytest.approx(0.465, abs=0.05)
    assert stored.max() == pytest.approx(255)
    assert cs.infer(model, bright / np.float32(255), noise=noise, seed=0).logits.max() > 1.3


@pytest.mark.filterwarnings("ignore:.*too large for useful sets", "ignore:These images have moved")
def test_one_seed_gives_each_call_its_own_noise():
    images, labels = sample(400, np.random.default_rng(0))
    threat = cs.Threat(kind="offset", bands=["nir"], radius=0.2)
    certificate = cs.certify(MODEL, images, threat, labels=labels, sigma=0.2, allow_empty=True, seed=0)
    new, truth = sample(300, np.random.default_rng(1))
    faulty = worst(new, truth, threat)
    for seed in range(4):
        masks = np.array([certificate.predict(MODEL, [image], seed=seed).mask[0] for image in faulty])
        assert 0.84 < masks[np.arange(300), truth].mean() < 0.97


@pytest.mark.filterwarnings("ignore:.*too large for useful sets")
def test_a_grey_photo_gets_one_noise_for_its_three_copies(tmp_path):
    rng = np.random.default_rng(0)
    weights = np.ones((3, 2, 2))
    model = cs.Model(
        nn.Sequential(Centring(), linear(np.stack([-weights, weights]))).eval(), classes=["dark", "light"]
    )

    def write(folder, count, push):
        for number in range(count):
            side = 2 * (number % 2) - 1
            level = 128 + side * (20 - push) + rng.normal(0, 6, (2, 2))
            path = tmp_path / folder / model.classes[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(level.round().astype(np.uint8)).save(path)
        return tmp_path / folder

    # Each pixel moves by 25 steps, so the fault's norm is 2 * 25 steps.
    threat = cs.Threat(radius=50 / 255)
    certificate = cs.certify(model, write("clean", 400, 0), threat, sigma=50 / 255, allow_empty=True, seed=0)
    result = cs.evaluate(certificate.predict(model, write("faulty", 600, 25), seed=0))
    assert result.guarantee.kind == "certified"
    assert 0.87 < result.coverage < 0.96


class Centring(nn.Module):
    def forward(self, images):
        return images.expand(-1, 3, -1, -1) - 0.5
