"""Torch models that need no training."""

import torch
from helpers import COLOURS

import coverset as cs


class BandMeans(torch.nn.Module):
    """Its outputs are the bands' means, which shows what reached it."""

    def forward(self, images):
        return images.mean(dim=(2, 3))


def linear(weights):
    """A linear classifier with `weights` (classes, bands, h, w)."""
    layer = torch.nn.Linear(weights[0].size, len(weights), bias=False)
    layer.weight.data = torch.tensor(weights.reshape(len(weights), -1), dtype=torch.float32)
    return torch.nn.Sequential(torch.nn.Flatten(), layer).eval()


def nearest_colour():
    """A classifier of `tiles` that needs no training."""
    colours = torch.tensor(list(COLOURS.values())) / 255
    head = torch.nn.Linear(3, 3)
    head.weight.data, head.bias.data = 60 * colours, -30 * colours.square().sum(dim=1)
    return torch.nn.Sequential(BandMeans(), head).eval()


def tile_model():
    return cs.Model(nearest_colour(), classes=list(COLOURS), bands="rgb")


def tiny_witness():
    """Its embedding is the image itself, at 8 x 8 pixels."""
    return cs.Model(torch.nn.Flatten(), size=8, fit="squash")
