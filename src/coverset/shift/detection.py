"""A permutation test of whether new images are drawn as the calibration images were."""

from typing import Any

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.core.provenance import ModelRecord
from coverset.shift.confidence import top_surprise

FALSE_ALARM_RATE = 0.01
FEWEST_IMAGES = 20
# A random sample of this many from each side keeps the test valid, and its memory flat.
MOST_TESTED = 20_000
_SHUFFLES, _SHUFFLES_AT_ONCE = 299, 20
_ROWS_AT_ONCE = 4096
_EMBEDDING_DIRECTIONS = 256
_BAND_SIGNALS = ("brightness", "contrast", "detail")

Signals = dict[str, np.ndarray]


def scalar_signals(signals: Signals, model: ModelRecord | None) -> Signals:
    """The signals that are one number an image, under the names that users see."""
    found = {"confidence": np.exp(-signals["doubt"].astype(np.float64))}
    if "reconstruction" in signals:
        found["reconstruction loss"] = signals["reconstruction"]
    if "bands" in signals:
        bands = model.preprocessing["bands"] if model else None
        for band, what in np.ndindex(signals["bands"].shape[1:]):
            found[f"{_BAND_SIGNALS[what]} of band {bands[band] if bands else band}"] = signals["bands"][
                :, band, what
            ]
    return found


def shared_signals(calibration: Calibration, new: Outputs) -> tuple[Signals, Signals]:
    """The signals that both sides have, with "top" and "doubt"."""
    after = new.signals | dict(zip(("top", "doubt"), top_surprise(new, calibration.kind), strict=True))
    names = [
        n
        for n, signal in calibration.signals.items()
        if n in after and after[n].shape[1:] == signal.shape[1:]
    ]
    if calibration.vae and new.vae and calibration.vae.fingerprint != new.vae.fingerprint:
        names.remove("reconstruction")
    return {name: calibration.signals[name] for name in names}, {name: after[name] for name in names}


def detect(calibration: Calibration, before: Signals, after: Signals) -> dict[str, Any]:
    """The test's diagnostics, from `shared_signals`. If it finds a shift, they hold "moved".

    That gives each signal that moved, farthest first, with its change in the calibration's spreads.
    """
    if min(len(before["top"]), len(after["top"])) < FEWEST_IMAGES:
        return {"verdict": "too few images", "images_needed": FEWEST_IMAGES}
    rng = np.random.default_rng(calibration.seed)
    p_value, moved = _permutation_test(_sample(before, rng), _sample(after, rng), calibration.model, rng)
    facts = {"p_value": p_value, "false_alarm_rate": FALSE_ALARM_RATE}
    return facts | ({"moved": moved} if moved else {"verdict": "no shift"})


def _sample(signals: Signals, rng: np.random.Generator) -> Signals:
    if (count := len(signals["top"])) <= MOST_TESTED:
        return signals
    rows = np.sort(rng.choice(count, MOST_TESTED, replace=False))
    return {name: signal[rows] for name, signal in signals.items()}


def _permutation_test(
    before: Signals, after: Signals, model: ModelRecord | None, rng: np.random.Generator
) -> tuple[float, dict[str, float]]:
    """Compare the two sides on every signal at once.

    The largest standardised difference is ranked among those of random reassignments of the images, so
    without shift an alarm comes with probability at most `FALSE_ALARM_RATE`, however many signals there are.
    """
    from scipy.stats import rankdata

    both = {name: np.concatenate([before[name], after[name]]) for name in before}
    n, total, scalars = len(before["top"]), len(both["top"]), scalar_signals(both, model)
    ranks = rankdata(np.column_stack(list(scalars.values())), axis=0).astype(np.float32) / total
    blocks = {"": ranks - ranks.mean(axis=0)}
    if "embedding" in both:
        blocks["embedding"] = _directions(both["embedding"], rng)
    features = np.hstack(list(blocks.values()))

    classes = np.unique(both["top"], return_inverse=True)[1]
    smaller = min(n, total - n)
    expected, marks = (
        np.bincount(classes) * smaller / total,
        np.empty((_SHUFFLES_AT_ONCE, total), dtype=np.float32),
    )
    parts, mix = [], []
    for number in range(_SHUFFLES + 1):
        # The first assignment is the true one. Either side will do, and the smaller is quicker to draw.
        rows = (
            rng.choice(total, smaller, replace=False, shuffle=False)
            if number
            else np.arange(smaller) + n * (smaller < n)
        )
        mix.append(((np.bincount(classes[rows], minlength=len(expected)) - expected) ** 2 / expected).sum())
        marks[number % len(marks)] = 0
        marks[number % len(marks), rows] = 1
        if (number + 1) % len(marks) == 0:
            parts.append(marks @ features)
    sums = np.vstack(parts)

    statistics = dict(zip(scalars, np.abs(sums[:, : len(scalars)]).T, strict=True)) | {
        "class mix": np.sqrt(mix)
    }
    if "embedding" in both:
        statistics["embedding"] = np.linalg.norm(sums[:, len(scalars) :], axis=1)
    table = np.column_stack(list(statistics.values()))
    # Quantiles scale each column. Unlike a standard deviation, they are not swamped by the true assignment.
    low, high = np.quantile(table, [0.5, 0.9], axis=0)
    table = (table - low) / np.where(high > low, high - low, np.inf)
    largest = table.max(axis=1)
    p_values = (largest[:, None] >= table[0]).mean(axis=0)
    names = list(statistics)
    moved = [names[place] for place in np.argsort(-table[0]) if p_values[place] <= FALSE_ALARM_RATE]
    return float(p_values.min()), {name: _change(name, scalars, both, n) for name in moved}


def _directions(embedding: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The centred embedding, along a few hundred random directions if it is wider."""
    width = embedding.shape[1]
    basis = np.eye(width, dtype=np.float32)
    if width > _EMBEDDING_DIRECTIONS:
        basis = rng.standard_normal((width, _EMBEDDING_DIRECTIONS), dtype=np.float32)
    parts = np.array_split(embedding, -(-len(embedding) // _ROWS_AT_ONCE))
    projected = np.concatenate([part.astype(np.float32) @ basis for part in parts])
    return projected - projected.mean(axis=0)


def _change(name: str, scalars: Signals, both: Signals, n: int) -> float:
    if name == "class mix":  # the share of images that would have to change class
        width = both["top"].max() + 1
        shares = [np.bincount(side, minlength=width) / len(side) for side in np.split(both["top"], [n])]
        return float(np.abs(shares[1] - shares[0]).sum() / 2)
    before, after = np.split((both | scalars)[name], [n])
    change = after.mean(axis=0, dtype=np.float64) - before.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(before.var(axis=0, dtype=np.float64).sum()) or 1.0
    return float((change if name in scalars else np.linalg.norm(change)) / spread)
