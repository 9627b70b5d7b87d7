"""`Predictor` and `coverset predict` give the same sets, on every kind of data."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import classified, softmax, tiles
from image_files import write_folder, write_raster
from PIL import Image
from shifted import world
from small_models import tile_model

import coverset as cs

pytestmark = pytest.mark.filterwarnings("ignore:.*Labels are needed")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A trained model, its calibration and certificate, and hazy images and a hazy scene."""
    root = tmp_path_factory.mktemp("work")
    model = root / "model.safetensors"
    cs.train(write_folder(root / "train", *tiles(150)), architecture="small", batch_size=16, output=model)
    clean = write_folder(root / "clean", *tiles(150, seed=1))
    cs.workflows.calibrate(clean, model=model, rehearse=800, output=root / "plain.cal")
    threat = cs.Threat(kind="offset", bands=["red"], radius=0.05)
    cs.workflows.certify(clean, model=model, threat=threat, sigma=0.05, seed=0, output=root / "certified.cal")
    images, labels = tiles(60, seed=2)
    write_folder(root / "new", images, labels)
    hazy = images // 2 + 70
    write_folder(root / "hazy", hazy, labels)
    write_raster(
        root / "scene.tif", hazy[:32].reshape(4, 8, 3, 16, 16).transpose(2, 0, 3, 1, 4).reshape(3, 64, 128)
    )
    return root


def agreed_sets(cli, calibration, data, **options):
    """The sets of `Predictor`, once each row is found to equal the command's."""
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    cli("predict", calibration, data, *flags, "-o", "sets.jsonl")
    rows = [json.loads(line) for line in Path("sets.jsonl").read_text().splitlines()]
    sets = cs.Predictor(calibration).predict(data, **options)
    assert [record._asdict() for record in sets.records()] == rows
    return sets


def test_shifted_outputs(cli):
    calibration = cs.calibrate(world(1000, 0).logits, world(1000, 0).labels)
    new = world(500, 1, 0.45, 0.4).logits
    cs.save(calibration, "a.cal")
    np.save("new.npy", new)
    sets = agreed_sets(cli, "a.cal", "new.npy")
    assert sets.guarantee.kind == "estimated"
    assert sets.sizes.mean() > 1.3 * calibration.predict(new).sizes.mean()
    assert np.array_equal(cs.Predictor(calibration).predict(new).mask, sets.mask)

    unadapted = agreed_sets(cli, "a.cal", "new.npy", adapt="none")
    assert np.array_equal(unadapted.mask, calibration.predict(new).mask)
    assert unadapted.guarantee.kind == "estimated"


def test_a_folder(cli, work):
    assert agreed_sets(cli, work / "plain.cal", work / "new").guarantee.kind == "exact"
    sets = agreed_sets(cli, work / "plain.cal", work / "hazy", alpha=0.05)
    assert sets.adapted and sets.shift.found


def test_a_scene(cli, work):
    sets = agreed_sets(cli, work / "plain.cal", work / "scene.tif")
    assert len(sets) == 32 and sets.adapted


def test_a_raster_of_probabilities(cli):
    logits, labels = classified(2900, 3)
    cs.save(cs.calibrate(softmax(logits[:2000]), labels[:2000]), "a.cal")
    for sharpness, kind in ((1, "exact"), (0.5, "estimated")):
        probabilities = softmax(sharpness * logits[2000:])
        write_raster(Path("p.tif"), probabilities.T.reshape(3, 30, 30).copy())
        sets = agreed_sets(cli, "a.cal", "p.tif")
        assert np.array_equal(sets.mask, cs.load("a.cal").predict(probabilities).mask)
        assert (sets.ids[31], sets.guarantee.kind) == ("1_1", kind)


def test_a_certificate(cli, work):
    sets = agreed_sets(cli, work / "certified.cal", work / "new", seed=3)
    assert np.mean(sets.guarantees == "certified") > 0.5
    assert sets.passes.min() >= 2


@pytest.mark.parametrize("name", ["plain.cal", "certified.cal"])
def test_one_image_in_any_form(work, name):
    predictor = cs.Predictor(work / name)
    path = work / "new/Sand/2.png"
    picture = Image.open(io.BytesIO(path.read_bytes()))
    forms = [path, str(path), path.read_bytes(), picture, [picture], [np.array(picture).transpose(2, 0, 1)]]
    assert [list(predictor.predict(form)) for form in forms] == [[["Sand"]]] * len(forms)


def test_bytes_that_are_no_image_are_refused(work):
    with pytest.raises(cs.CoversetError):
        cs.Predictor(work / "plain.cal").predict(b"not a picture")


@pytest.mark.parametrize(("name", "options"), [("plain.cal", {}), ("certified.cal", {"seed": 0})])
def test_threads_may_share_it(work, name, options):
    uploads = [path.read_bytes() for path in sorted((work / "new").rglob("*.png"))[::3]]

    def answers(run):
        predictor = cs.Predictor(work / name, **options)
        return list(run(lambda upload: next(predictor.predict(upload).records()), uploads))

    with ThreadPoolExecutor(8) as pool:
        assert answers(pool.map) == answers(map)


def test_a_stream_follows_its_labels(tmp_path):
    predictor = cs.Predictor(cs.calibrate(world(1000, 0)), stream=tmp_path / "stream.state", adapt="none")
    coverages = []
    for day in range(30):
        batch = world(100, day + 1, 0.45, 0.4)
        sets = predictor.predict(batch, id_prefix=f"{day}/")
        predictor.stream.update(sets.ids, batch.labels)
        coverages.append(sets.mask[np.arange(100), batch.labels].mean())
    assert sets.guarantee.kind == "long-run" and sets.shift.found
    assert coverages[0] < 0.8
    assert np.mean(coverages[15:]) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": 8}, "no effect"), ({"seed": 1}, "no effect"), ({"adpat": "none"}, "Unknown option adpat")],
)
def test_an_option_is_never_passed_over(options, message):
    with pytest.raises(cs.CoversetError, match=message):
        cs.Predictor(cs.calibrate(world(100, 0))).predict(world(5, 1), **options)


def test_the_p_values_beside_adapted_sets_agree_with_them(cli):
    cs.save(cs.calibrate(world(1000, 0), allow_empty=True), "a.cal")
    cs.save(world(300, 1, 0.45, 0.4), "new.out")
    cli("predict", "a.cal", "new.out", "--p-values", "p.csv", "-o", "sets.csv")
    sets = cs.Predictor("a.cal").predict("new.out")
    assert sets.adapted
    assert np.array_equal(np.loadtxt("p.csv", delimiter=",", skiprows=1)[:, 3:] > 0.1, sets.mask)


def write_reversed(folder, seed, names=None):
    """Float tiles with their bands in the order blue, green, red."""
    images, labels = tiles(60, seed)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_raster(Path(folder, label, f"{number}.tif"), image[::-1] / np.float32(255), names)
    return folder


def test_a_calibration_keeps_the_names_that_its_bands_were_given(tmp_path):
    model = tile_model()
    old = write_reversed(tmp_path / "old", 0)
    new = write_reversed(tmp_path / "new", 1)
    calibration = cs.calibrate(cs.infer(model, old, image_bands="blue,green,red"))
    cs.save(calibration, tmp_path / "a.cal")
    predictor = cs.Predictor(tmp_path / "a.cal", model=model)
    assert np.array_equal(
        predictor.predict(new).outputs.logits, cs.infer(model, new, image_bands="blue,green,red").logits
    )
    photo = write_folder(tmp_path / "photos", *tiles(3, 2)) / "Sand/2.png"
    assert predictor.predict(photo)[0] == ["Sand"]
    with pytest.raises(cs.CoversetError, match="do not say which band is which"):
        calibration.predict(cs.infer(model, new))


def test_unnamed_bands_are_refused_if_the_calibrations_files_had_another_order(tmp_path):
    model = tile_model()
    calibration = cs.calibrate(cs.infer(model, write_reversed(tmp_path / "old", 0, ["blue", "green", "red"])))
    with pytest.raises(cs.CoversetError, match="files had blue, green, red"):
        cs.Predictor(calibration, model=model).predict(write_reversed(tmp_path / "new", 1))


@pytest.mark.filterwarnings("ignore:.*nodata")
def test_one_upload_with_a_dead_band_is_not_exact():
    images, labels = tiles(300)
    model = tile_model()
    predictor = cs.Predictor(
        cs.calibrate(cs.infer(model, images / np.float32(255), labels=labels)), model=model
    )
    upload = tiles(1, seed=1)[0] / np.float32(255)
    upload[0, 2, :8] = np.nan
    sets = predictor.predict(upload)
    assert sets.guarantee.kind == "estimated" and "share of nodata" in sets.shift.moved


def test_uploads_to_a_stream_are_numbered_on(work, tmp_path):
    predictor = cs.Predictor(work / "plain.cal", stream=tmp_path / "live.state")
    paths = sorted((work / "new").rglob("*.png"), key=lambda path: int(path.stem))
    found = [predictor.predict(path.read_bytes()) for path in paths[:30]]
    assert [sets.ids[0] for sets in found] == [str(number) for number in range(30)]
    assert found[-1].shift.images >= 20 and "No label has come yet" in str(found[-1].guarantee)
