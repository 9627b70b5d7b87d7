import numpy as np
import pytest
from helpers import classified, softmax
from shifted import coverage, quiet, world

import coverset as cs


def test_qtc_and_ecp_against_their_definitions():
    old, new = world(500, 0), world(300, 1, 0.3)
    calibration, p = cs.calibrate(old, allow_empty=True), softmax(new.logits)
    alpha = np.mean(softmax(old.logits).max(axis=1) < np.quantile(p.max(axis=1), 0.1))
    assert calibration.adapt(new, method="qtc").thresholds == cs.threshold(
        calibration.scores, max(alpha, 1 / 501)
    )
    scale = np.quantile(-(p * np.log(p)).sum(axis=1), 0.9) ** 2
    assert scale > 1
    assert np.array_equal(
        calibration.adapt(new, method="ecp").predict(new).mask, p * scale >= np.exp(-calibration.thresholds)
    )


def hard_region(n, seed, centre):
    """Covariate shift: the model errs more where the first feature is large."""
    rng, (logits, labels) = np.random.default_rng([seed, 1]), classified(n, seed=seed, spread=4)
    x = rng.normal(size=(n, 2)) + np.array([centre, 0])
    noisy = logits + np.exp(0.5 + 0.8 * x[:, :1]) * rng.normal(size=logits.shape)
    return cs.Outputs(noisy, labels=labels, signals={"embedding": x, "reconstruction": np.exp(x[:, 0] / 4)})


@quiet
@pytest.mark.parametrize(("method", "lowest"), [("wcp", 0.88), ("sscp", 0.86)])
def test_covariate_shift(method, lowest, tmp_path):
    calibration, new = cs.calibrate(hard_region(4000, 0, 0), allow_empty=True), hard_region(4000, 1, 0.8)
    cs.save(calibration.adapt(new, method=method), tmp_path / "adapted")
    assert coverage(calibration, new) < 0.82 and lowest < coverage(cs.load(tmp_path / "adapted"), new) < 0.93


def test_label_shift():
    def handicapped(outputs):
        return cs.Outputs(outputs.logits - 4 * np.eye(8)[0], labels=outputs.labels)

    calibration = cs.calibrate(handicapped(world(5000, 0)), allow_empty=True)
    new = handicapped(world(5000, 1, mix=[0.65] + [0.05] * 7))
    assert coverage(calibration, new) < 0.8
    assert coverage(calibration.adapt(new, method="label-shift"), new) == pytest.approx(0.9, abs=0.025)
