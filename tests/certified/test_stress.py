import numpy as np
import pytest
import torch
from helpers import COLOURS, tiles
from known_faults import MODEL, OFFSET, TILE_MODEL, sample, worst
from small_models import nearest_colour
from torch import nn

import coverset as cs


@pytest.mark.parametrize("kind", ["l2", "offset", "gain", "stripes", "region"])
def test_the_attack_finds_the_worst_fault(kind):
    region = (0, 1, 2, 2) if kind == "region" else None
    threat = cs.Threat(kind=kind, bands=["nir"], region=region, radius={"low": 0.15, "high": 0.1})
    rng = np.random.default_rng(3)
    (images, labels), (new, truth) = sample(400, rng), sample(400, rng)
    cert = cs.certify(MODEL, images, threat, labels=labels, sigma=0.15, allow_empty=True, seed=0)
    result = cs.stress(cert, MODEL, new, labels=truth, steps=4, copies=2, seed=0)
    expected = cs.evaluate(cert.plain.predict(cs.infer(MODEL, worst(new, truth, threat))), truth).coverage
    assert result.plain["attack"].coverage == pytest.approx(expected, abs=0.005)
    assert result.plain["attack"].coverage < result.plain["random"].coverage
    assert 0.85 < result.certified["attack"].coverage < result.certified["clean"].coverage


def test_a_fault_reaches_the_model_as_an_8_bit_file_would_hold_it():
    class Recording(nn.Module):
        def forward(self, images):
            seen.append(images.detach().clone())
            return images

    seen = []
    model = cs.Model(nn.Sequential(Recording(), nearest_colour()).eval(), classes=list(COLOURS), bands="rgb")
    images, labels = tiles(90, side=4)
    certificate = cs.certify(model, images, OFFSET.scaled(2), labels=labels, sigma=0.3, seed=0)
    new, truth = tiles(30, seed=1, side=4)
    result = cs.stress(certificate, model, new, labels=truth, steps=2, copies=1, seed=0)

    # Passes without noise are those whose values are all steps of 1/255.
    stored = [batch for batch in seen if torch.allclose(255 * batch, (255 * batch).round(), atol=1e-3)]
    clipped = [batch for batch in stored if (batch[:, 0].amax(dim=(1, 2)) == 0).sum() >= 3]
    assert len(clipped) >= 2
    assert all(batch.min() >= 0 and batch.max() <= 1 + 1e-6 for batch in stored)
    assert result.certified_share["random"] < result.certified_share["clean"]


def test_the_certificates_own_images_are_noticed():
    images, labels = tiles(90, side=4)
    certificate = cs.certify(TILE_MODEL, images, OFFSET, labels=labels, sigma=0.15, seed=0)
    with pytest.warns(cs.CoversetWarning, match="30 of these images are the certificate's own"):
        cs.stress(certificate, TILE_MODEL, images[:30], labels=labels[:30], steps=1, copies=1, seed=0)
