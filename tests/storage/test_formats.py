"""Files of every released format version keep opening. They were made from `tiles(45, side=4)`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import tiles
from shifted import world
from small_models import tile_model

import coverset as cs
from coverset.storage.destinations import Kind, kind_of
from coverset.storage.maps import read_tags

FILES = Path(__file__).with_name("formats")


def test_version_1(tmp_path):
    outputs, calibration = cs.load(FILES / "v1.out"), cs.load(FILES / "v1.cal")
    sets = calibration.predict(outputs)
    assert (sets.sizes.sum(), sets.mask[:, 0].sum(), calibration.rehearsal.descriptors.shape) == (
        40,
        13,
        (89, 3),
    )
    assert cs.load(FILES / "v1-multilabel.cal").threshold == pytest.approx(8.325837)

    certificate = cs.load(FILES / "v1-certificate.cal")
    assert certificate.with_alpha(0.2).thresholds == pytest.approx(
        np.array([[0.02046114, 0.00207072, 0.52175105]]), rel=1e-5
    )
    assert (
        cs.evaluate(certificate.predict(tile_model(), tiles(45, side=4)[0], seed=0), outputs).coverage > 0.8
    )

    stream, monitor = (shutil.copy(FILES / f"v1-{kind}.state", tmp_path) for kind in ("stream", "monitor"))
    assert cs.Stream(path=stream).update([1, 2], outputs.labels[1:3]).labelled == 3
    assert cs.Monitor(calibration, monitor).observe(outputs[3:8]).images == 8


@pytest.mark.parametrize(("method", "kept"), [("auto", 360), ("wcp", 93)])
def test_an_adapted_calibration_of_version_1_gives_the_sets_that_it_gave(method, kept):
    adapted = cs.load(FILES / f"v1-adapted-{method}.cal")
    sets = adapted.predict(world(60, 1, 0.45, 0.4))
    assert (sets.sizes.sum(), sets.guarantee.kind) == (kept, "estimated")
    assert ("moved" in adapted.adaptation.diagnostics) == (method == "auto")


def test_a_certificate_of_version_1_on_grey_photos_opens_and_claims_no_proof():
    guarantee = cs.load(FILES / "v1-grey-certificate.cal").guarantee
    assert guarantee.kind == "estimated"
    assert "certify again" in str(guarantee)


def test_a_map_of_version_1_gets_a_report_and_may_be_replaced(tmp_path):
    path = shutil.copy(FILES / "v1-map.tif", tmp_path)
    cs.write_report(path, tmp_path / "map.html")
    assert "Exact" in (tmp_path / "map.html").read_text()
    with rasterio.open(path) as raster:
        assert read_tags(raster).classes == ("Forest", "River", "Sand")
    assert kind_of(Path(path)) is Kind.MAP


@pytest.mark.parametrize(
    "path", sorted([*FILES.glob("*.cal"), *FILES.glob("*.out")]), ids=lambda path: path.name
)
def test_a_file_of_version_1_can_be_saved_again(path, tmp_path):
    cs.save(cs.load(path), tmp_path / "once")
    cs.save(cs.load(tmp_path / "once"), tmp_path / "twice")
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()
