"""Agreement with MAPIE and crepes, and speed on arrays: python benchmarks/arrays.py [agreement] [speed]

It needs `pip install mapie crepes puncc`, best in an environment of its own.
"""

import math
import subprocess
import sys
import warnings
from fractions import Fraction

import numpy as np
from common import CACHE, DATA, best_time, print_table
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import coverset as cs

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


def speed():
    from deel.puncc.api.prediction import IdPredictor
    from deel.puncc.classification import APS, RAPS

    def puncc(kind, old, labels, new, **options):
        fitted = kind(IdPredictor(), train=False, **options)
        fitted.fit(X_calib=old, y_calib=labels)
        return fitted.predict(new, alpha=ALPHA)

    rows = []
    for n, classes in ((25_000, 1000), (500, 10)):
        rng = np.random.default_rng(0)
        p = softmax(3 * rng.standard_normal((2 * n, classes), np.float32), axis=1)
        labels = (np.log(p[:n]) + rng.gumbel(size=(n, classes))).argmax(axis=1)
        old, new, weights = p[:n], p[n:], rng.random(n)
        jobs = [
            ("LAC", {}, "MAPIE", lambda: mapie("lac", old, labels, new)),
            ("LAC by class", {"by": "class"}, "MAPIE (marginal)", lambda: mapie("lac", old, labels, new)),
            (
                "LAC, weighted",
                {"weights": weights},
                "MAPIE (unweighted)",
                lambda: mapie("lac", old, labels, new),
            ),
            ("APS", {"score": "aps"}, "puncc", lambda: puncc(APS, old, labels, new)),
            ("RAPS", {"score": "raps"}, "puncc", lambda: puncc(RAPS, old, labels, new, lambd=0.01, k_reg=5)),
        ]
        for name, options, peer, theirs in jobs:
            again = {"weights": weights} if "weights" in options else {}
            ours = best_time(lambda: cs.calibrate(old, labels, **options).predict(new, **again), 7)
            other = best_time(theirs)
            rows.append(
                [
                    f"{n:,} x {classes:,}",
                    name,
                    f"{1000 * ours:.2f}",
                    f"{peer} {1000 * other:.1f}",
                    f"{other / ours:.1f}",
                ]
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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for chosen in sys.argv[1:] or ("agreement", "speed"):
        {"agreement": agreement, "speed": speed}[chosen]()
