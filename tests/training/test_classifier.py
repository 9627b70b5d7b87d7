import numpy as np
import pytest
import torch
from helpers import COLOURS, tiles
from image_files import write_folder
from pinned_weights import read_pinned, write_pinned

import coverset as cs

QUICK = {"architecture": "small", "epochs": 2, "batch_size": 8}


def test_training_learns_saves_and_keeps_its_images_out_of_calibration(tmp_path):
    images, labels = tiles(300)
    noise, path = cs.Noise(sigma=0.2, bands=["red"]), tmp_path / "model.safetensors"
    options = {"architecture": "small", "epochs": 8, "batch_size": 16, "image_bands": "rgb"}
    trained = cs.train(images[:150], labels=labels[:150], noise=noise, output=path, **options)
    loaded = cs.load_model(path)
    outputs = cs.infer(loaded, images, labels=labels)
    assert (loaded.record, cs.Noise(**loaded.trained_noise)) == (trained.record, noise)
    assert np.mean(outputs.logits.argmax(axis=1)[150:] == outputs.labels[150:]) > 0.85
    with pytest.warns(cs.CoversetWarning, match="Left out 150 of 300"):
        assert len(cs.calibrate(outputs).scores) == 150
    with pytest.raises(cs.CoversetError, match="trained on all of these images"):
        cs.calibrate(outputs[:150])


@pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")
def test_the_summary_says_what_was_trained_on(tmp_path):
    images, labels = tiles(61)
    labels[:9:3] = "forest"
    folder = write_folder(tmp_path, images, labels)
    (folder / "River/1.png").write_bytes(b"cut short")
    reported = []
    model = cs.train(folder, report=lambda _, loss: reported.append(loss), **QUICK)
    summary = model.training
    assert (summary.image_count, summary.class_counts) == (60, {"Forest": 21, "River": 19, "Sand": 20})
    assert list(summary.skipped) == list(model.skipped) == ["River/1.png"]
    assert list(summary.losses) == reported
    outputs = cs.infer(model, folder)
    assert summary.accuracy == pytest.approx(np.mean(outputs.logits.argmax(1) == outputs.labels), abs=0.02)


def test_the_units_are_saved(tmp_path):
    images, labels = tiles(12)
    path = tmp_path / "model.safetensors"
    cs.train(
        1000 + np.uint16(20) * images,
        labels=labels,
        scale=10000,
        offset=-1000,
        nodata=0,
        output=path,
        **QUICK,
    )
    steps = cs.load_model(path).preprocessing
    assert (steps.scale, steps.offset, steps.nodata, steps.use_tags) == (10000, -1000, 0, True)
    assert steps.mean == pytest.approx(images.mean(axis=(0, 2, 3)) * 20 / 10000, rel=1e-4)


def test_a_seed_fixes_the_weights_and_leaves_the_callers_generator_alone():
    images, labels = tiles(12)
    state = torch.get_rng_state()
    first, same, other = (
        cs.train(images, labels=labels, seed=seed, device="cpu", **QUICK).fingerprint for seed in (0, 0, 1)
    )
    assert first == same != other
    assert torch.equal(torch.get_rng_state(), state)


def test_only_a_classifier_is_replaced_and_that_is_checked_first(tmp_path):
    vae = write_pinned(read_pinned("v1-vae"), tmp_path / "vae.safetensors")
    with pytest.raises(cs.CoversetError, match="is a VAE, not a classifier"):
        cs.train(tmp_path / "absent", output=vae, **QUICK)
    images, labels = tiles(12)
    old = write_pinned(read_pinned("v1-classifier"), tmp_path / "old.safetensors")
    cs.train(images, labels=labels, output=old, **QUICK)
    assert cs.load_model(old).classes == tuple(COLOURS)
    with pytest.raises(cs.CoversetError, match="is a classifier, not a VAE"):
        cs.train_vae(images, output=old)


def test_a_manifest_with_two_label_columns_and_float_labels(tmp_path):
    images, labels = tiles(12)
    write_folder(tmp_path, images, labels)
    rows = [f"{label}/{number}.png,{label},{10 + number % 2}.0\n" for number, label in enumerate(labels)]
    manifest = tmp_path / "tiles.csv"
    manifest.write_text("path,label,crop\n" + "".join(rows))
    model = cs.train(manifest, label_column="crop", **QUICK)
    assert model.training.class_counts == {"10": 6, "11": 6}
