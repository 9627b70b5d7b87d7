"""Agreement with an exact oracle, MAPIE and crepes: python benchmarks/agreement.py"""

import math
import warnings
from fractions import Fraction

import numpy as np
from common import data, files, print_table, stored
from peers import ALPHA, crepes, mapie
from scipy.special import softmax

import coverset as cs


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


def agreement():
    paths, wnids = files("imagenet_val")
    outputs = stored(
        "agreement-imagenet", lambda: cs.infer(cs.load_model("timm:resnet18.a1_in1k"), paths, labels=wnids)
    )
    imagenet = outputs[:650], outputs[650:]
    cifar = np.load(data("cifar10_probabilities.npz"))
    cases = {
        "CIFAR-10": (*np.split(cifar["probs"].astype(np.float32), 2), cifar["labels"][:5000].astype(int)),
        "ImageNet": (*(softmax(each.logits, axis=1) for each in imagenet), imagenet[0].labels),
    }
    rows = []
    for name, (old, new, labels) in cases.items():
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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    agreement()
