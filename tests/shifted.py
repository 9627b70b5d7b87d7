"""Generated outputs, with and without a shift. This needs NumPy alone."""

from dataclasses import replace

import numpy as np
import pytest

import coverset as cs
from coverset.core.witness_view import WitnessView

CENTRES = 1.1 * np.eye(8, 12) * 2.5


quiet = pytest.mark.filterwarnings("ignore::coverset.CoversetWarning")


def world(n, seed, fade=1.0, drift=0.0, mix=None):
    """Gaussian classes and their best classifier. A shift fades the signal and pushes all images one way."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(8, n, p=mix)
    embedding = fade * CENTRES[labels] + (0.5 + fade / 2) * rng.normal(size=(n, 12)) + drift * CENTRES[0]
    signals = {"embedding": embedding, "reconstruction": rng.gamma(9, size=n) / fade}
    return cs.Outputs(embedding @ CENTRES.T, labels=labels, signals=signals)


def coverage(calibration, new):
    return cs.evaluate(calibration.predict(new)).coverage


def witnessed(n, seed, fooled=0.0, clarity=4.0):
    """Outputs with a witness's view. The model takes a share of the images for another class, as surely as ever."""
    rng = np.random.default_rng([seed, 1])
    seen = world(n, seed)
    labels = np.where(rng.random(n) < fooled, rng.integers(8, size=n), seen.labels)
    embedding = clarity * np.eye(8, 20)[labels] + rng.normal(size=(n, 20))
    # The reconstruction loss gives the shift away, but says nothing of its harm.
    signals = seen.signals | {"reconstruction": seen.signals.reconstruction + 5 * (fooled > 0)}
    view = WitnessView("timm:any", (0, 1, 2), np.arange(n), embedding.astype(np.float16))
    return replace(seen, labels=labels, signals=signals, witness=view)
