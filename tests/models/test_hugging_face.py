import warnings

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import COLOURS, tiles
from PIL import Image

import coverset as cs
from coverset.models.loading import reload

IMAGES, _ = tiles(2, side=40)


def save(folder, processor=None, model="ResNetForImageClassification", **config):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], **config)
    getattr(transformers, model)(config).save_pretrained(folder)
    if processor:
        processor.save_pretrained(folder)
    return f"hf:{folder}"


def squashing(**options):
    return transformers.ViTImageProcessor(size={"height": 32, "width": 32}, **options)


def box(height, width):
    return {"height": height, "width": width}


PROCESSORS = [
    ("ViT", {"size": box(32, 48), "do_rescale": False, "do_normalize": False}),
    ("ViT", {"size": box(32, 32), "resample": 0}),
    ("ViT", {"size": box(32, 32), "resample": 1}),
    ("ViT", {"do_resize": False}),
    ("DeiT", {"size": box(39, 55), "crop_size": box(32, 32)}),
    ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.9}),
    ("CLIP", {"size": {"shortest_edge": 49}, "crop_size": box(32, 40)}),
    ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": box(32, 32)}),
    ("MobileViT", {"size": {"shortest_edge": 28}, "crop_size": box(32, 32)}),
    ("EfficientNet", {"size": box(32, 32), "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": box(32, 32)}),
    ("Levit", {"size": {"shortest_edge": 32}, "crop_size": box(32, 32)}),
    ("Perceiver", {"size": box(32, 32), "crop_size": box(40, 40)}),
]


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_hugging_face_models_match_their_own_processor(data, name):

    paths = sorted((data / "caltech_imagenet").glob("*/*"))[::150]
    model = cs.load_model(f"hf:{name}", precision="float32")
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        [Image.open(p).convert("RGB") for p in paths], return_tensors="pt"
    )
    with torch.no_grad():
        assert cs.infer(model, paths).logits == pytest.approx(model.module(**inputs).logits.numpy(), abs=0.15)
    assert model.classes.find("n01443537") == 1


def assert_same_pixels(model, folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    rng = np.random.default_rng(1)
    for shape in [(45, 60), (71, 38), (20, 33), (200, 300)]:
        photo = rng.integers(0, 256, (*shape, 3), dtype=np.uint8)
        expected = processor(Image.fromarray(photo), return_tensors="pt")["pixel_values"].float()
        resized = model.fit_image(photo.transpose(2, 0, 1))
        found = model.preprocessing.normalise(torch.tensor(resized)[None])
        assert found.shape == expected.shape
        assert (found - expected).abs().mean() < 0.6 / 255 / min(model.preprocessing.std)


@pytest.mark.parametrize(("name", "options"), PROCESSORS, ids=str)
def test_a_model_gets_the_pixels_of_its_own_processor(name, options, tmp_path):
    source = save(tmp_path, getattr(transformers, f"{name}ImageProcessor")(**options))
    model = cs.load_model(source)
    assert_same_pixels(model, tmp_path)
    cs.save(cs.infer(model, IMAGES), tmp_path / "saved.out")
    assert cs.load(tmp_path / "saved.out").model == model.record


@pytest.mark.parametrize("processor", [None, transformers.BitImageProcessor(do_center_crop=False)])
def test_a_processor_that_cannot_be_followed_is_refused_with_a_remedy_that_works(processor, tmp_path):
    source = save(tmp_path, processor)
    with pytest.raises(cs.CoversetError, match="size, fit, interpolation, mean and std"):
        cs.load_model(source)
    model = cs.load_model(source, size=32, fit="center", interpolation="bicubic", mean=0.5, std=0.5)
    assert cs.infer(model, IMAGES).logits.shape == (2, 2)


def test_a_processor_of_reflectances_sets_the_scale(tmp_path):
    processor = squashing(do_resize=False, rescale_factor=1e-4, image_mean=[0.1] * 5, image_std=[0.05] * 5)
    steps = cs.load_model(save(tmp_path, processor, num_channels=5)).preprocessing
    assert steps.scale == 10000
    assert (*steps.mean, *steps.std) == pytest.approx([0.1] * 5 + [0.05] * 5, rel=1e-5)


def test_a_processor_of_other_bands_gives_only_the_size(tmp_path):
    source = save(tmp_path, squashing(), num_channels=5)
    with pytest.raises(cs.CoversetError, match="network's 5 bands. Give their mean and std"):
        cs.load_model(source)
    assert cs.load_model(source, mean=[0] * 5, std=1).preprocessing.size == (32, 32)


def test_a_calibration_reloads_the_preprocessing_that_it_was_made_with(tmp_path):
    source = save(tmp_path, squashing())
    record = cs.load_model(source).record
    squashing(image_mean=[0.1] * 3).save_pretrained(tmp_path)
    assert reload(record, "classifier", None, tmp_path, None).record == record


def test_a_random_head_is_refused_and_nothing_is_printed_or_left_changed(tmp_path, capfd):
    source = save(tmp_path, squashing(), "ResNetModel")
    capfd.readouterr()
    logs = transformers.logging
    before = (logs.get_verbosity(), logs.is_progress_bar_enabled(), list(warnings.filters))
    with pytest.raises(cs.CoversetError, match="classifier.1.weight, so those would be random"):
        cs.load_model(source)
    assert (logs.get_verbosity(), logs.is_progress_bar_enabled(), warnings.filters) == before
    assert not capfd.readouterr().err


def test_a_head_of_another_width_is_refused(tmp_path):
    source = save(tmp_path, squashing(), num_labels=3)
    transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1]).save_pretrained(tmp_path)
    with pytest.raises(cs.CoversetError, match="would be random"):
        cs.load_model(source)


def test_a_label_that_comes_twice_is_told_apart_and_never_guessed(tmp_path):
    classes = cs.load_model(
        save(tmp_path, squashing(), id2label={0: "crane", 1: "heron", 2: "crane"})
    ).classes
    assert classes == ("crane (0)", "heron", "crane (2)")
    with pytest.raises(cs.CoversetError, match="could be any of"):
        classes.find("crane")


def test_a_timm_model_saved_for_the_hub(tmp_path):
    module = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(module, tmp_path, {"label_names": list(COLOURS)}, safe_serialization=True)
    model = cs.load_model(f"hf:{tmp_path}")
    assert model.classes == tuple(COLOURS)
    assert_same_pixels(model, tmp_path)
