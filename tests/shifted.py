"""Generated outputs, with and without a shift. This needs NumPy alone."""

import numpy as np
import pytest

import coverset as cs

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
