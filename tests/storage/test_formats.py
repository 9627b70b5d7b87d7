"""Files of every released format version keep opening. They were made from `tiles(45, side=4)`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import tiles
from small_models import tile_model

import coverset as cs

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
