import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from helpers import COLOURS, tiles
from small_models import BandMeans, nearest_colour, tile_model
from torch import nn

import coverset as cs
from coverset.core.steps import Steps
from coverset.models import model as model_module

IMAGES, LABELS = tiles(24, side=32)


def test_another_model_preprocessing_or_precision_is_named():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nearest_colour())
    outputs = cs.infer(cs.Model(module, classes=list(COLOURS), precision="float32"), IMAGES, labels=LABELS)
    for other, message in [
        (cs.Model(nearest_colour()), "another model"),
        (cs.Model(module, mean=0.5, precision="float32"), "mean was None"),
        (cs.Model(module, precision="bfloat16"), "in float32, but it now runs in bfloat16"),
    ]:
        with pytest.raises(cs.CoversetError, match=message):
            cs.calibrate(outputs).predict(cs.infer(other, IMAGES))


def test_a_model_takes_the_units_of_a_record_and_is_not_changed():
    units = {"scale": 10000, "offset": -1000, "nodata": 0, "use_tags": False}
    record = cs.Model(nearest_colour(), **units).record
    model = cs.Model(nearest_colour())
    assert model.as_recorded(record).record.preprocessing == Steps(**units)
    assert model.record.preprocessing == Steps()


def test_threads_share_one_model_from_its_first_call(monkeypatch):
    built = []

    class CountedRunner(model_module.Runner):
        def __init__(self, *arguments, **options):
            built.append(self)
            super().__init__(*arguments, **options)

    module = timm.create_model("test_resnet", num_classes=3).eval()
    alone = cs.Model(module, precision="float32", scale=2)
    expected = [alone.predict(image[None]) for image in IMAGES[:8]]
    monkeypatch.setattr(model_module, "Runner", CountedRunner)
    shared = cs.Model(module)
    start = threading.Barrier(8)

    def serve(image):
        start.wait()
        return shared.as_recorded(alone.record).predict(image[None])

    with ThreadPoolExecutor(8) as pool:
        for found, wanted in zip(pool.map(serve, IMAGES[:8]), expected, strict=True):
            assert found[0] == pytest.approx(wanted[0], abs=1e-5)
            assert found[1] == pytest.approx(wanted[1], abs=1e-5)
    assert len(built) == 1


def test_a_first_call_in_inference_mode_leaves_gradients_working():
    model = tile_model()
    with torch.inference_mode():
        model.predict(IMAGES)
    images = (torch.tensor(IMAGES) / 255).requires_grad_()
    model.forward(images)[0].sum().backward()
    assert images.grad.abs().min() > 0


@pytest.mark.parametrize("setting", [{"value_range": (0, 255)}, {"scale": 1 / 255}])
def test_a_model_of_0_to_255_is_told_a_remedy_that_works(setting):
    photos = np.full((2, 3, 4, 4), 200, np.uint8)
    with pytest.raises(cs.CoversetError, match="std.*1/255"):
        cs.infer(cs.Model(BandMeans(), **setting), photos)
    assert cs.infer(cs.Model(BandMeans(), std=1 / 255), photos).logits == pytest.approx(200)


def test_a_module_that_cannot_be_copied_is_refused():
    module = nearest_colour()
    module.lock = threading.Lock()
    with pytest.raises(cs.CoversetError, match="cannot be copied"):
        cs.Model(module)
