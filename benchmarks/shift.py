"""Coverage under shift, without labels: python benchmarks/shift.py [PART ...]

The parts are methods, held_out, variants, alarms and models. Target labels only score, and the family of
a tested corruption is left out of the rehearsal.
"""

import sys
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
from common import print_table
from shift_data import BACKBONES, HELD_OUT, SOURCES, outputs_for, scenes_for, shifts, tuned_outputs

import coverset as cs
from coverset.core.signals import Signals
from coverset.shift import payoff
from coverset.shift.detection import shift_of

ALPHA = 0.1
RIVALS = ("rlscp", "wqlcp", "wcp", "sscp", "ecp", "qtc", "label-shift")


def setups(sources):
    return [(name, backbone) for name in sources for backbone in BACKBONES]


@cache
def calibration_for(name, backbone, family=None, score="lac", by=None, aligned=False):
    """The calibration, rehearsed on every family but one."""
    plain = cs.calibrate(outputs_for(name, backbone, "calibration"), score=score, by=by, allow_empty=True)
    scenes = [scene for own, scene in scenes_for(name, backbone, aligned) if own != family]
    tuned = [replace(scene, logits=scene.signals["aligned"]) for scene in scenes] if aligned else ()
    return payoff.rehearsed(plain, scenes, tuned)


def conditions(name, backbone):
    """Each test batch with its kind and family. Class mixes are drawn from the unshifted test images."""
    for shift, kind, family in shifts(name):
        yield shift, kind, family, outputs_for(name, backbone, shift)
    clean = outputs_for(name, backbone, "none")
    for seed in range(3):
        rng = np.random.default_rng(seed)
        appeal = rng.gamma(0.3, size=len(clean.classes))[clean.labels]
        yield (
            "mix",
            "class mix",
            None,
            clean[np.argsort(rng.exponential(size=len(clean)) / appeal)[: len(clean) // 3]],
        )
    if len(clean.classes) < 100:
        yield from (
            ("two", "two classes", None, clean[np.isin(clean.labels, pair)]) for pair in ([0, 2], [1, 3])
        )


def oracle_size(calibration, new):
    """The mean size at the one threshold that covers 1 - alpha of this very batch."""
    scores = calibration.all_scores(new)
    return (scores <= np.quantile(scores[np.arange(len(new)), new.labels], 1 - ALPHA)).sum() / len(new)


def sets_of(method, calibration, new):
    if method == "plain":
        return calibration.predict(new)
    if method == "default, bare logits":
        signals = Signals.of({name: calibration.signals[name] for name in ("top", "top_neg_log_prob")})
        calibration, new = replace(calibration, rehearsal=None, signals=signals), replace(new, signals={})
    return calibration.adapt(new, method="auto" if "default" in method else method).predict(new)


def mean_and_error(values, digits=3):
    return f"{np.mean(values):.{digits}f} ± {np.std(values) / np.sqrt(len(values)):.{digits}f}"


def report(title, results):
    """`results` maps a method and a kind of shift to the coverage and the relative size of each batch."""
    methods = list(dict.fromkeys(method for method, _ in results))
    for kind in ("corruption", "natural"):
        rows = []
        for method in methods:
            coverage, size = np.transpose(results[method, kind])
            gaps = (
                mean_and_error(np.abs(coverage - 1 + ALPHA)),
                mean_and_error(np.maximum(0, 1 - ALPHA - coverage)),
            )
            ratio = np.exp(np.log(size).mean())
            rows.append(
                [
                    method,
                    *gaps,
                    f"{coverage.min():.2f}",
                    f"{ratio:.2f} ± {ratio * np.log(size).std() / np.sqrt(len(size)):.2f}",
                ]
            )
        print_table(
            f"{title}: {len(coverage)} {kind} shifts",
            ["method", "gap", "shortfall", "worst coverage", "size / oracle's"],
            rows,
        )
    if kinds := [kind for kind in ("none", "class mix", "two classes") if (methods[0], kind) in results]:
        cells = {
            key: f"{np.mean(found, axis=0)[0]:.3f}, {np.exp(np.log(found).mean(axis=0)[1]):.2f}"
            for key, found in results.items()
        }
        print_table(
            f"{title}: coverage, and size / plain sets'",
            ["method", *kinds],
            [[m, *(cells[m, k] for k in kinds)] for m in methods],
        )


def compare(title, sources, methods, **options):
    results = {}
    for name, backbone in setups(sources):
        for _, kind, family, new in conditions(name, backbone):
            calibration = calibration_for(name, backbone, family, **options)
            shifted = kind in ("corruption", "natural")
            unit = oracle_size(calibration, new) if shifted else calibration.predict(new).sizes.mean()
            for method in methods:
                found = cs.evaluate(sets_of(method, calibration, new))
                results.setdefault((method, kind), []).append(
                    (max(found.coverage, 1e-9), max(found.mean_size, 1e-2) / unit)
                )
    report(title, results)


def methods():
    compare("Design sources", SOURCES, ("plain", *RIVALS, "default, bare logits", "default"))


def held_out():
    compare("Held-out sources", HELD_OUT, ("plain", "qtc", "default, bare logits", "default"))


def variants():
    few_classes = [name for name in SOURCES if name != "imagenet"]
    compare("APS", few_classes, ("plain", "qtc", "default"), score="aps")
    compare("By class", few_classes, ("plain", "qtc", "default"), by="class")


def alarms(repeats=300):
    """Random splits of unshifted images."""
    fired, growth = [], []
    for number, (name, backbone) in enumerate(setups(SOURCES)):
        pool = outputs_for(name, backbone, "calibration")
        for seed in range(repeats):
            old, new = np.array_split(np.random.default_rng([number, seed]).permutation(len(pool)), 2)
            calibration = cs.calibrate(pool[old], allow_empty=True, seed=seed)
            fired.append(shift_of(calibration, pool[new]).found)
            adapted = calibration.adapt(pool[new]) if fired[-1] else calibration
            growth.append(
                adapted.predict(pool[new]).sizes.mean() / calibration.predict(pool[new]).sizes.mean()
            )
    print_table(
        "Without shift",
        ["batches", "false alarms", "size / plain sets'"],
        [[len(fired), mean_and_error(fired), np.mean(growth)]],
    )


def models():
    """Adapting the model. ImageNet's ViT is left out for its cost, and EaCP gets every fourth corruption."""
    ratios, results = {}, {}
    for name, backbone in [setup for setup in setups(SOURCES) if setup != ("imagenet", "vit")]:
        for number, (shift, kind, family) in enumerate(shifts(name)):
            calibration = calibration_for(name, backbone, family, aligned=True)
            plain, aligned = (
                outputs_for(name, backbone, shift),
                tuned_outputs(name, backbone, shift, "statistics"),
            )
            used = payoff.images_changed(calibration, plain) and payoff.pays(
                calibration, calibration.rehearsal, plain, aligned
            )
            unit = oracle_size(calibration, plain)
            ratio = oracle_size(calibration, aligned) / unit
            ratios.setdefault((backbone, kind), []).append((ratio, ratio if used else 1.0, used))
            if kind == "natural" or (kind == "corruption" and number % 4 == list(SOURCES).index(name)):
                runs = {
                    "ecp": plain,
                    "eacp": tuned_outputs(name, backbone, shift, "entropy"),
                    "default": plain,
                    "default, model adapted": aligned if used else plain,
                }
                for method, new in runs.items():
                    found = cs.evaluate(sets_of(method, calibration, new))
                    results.setdefault((method, kind), []).append((found.coverage, found.mean_size / unit))
    ratios |= {
        ("both", kind): ratios["cnn", kind] + ratios["vit", kind] for kind in ("corruption", "natural")
    }
    rows = []
    for (backbone, kind), found in ratios.items():
        always, gated, used = np.transpose(found)
        means = [f"{np.exp(np.log(each).mean()):.2f}" for each in (always, gated)]
        rows.append(
            [
                backbone,
                kind,
                len(found),
                int(used.sum()),
                means[0],
                f"{always.max():.2f}",
                means[1],
                f"{gated.max():.2f}",
            ]
        )
    header = [
        "model",
        "shift",
        "batches",
        "adapted",
        "size if always",
        "worst",
        "size where it pays",
        "worst",
    ]
    print_table("Size at equal coverage, over the unadapted model's", header, rows)
    report("Adapted models", results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (methods, held_out, variants, alarms, models)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
