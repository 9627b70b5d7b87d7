import pytest
import timm
import torch
from torch import nn

from coverset.models.fingerprints import fingerprint_of


class Prototypes(nn.Module):
    def __init__(self, weights, kept_as):
        super().__init__()
        if kept_as == "buffer":
            self.register_buffer("weights", weights, persistent=False)
        else:
            self.weights = weights.numpy() if kept_as == "array" else weights

    def forward(self, images):
        return images.mean(dim=(2, 3)) @ torch.as_tensor(self.weights)


@pytest.mark.parametrize("kept_as", ["buffer", "tensor", "array"])
def test_weights_outside_the_state_dict_count(kept_as):
    def fingerprint(factor):
        return fingerprint_of(Prototypes(factor * torch.eye(3), kept_as))

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


def test_what_timm_computes_from_the_architecture_does_not_count():
    layer = timm.layers.BlurPool2d(3)
    assert list(layer.buffers())
    assert fingerprint_of(layer) == fingerprint_of(nn.Identity())
