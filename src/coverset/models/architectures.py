"""The classifiers that coverset trains: any of timm's, a small CNN, or a network of pixels."""

from itertools import pairwise

import timm
from torch import nn

from coverset.models.timm_models import pretrained_timm, size_option

SMALL = "small"
PIXEL = "pixel"
_SMALL_WIDTHS = (32, 64, 64, 128)
_PIXEL_WIDTH = 64


def classifier(
    architecture: str, bands: int, classes: int, size: tuple[int, int], pretrained: bool
) -> nn.Module:
    """A classifier with a new head. `architecture` is "small", "pixel" or a timm name."""
    if architecture == PIXEL:
        return _pixel_network(bands, classes, size)
    if architecture == SMALL:
        return _small_cnn(bands, classes)
    options = size_option(architecture, size)
    options.update(in_chans=bands, num_classes=classes)
    if pretrained:
        return pretrained_timm(architecture, **options)
    return timm.create_model(architecture, **options)


def _pixel_network(bands: int, classes: int, window: tuple[int, int]) -> nn.Module:
    """It pads nothing. So it gives one answer for a window, and the same for each pixel of a whole block."""
    layers: list[nn.Module] = []
    for width, side in ((bands, window), (_PIXEL_WIDTH, (1, 1))):
        layers += [
            nn.Conv2d(width, _PIXEL_WIDTH, side, bias=False),
            nn.BatchNorm2d(_PIXEL_WIDTH),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, nn.Conv2d(_PIXEL_WIDTH, classes, 1))


def _small_cnn(bands: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for depth, (width, next_width) in enumerate(pairwise((bands, *_SMALL_WIDTHS))):
        layers += [
            nn.Conv2d(width, next_width, 3, stride=2 if depth else 1, padding=1, bias=False),
            nn.BatchNorm2d(next_width),
            nn.ReLU(inplace=True),
        ]
    head = nn.Linear(_SMALL_WIDTHS[-1], classes)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
