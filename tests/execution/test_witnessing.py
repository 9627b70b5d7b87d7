import json
import logging

import numpy as np
import pytest
from helpers import tiles
from image_files import write_folder
from small_models import BandMeans, tile_model, tiny_witness

import coverset as cs
from coverset.execution import witnessing
from coverset.models import timm_models
from coverset.models.witness import as_photo

pytestmark = pytest.mark.filterwarnings("ignore:.*Labels are needed")


@pytest.fixture
def seen(monkeypatch):
    """The number of images in each of the witness's batches."""
    counts = []
    network = tiny_witness()
    predict = network.predict
    monkeypatch.setattr(network, "predict", lambda stack: counts.append(len(stack)) or predict(stack))
    monkeypatch.setattr(witnessing, "_load", lambda name, device: network)
    return counts


def test_it_runs_on_a_bounded_sample_and_only_once_a_shift_is_found(seen):
    images, labels = tiles(1200, side=8)
    calibration = cs.workflows.calibrate(images, labels=labels, model=tile_model()).calibration
    assert sum(seen) == 1000 and calibration.rehearsal is None
    predictor = cs.Predictor(calibration, model=tile_model())
    new, _ = tiles(1200, seed=1, side=8)
    seen.clear()
    assert not predictor.predict(new).shift.found and predictor.predict(new // 2, witness="none").shift.found
    assert not seen
    assert predictor.predict(new // 2).shift.witness_share == 1 and sum(seen) == 1000


def test_saved_outputs_give_the_sets_of_their_images(cli, tmp_path):
    (tmp_path / "model.py").write_text(
        "import coverset as cs, helpers, small_models\n"
        "def build(): return cs.Model(small_models.nearest_colour(), classes=list(helpers.COLOURS))"
    )
    write_folder(tmp_path / "old", *tiles(150))
    images, labels = tiles(90, seed=1)
    write_folder(tmp_path / "dark", images // 2, labels)
    for name in ("old", "dark"):
        cli("infer", name, "--model", "py:model.py:build", "-o", f"{name}.out")
    assert "Witness: timm:" in cli("calibrate", "old.out", "-o", "a.cal").out
    saved = json.loads(cli("evaluate", "a.cal", "dark.out", "--json").out)
    assert saved == json.loads(cli("evaluate", "a.cal", "dark", "--model", "py:model.py:build", "--json").out)
    assert saved["shift"]["witness_share"] == 1 and saved["estimated_accuracy"]["high"] < 0.9
    told = cli("predict", "a.cal", "dark.out", "-o", "sets.csv").out
    assert "The images are darker, and accuracy has probably fallen from" in told


@pytest.mark.parametrize("bands", [["blue", "green", "red", "nir"], ["B02", "B03", "B04", "B08"]])
def test_it_sees_the_visible_bands_by_name(bands):
    images = np.random.default_rng(0).uniform(0, 3000, (5, 4, 8, 8)).astype(np.float32)
    model = cs.Model(BandMeans(), bands=bands)
    view = cs.infer(model, images, witness="auto").witness
    assert view.bands == (2, 1, 0)
    assert view.embedding[3] == pytest.approx(as_photo(images[3], (2, 1, 0)).ravel() / 255, abs=1e-3)


def test_other_units_are_stretched_whatever_their_gain_or_nodata():
    pixels = np.random.default_rng(0).uniform(0, 0.3, (3, 16, 16)).astype(np.float32)
    pixels[0, 0, 0] = np.nan
    photo = as_photo(pixels, (0, 1, 2))
    assert photo.max() == 255 and photo.mean() == pytest.approx(128, abs=8)
    assert np.abs(as_photo(10_000 * pixels, (0, 1, 2)).astype(int) - photo).max() <= 1


def test_without_its_weights_the_job_goes_on_and_says_so(monkeypatch, caplog, tmp_path):
    def offline(*arguments):
        raise ConnectionError

    monkeypatch.undo()
    monkeypatch.setattr(timm_models, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(timm_models, "hf_hub_download", offline)
    images, labels = tiles(150)
    with caplog.at_level(logging.WARNING), pytest.warns(cs.CoversetWarning, match="without a witness"):
        cs.workflows.calibrate(images, labels=labels, model=tile_model(), output=tmp_path / "a.cal")
    assert "Downloading timm/vit_small_patch14_dinov2" in caplog.text
    assert "could not be loaded" in cs.workflows.inspect(tmp_path / "a.cal")["witness"]
    sets = cs.Predictor(tmp_path / "a.cal", model=tile_model()).predict(images // 2)
    assert sets.adapted and "with no witness" in str(sets.shift)


@pytest.mark.parametrize("name", ["dinov2", "timm:no_such_model", "timm:hf-hub:someone/model"])
def test_an_unknown_witness_is_refused(name):
    with pytest.raises(cs.CoversetError, match="timm"):
        cs.infer(tile_model(), tiles(3)[0], witness=name)
