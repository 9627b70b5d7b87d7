"""The classifiers that coverset trains: any of timm's, or a small CNN."""

from itertools import pairwise

import timm
from torch import nn

from coverset.models.timm_models import pretrained_timm, size_option

SMALL = "small"
_SMALL_WIDTHS = (32, 64, 64, 128)


def classifier(
    architecture: str, bands: int, classes: int, size: tuple[int, int], pretrained: bool
) -> nn.Module:
    """A classifier with a new head. `architecture` is "small" or a timm name."""
    if architecture == SMALL:
        return _small_cnn(bands, classes)
    options = size_option(architecture, size)
    options.update(in_chans=bands, num_classes=classes)
    if pretrained:
        return pretrained_timm(architecture, **options)
    return timm.create_model(architecture, **options)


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
