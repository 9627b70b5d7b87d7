"""Test new images for a shift, and adapt a calibration to it without labels.

Importing this package registers its adapters.
"""

from coverset.shift import baselines, default

__all__ = ["baselines", "default"]
