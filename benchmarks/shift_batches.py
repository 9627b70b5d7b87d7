"""The test batches of benchmarks/shift.py, each with its calibration."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from shift_data import SOURCES, embedding_for, outputs_for, shifts, witnessed

import coverset as cs

PARTLY = ("shot_noise", "fog", "hue")


@dataclass(frozen=True)
class Case:
    source: str
    model: str
    shift: str
    kind: str
    calibration: cs.Calibration
    new: cs.Outputs


@cache
def calibration_for(name, model, score="lac", by=None):
    outputs = witnessed(outputs_for(name, model, "calibration"), embedding_for(name, "calibration"))
    return cs.calibrate(outputs, score=score, by=by, allow_empty=True)


def partly_damaged(name, model, shift):
    """The first third of the images are damaged."""
    damaged, clean = outputs_for(name, model, shift), outputs_for(name, model, "none")

    def mixed(first, rest):
        return np.concatenate([first[: len(first) // 3], rest[len(first) // 3 : len(first)]])

    signals = {key: mixed(values, clean.signals[key]) for key, values in damaged.signals.items()}
    outputs = replace(damaged, logits=mixed(damaged.logits, clean.logits), signals=signals)
    return witnessed(outputs, mixed(embedding_for(name, shift), embedding_for(name, "none")))


def batches_of(name, model):
    """Each batch's shift, kind and outputs. Class mixes are drawn from the unshifted test images."""
    for shift, kind in shifts(name):
        yield shift, kind, witnessed(outputs_for(name, model, shift), embedding_for(name, shift))
    yield from ((shift, "partial", partly_damaged(name, model, shift)) for shift in PARTLY)
    clean = witnessed(outputs_for(name, model, "none"), embedding_for(name, "none"))
    for seed in range(3):
        rng = np.random.default_rng(seed)
        appeal = rng.gamma(0.3, size=len(clean.classes))[clean.labels]
        yield (
            "mix",
            "class mix",
            clean[np.argsort(rng.exponential(size=len(clean)) / appeal)[: len(clean) // 3]],
        )
    if 2 < len(clean.classes) < 30:
        yield from (("one", "one class", clean[clean.labels == label]) for label in (0, 1, 4))
        yield from (("two", "two classes", clean[np.isin(clean.labels, pair)]) for pair in ([0, 2], [1, 3]))


def cases(sources, **options):
    for name in sources:
        for model in SOURCES[name].models:
            calibration = calibration_for(name, model, **options)
            yield from (
                Case(name, model, *each[:2], calibration, each[2]) for each in batches_of(name, model)
            )
