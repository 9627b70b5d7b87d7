"""Small generated outputs and images. This needs NumPy alone."""

import numpy as np

COLOURS = {"Forest": (40, 130, 50), "River": (50, 90, 170), "Sand": (190, 170, 110)}


def classified(n, classes=5, seed=0, spread=2.0):
    """Logits, and labels drawn from the probabilities that they give."""
    rng = np.random.default_rng(seed)
    logits = (spread * rng.normal(size=(n, classes))).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def tiles(n, seed=0, side=16):
    """uint8 images (n, 3, side, side) whose colour hints at their class, and the class names."""
    rng = np.random.default_rng(seed)
    labels = np.resize(list(COLOURS), n)
    colours = np.array([COLOURS[label] for label in labels]) + rng.normal(0, 30, (n, 3))
    images = colours[:, :, None, None] + rng.normal(0, 8, (n, 3, side, side))
    return images.clip(0, 255).astype(np.uint8), labels
