import numpy as np
import pytest
from helpers import tiles
from image_files import write_folder
from PIL import Image
from raster_files import first_of, flat, read_all, record_of, tagged
from small_models import BandMeans, tile_model

import coverset as cs
from coverset.core.sets import NO_DATA

NOISE = np.random.default_rng(0).uniform(0.1, 0.9, (14, 3, 8, 8)).astype("float32")


@pytest.mark.parametrize(
    ("fill", "dtype", "tags", "options"),
    [
        (-9999, "int16", {"nodata": -9999}, {}),
        (np.nan, "float32", {}, {}),
        (-3.4e38, "float32", {}, {"said": {"nodata": -3.4e38}}),
        (255, "uint8", {}, {"nodata": 255}),
        (0, "uint16", {}, {"said": {"nodata": 0}, "offset": -1000}),
    ],
)
def test_a_window_needs_a_quarter_of_its_values(tmp_path, fill, dtype, tags, options):
    values = np.full((3, 8, 24), 90, dtype)
    values[:, :, :8] = fill
    values[:, 1:, 8:16] = fill
    values[:, 2:, 16:] = fill
    with pytest.warns(cs.CoversetWarning, match="Skipped 2 images"):
        reader, (image,) = read_all(cs.Scene(tagged(tmp_path / "a.tif", values, **tags), 8), **options)
    assert reader.skipped == {"0_0": NO_DATA, "0_1": NO_DATA} and image.nodata == 0.75


def test_zeros_are_fill_in_a_raster_that_marks_no_nodata(tmp_path):
    values = np.full((3, 8, 24), 1500, "uint16")
    values[:, :, :15] = 0
    values[:, :2, 16:] = 0
    path = tagged(tmp_path / "a.tif", values, scale=1e-4, offset=-0.1)
    with pytest.warns(cs.CoversetWarning) as said:
        reader, _ = read_all(cs.Scene(path, 8))
    assert reader.skipped == {"0_0": NO_DATA, "0_1": NO_DATA}
    assert "0_2. If 0 stands for nodata, say so with `nodata=0`" in str(said[-1].message)


def test_zeros_are_data_everywhere_else(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "black.tif")
    marked = tagged(tmp_path / "dry.tif", flat([0], "int16"), nodata=-1)
    for images in (tmp_path / "black.tif", marked, Image.new("L", (8, 8)), np.zeros((1, 13, 8, 8), "uint16")):
        assert first_of(images).span == (0, 0)


def test_a_transparent_photo_holds_no_data():
    with pytest.warns(cs.CoversetWarning, match="Skipped 1"):
        assert read_all([Image.new("RGBA", (8, 8)), Image.new("RGB", (8, 8))])[0].skipped == {"0": NO_DATA}


@pytest.mark.parametrize("odd", [0, 5])
@pytest.mark.parametrize(
    ("usual", "other"),
    [
        (NOISE, 255 * NOISE[0]),
        (10_000 * NOISE, NOISE[0]),
        ((255 * NOISE).astype("uint16"), (65_535 * NOISE[0]).astype("uint16")),
        ((255 * NOISE).astype("uint8"), (10 * NOISE[0]).astype("uint16")),
        ((255 * NOISE).astype("uint8"), 255 * NOISE[0]),
    ],
)
def test_one_image_in_other_units_is_named(usual, other, odd):
    images = list(usual)
    images[odd] = other
    with pytest.raises(cs.CoversetError, match=f"^Image {odd} holds"):
        read_all(images)


def test_dark_images_are_not_in_other_units():
    read_all([*NOISE, NOISE[0] / 200, 0 * NOISE[0]])
    read_all([NOISE[0] / 50, NOISE[1]])
    read_all([*(9000 * NOISE).astype("uint16"), flat([1, 2, 2], "uint16")])


@pytest.mark.parametrize(
    ("images", "steps"),
    [
        ((255 * NOISE).astype("uint8"), {"mean": 33.3, "std": 78.6}),
        ((9000 * NOISE).astype("uint16"), {"mean": 1353, "std": 245, "scale": 10_000}),
        (255 * NOISE, {"mean": 0.45, "std": 0.22}),
    ],
)
def test_a_mean_in_other_units_is_refused_before_the_model_runs(images, steps):
    unusable = cs.Model(BandMeans(), classes=list("abcde"), **steps)
    with pytest.raises(cs.CoversetError, match="the model's mean is"):
        cs.infer(unusable, images)


def test_a_dark_first_image_says_nothing_against_the_mean():
    read_all([NOISE[0], *NOISE * np.geomspace(5, 3000, 14)[:, None, None, None]], mean=1353, std=245)


def test_an_edge_tile_is_no_other_tile_size(tmp_path):
    expected = record_of(tagged(tmp_path / "b.tif", NOISE[0]))
    tagged(tmp_path / "c.tif", NOISE[1])
    tagged(tmp_path / "a.tif", NOISE[2, :, :3])
    with pytest.warns(cs.CoversetWarning, match="another size than the calibration's: a.tif"):
        assert len(read_all(tmp_path, expected=expected)[1]) == 3


def test_what_describes_the_files_leaves_the_models_record_alone():
    model = cs.Model(BandMeans(), scale=10_000, precision="float32")
    counts = flat([1500, 4000], "uint16")[None]
    outputs = cs.infer(model, counts, offset=-1000)
    assert outputs.logits[0] == pytest.approx([0.05, 0.3]) and outputs.model == model.record


def test_the_digest_is_the_same_on_every_route(tmp_path):
    images, labels = tiles(3)
    expected = cs.infer(tile_model(), images).signals.digest
    assert len(set(expected) - {0}) == 3
    folder = write_folder(tmp_path / "photos", images, labels)
    scene = cs.Scene(tagged(tmp_path / "scene.tif", np.concatenate(images, axis=2)), 16)
    for given in (folder, scene, [file.read_bytes() for file in sorted(folder.glob("*/*"))]):
        assert cs.infer(tile_model(), given).signals.digest.tolist() == expected.tolist()


def test_an_image_that_another_could_equal_by_chance_has_no_identity():
    stripes = np.tile(np.arange(64, dtype="uint8"), (3, 64, 1))
    faint = np.zeros((3, 64, 64), "uint8")
    faint[2, 1:4, 1:7] = np.arange(18).reshape(3, 6)
    plain = [flat([9, 8, 7], "uint8"), tiles(1, side=3)[0][0], stripes]
    assert (cs.infer(tile_model(), [*plain, faint]).signals.digest == 0).tolist() == [True] * 3 + [False]


def test_the_record_is_saved_with_a_calibration(tmp_path):
    for number, image in enumerate(NOISE):
        tagged(tmp_path / "tiles" / "012"[number % 3] / f"{number}.tif", image, ["x", "y", "z"], scale=2)
    outputs = cs.infer(cs.Model(BandMeans()), tmp_path / "tiles")
    cs.save(outputs, tmp_path / "a.out")
    record = cs.load(tmp_path / "a.out").image_record
    assert record == outputs.image_record
    assert (record.bands, record.resolution, record.tags) == (("x", "y", "z"), (10, 10), "applied")
