import numpy as np
import pytest
import torch
from helpers import classified, softmax, tiles
from small_models import tile_model

import coverset as cs

LOGITS, LABELS = classified(300)
LOSSES = np.random.default_rng(1).gamma(4, size=300)


def outputs(rows, factor=1.0):
    return cs.Outputs(LOGITS[rows], labels=LABELS[rows], signals={"reconstruction": factor * LOSSES[rows]})


@pytest.mark.parametrize("method", ["rlscp", "wqlcp"])
def test_against_the_equations(method):
    old, new = outputs(slice(200)), outputs(slice(200, None), 3)
    calibration = cs.calibrate(old, allow_empty=True)
    before, after = old.signals["reconstruction"], new.signals["reconstruction"]
    scale = np.quantile(after, 0.9) / np.quantile(before, 0.9)
    weights = [before / loss if method == "wqlcp" else None for loss in after]
    limits = np.array([cs.threshold(calibration.scores, 0.1, weights=each) for each in weights])
    adapted = calibration.adapt(new, method=method)
    sets = adapted.predict(new)
    assert np.array_equal(sets.mask, softmax(new.logits) * scale >= np.exp(-limits)[:, None])
    assert sets.guarantee.kind == "estimated"
    assert adapted.adaptation.diagnostics["severity"] == pytest.approx(after.mean() / before.mean())


def test_the_units_of_the_loss_do_not_matter():
    masks = [
        cs.calibrate(outputs(slice(200), unit)).adapt(new, method="wqlcp").predict(new).mask
        for unit in (1e-9, 1e6)
        for new in [outputs(slice(200, None), 2 * unit)]
    ]
    assert np.array_equal(*masks)


def test_a_lower_loss_leaves_rlscp_plain():
    calibration, new = cs.calibrate(outputs(slice(200))), outputs(slice(200, None), 0.5)
    assert np.array_equal(
        calibration.adapt(new, method="rlscp").predict(new).mask, calibration.predict(new).mask
    )


def test_without_a_vae():
    with pytest.raises(cs.CoversetError, match="train-vae"):
        cs.calibrate(LOGITS, LABELS).adapt(LOGITS, method="wqlcp")


def test_a_vae_on_larger_images_than_the_classifiers_gets_smaller_batches():
    class Loss(torch.nn.Module):
        def forward(self, images):
            seen.append(len(images))
            return images.mean(dim=(1, 2, 3))[:, None]

    seen, vae = [], cs.Model(Loss(), bands="rgb", size=224, device="cpu")
    vae.role = "vae"
    assert cs.infer(tile_model(), tiles(40)[0], vae=vae).signals["reconstruction"].shape == (40,)
    assert max(seen) == 8
