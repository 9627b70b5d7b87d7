"""Agreement with MAPIE and crepes, and speed on arrays: python benchmarks/arrays.py [agreement] [speed] [growth]

It needs `pip install mapie crepes puncc`, best in an environment of its own.
"""

import contextlib
import math
import subprocess
import sys
import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from common import CACHE, DATA, best_time, print_table
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import coverset as cs
from coverset.cli import main

ALPHA = 0.1


class Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is its output."""

    def fit(self, values, _=None):
        self.classes_, self.n_features_in_ = np.arange(values.shape[1]), values.shape[1]
        return self

    def predict_proba(self, values):
        return values

    def predict(self, values):
        return values.argmax(axis=1)


def mapie(score, old, labels, new, **options):
    fitted = SplitConformalClassifier(Given().fit(old), 1 - ALPHA, conformity_score=score, prefit=True)
    return fitted.conformalize(old, labels).predict_set(new, conformity_score_params=options or None)[1][
        :, :, 0
    ]


def all_scores(name, p):
    """Deterministic scores by their definitions, in float64."""
    p = p.astype(np.float64)
    return -p if name == "lac" else np.array([(row > row[:, None]) @ row + row for row in p])


def oracle(old, labels, new, by_class):
    def limit(own):
        place = math.ceil((len(own) + 1) * (1 - Fraction(str(ALPHA))))
        return np.sort(own)[place - 1] if place <= len(own) else np.inf

    own = old[np.arange(len(old)), labels]
    return new <= ([limit(own[labels == k]) for k in range(old.shape[1])] if by_class else limit(own))


def crepes(old, labels, new, by_class):
    fitted = ConformalClassifier().fit(old[np.arange(len(old)), labels], bins=labels if by_class else None)
    if not by_class:
        return fitted.predict_set(new, confidence=1 - ALPHA, smoothing=False).astype(bool)
    columns = [
        fitted.predict_set(new[:, [k]], np.full(len(new), k), confidence=1 - ALPHA, smoothing=False)
        for k in range(new.shape[1])
    ]
    return np.hstack(columns).astype(bool)


def agreement():
    imagenet = [
        cs.load(CACHE / f"shift-imagenet-cnn-{part}.out") for part in ("calibration", "none")
    ]  # from shift.py
    cifar = np.load(DATA / "cifar10_probabilities.npz")
    data = {
        "CIFAR-10": (*np.split(cifar["probs"].astype(np.float32), 2), cifar["labels"][:5000].astype(int)),
        "ImageNet": (*(softmax(each.logits, axis=1) for each in imagenet), imagenet[0].labels),
    }
    rows = []
    for name, (old, new, labels) in data.items():
        for score, by_class in (("lac", False), ("aps", False), ("lac", True)):
            scores = all_scores(score, old), labels, all_scores(score, new)
            ours = cs.Score(score, randomize=False) if score == "aps" else score
            masks = {
                "coverset": lambda: (
                    cs.calibrate(old, labels, score=ours, by="class" if by_class else None, allow_empty=True)
                    .predict(new)
                    .mask
                ),
                "crepes": lambda: crepes(*scores, by_class),
            }
            if not by_class:
                masks["MAPIE"] = lambda: mapie(
                    score, old, labels, new, **({"include_last_label": False} if score == "aps" else {})
                )
            exact, cells = oracle(*scores, by_class), []
            for library in ("coverset", "crepes", "MAPIE"):
                try:
                    cells.append(
                        int((masks[library]() != exact).any(axis=1).sum()) if library in masks else "-"
                    )
                except ValueError as error:
                    cells.append(f"fails: {str(error)[:50]}")
            rows.append([name, score + " by class" * by_class, len(new), *cells])
    print_table(
        "Sets that differ from the exact oracle's",
        ["data", "score", "sets", "coverset", "crepes", "MAPIE"],
        rows,
    )


def made(n, classes, spread=3.0):
    """Probabilities to calibrate on, their labels, and probabilities to predict."""
    rng = np.random.default_rng(0)
    p = softmax(spread * rng.standard_normal((2 * n, classes), np.float32), axis=1)
    return p[:n], (p[:n].cumsum(axis=1) < rng.random((n, 1))).sum(axis=1).clip(max=classes - 1), p[n:]


def puncc(name, old, labels, new, **options):
    from deel.puncc import classification
    from deel.puncc.api.prediction import IdPredictor

    fitted = getattr(classification, name)(IdPredictor(), train=False, **options)
    fitted.fit(X_calib=old, y_calib=labels)
    return fitted.predict(new, alpha=ALPHA)


def speed():
    peers = {
        "lac": ("MAPIE", lambda *data: mapie("lac", *data)),
        "aps": ("puncc", lambda *data: puncc("APS", *data)),
        "raps": ("puncc", lambda *data: puncc("RAPS", *data, lambd=0.01, k_reg=5)),
    }
    rows = []
    for n, classes, spread, whole in (
        (25_000, 1000, 3, True),
        (25_000, 1000, 0.3, False),
        (1000, 21_000, 3, False),
        (200_000, 2, 3, False),
        (500, 10, 3, False),
    ):
        (old, labels, new), weights = made(n, classes, spread), np.random.default_rng(1).random(n)
        theirs = {
            score: best_time(lambda: peers[score][1](old, labels, new), 2)
            for score in (peers if whole else ["lac", "aps"])
            if classes > 2 or score == "lac"
        }
        jobs = [(score, "", {}) for score in theirs]
        jobs += [
            ("lac", " by class", {"by": "class"}),
            ("aps", " by class", {"by": "class"}),
            ("lac", ", weighted", {"weights": weights}),
        ] * whole
        for score, how, options in jobs:
            again = {"weights": weights} if "weights" in options else {}
            ours = best_time(
                lambda: cs.calibrate(old, labels, score=score, **options).predict(new, **again), 5
            )
            shape = f"{n:,} x {classes:,}" + ", flat" * (spread < 1)
            peer = f"{peers[score][0]} {1000 * theirs[score]:.1f}"
            rows.append(
                [shape, score.upper() + how, f"{1000 * ours:.2f}", peer, f"{theirs[score] / ours:.1f}"]
            )
    calibration = cs.calibrate(old, labels)
    rows.append(
        [
            "one row of 10",
            "LAC, predict",
            f"{1000 * best_time(lambda: calibration.predict(new[:1]), 200):.3f}",
            "-",
            "-",
        ]
    )
    ours, other, usage = (
        best_time(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))
        for arguments in (
            ["-c", "import coverset"],
            ["-c", "import mapie.classification"],
            ["-m", "coverset", "--help"],
        )
    )
    rows.append(["-", "import", f"{1000 * ours:.0f}", f"MAPIE {1000 * other:.0f}", f"{other / ours:.1f}"])
    rows.append(["-", "coverset --help", f"{1000 * usage:.0f}", "-", "-"])
    print_table(
        "Calibrate and predict", ["rows x classes", "work", "coverset, ms", "peer, ms", "times as fast"], rows
    )


def growth():
    """Each feature on some rows and on ten times as many, with the memory that the larger job allocates."""
    results = {}
    for n in (2500, 25_000):
        old, labels, new = made(n, 1000)
        calibration, shifted = cs.calibrate(old, labels), softmax(np.log(new) / 2, axis=1)
        sets, frame = (
            calibration.predict(new),
            pyarrow.table({"label": labels} | {f"p_{k}": old[:, k] for k in range(1000)}),
        )
        pyarrow.csv.write_csv(frame, CACHE / "outputs.csv")
        pyarrow.parquet.write_table(frame, CACHE / "outputs.parquet")
        jobs = {
            "calibrate and predict, APS": lambda: cs.calibrate(old, labels, score="aps").predict(new),
            "score auto": lambda: cs.calibrate(old, labels, score="auto"),
            "by cluster": lambda: cs.calibrate(old, labels, by="cluster"),
            "p-values": lambda: calibration.p_values(new),
            "evaluate": lambda: cs.evaluate(sets, labels).to_dict(),
            "adapt to a shift": lambda: calibration.adapt(shifted),
            "monitor": lambda: cs.Monitor(calibration).observe(new),
            "stream: predict and update": lambda: (stream := cs.Stream(calibration)).update(
                stream.predict(new).ids, labels
            ),
            "write sets as CSV": lambda: cs.write_sets(sets, CACHE / "sets.csv"),
            "command: calibrate from CSV": lambda: main(
                ["calibrate", str(CACHE / "outputs.csv"), "-o", str(CACHE / "a.cal")]
            ),
            "command: calibrate from Parquet": lambda: main(
                ["calibrate", str(CACHE / "outputs.parquet"), "-o", str(CACHE / "a.cal")]
            ),
        }
        for name, job in jobs.items():
            with contextlib.redirect_stdout(None):
                results.setdefault(name, []).append(best_time(job, 2))
    tracemalloc.start()
    jobs["calibrate and predict, APS"]()
    rows = [[name, small, large, f"{large / small:.1f}"] for name, (small, large) in results.items()]
    print_table("Seconds, with 1,000 classes", ["work", "2,500 rows", "25,000 rows", "growth"], rows)
    print(f"\nAPS on 25,000 rows allocates {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at its peak.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for chosen in sys.argv[1:] or ("agreement", "speed", "growth"):
        {"agreement": agreement, "speed": speed, "growth": growth}[chosen]()
