"""Coverage and accuracy under shift, without labels: python benchmarks/shift.py [PART ...]

The parts are held_out, design, ablation, published, variants, small_batches, alarms and models. The new images'
labels only score. The default's constants were tuned on the design sources alone.
"""

import sys
import warnings
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
from common import print_table
from shift_batches import calibration_for, cases
from shift_data import (
    DESIGN,
    HELD_OUT,
    outputs_for,
    rehearsal_for,
    shifts,
    tuned_outputs,
    with_reconstruction,
)

import coverset as cs
from coverset.core.signals import Signals
from coverset.shift import constants, payoff

ALPHA = 0.1
SHIFTED = ("natural", "corruption", "partial")
UNSHIFTED = ("none", "class mix", "two classes", "one class")
DEFAULTS = ("default, bare logits", "default, no witness", "default")
ENOUGH_IMAGES = 200


def oracle_size(calibration, new):
    """The mean size at the one threshold that covers 1 - alpha of this very batch."""
    scores = calibration.all_scores(new)
    return (scores <= np.quantile(scores[np.arange(len(new)), new.labels], 1 - ALPHA)).sum() / len(new)


@cache
def bare(calibration):
    signals = Signals.of({name: calibration.signals[name] for name in ("top", "top_neg_log_prob")})
    return replace(calibration, signals=signals)


@cache
def rehearsed(calibration, name, model):
    return payoff.rehearsed(calibration, rehearsal_for(name, model))


def sets_of(method, case):
    calibration, new = case.calibration, case.new
    if method == "plain":
        return calibration.predict(new)
    if "bare logits" in method:
        calibration, new = bare(calibration), replace(new, signals={}, witness=None)
    if "no witness" in method:
        new = replace(new, witness=None)
    if "rehearsed" in method:
        calibration = rehearsed(calibration, case.source, case.model)
    return calibration.adapt(new, method="auto" if "default" in method else method).predict(new)


def scored(case, sets):
    """The coverage, the size over the oracle's or else over the plain sets', and the number of images."""
    found = cs.evaluate(sets)
    plain = case.calibration.predict(case.new).sizes.mean()
    unit = oracle_size(case.calibration, case.new) if case.kind in SHIFTED else plain
    return found.coverage, max(found.mean_size, 0.01) / unit, len(sets)


def mean_and_error(values):
    return f"{np.mean(values):.3f} ± {np.std(values) / np.sqrt(len(values)):.3f}"


def geometric_mean(values):
    return f"{np.exp(np.log(values).mean()):.2f}"


def report(title, results):
    """`results` maps a method and a kind of shift to what `scored` gave for each batch."""
    methods = list(dict.fromkeys(method for method, _ in results))
    for kind in [kind for kind in SHIFTED if (methods[0], kind) in results]:
        rows = []
        for method in methods:
            coverage, size, images = np.transpose(results[method, kind])
            large = coverage[images >= ENOUGH_IMAGES]
            gap = mean_and_error(np.abs(coverage - 1 + ALPHA))
            rows.append(
                [
                    method,
                    gap,
                    coverage.mean(),
                    f"{large.min():.2f}",
                    (large < 0.8).sum(),
                    geometric_mean(size),
                ]
            )
        header = ["method", "gap", "coverage", f"worst of {len(large)} large", "under 0.8", "size / oracle's"]
        print_table(f"{title}: {len(coverage)} {kind} shifts", header, rows)
    if kinds := [kind for kind in UNSHIFTED if (methods[0], kind) in results]:
        cells = {key: np.transpose(found) for key, found in results.items()}
        rows = [
            [
                method,
                *(f"{cells[method, k][0].mean():.3f}, {geometric_mean(cells[method, k][1])}" for k in kinds),
            ]
            for method in methods
        ]
        print_table(f"{title}: coverage, and size / plain sets'", ["method", *kinds], rows)


def by_atc(case):
    """Average thresholded confidence (Garg et al. 2022): the share as confident as the calibration's accurate share."""
    calibration = case.calibration
    limit = np.quantile(calibration.signals.top_neg_log_prob, calibration.accuracy)
    return np.mean(calibration.signals_of(case.new).top_neg_log_prob <= limit)


def report_accuracy(title, errors):
    """`errors` maps a method and a kind to each batch's error, whether its range held, and that range's width."""
    rows = [
        [method, kind, *np.abs(found).mean(axis=0)]
        for (method, kind), found in sorted(errors.items(), key=str)
    ]
    print_table(f"{title}: accuracy without labels", ["method", "shift", "error", "in range", "width"], rows)


def compare(title, chosen, methods):
    results, errors = {}, {}
    for case in chosen:
        truth = np.mean(case.new.logits.argmax(axis=1) == case.new.labels)
        kind = case.kind if case.kind in SHIFTED else "unshifted"
        errors.setdefault(("ATC", kind), []).append((by_atc(case) - truth, np.nan, np.nan))
        for method in methods:
            sets = sets_of(method, case)
            results.setdefault((method, case.kind), []).append(scored(case, sets))
            if found := sets.estimated_accuracy:
                figures = (found.value - truth, found.low <= truth <= found.high, found.high - found.low)
                errors.setdefault((method, kind), []).append(figures)
    report(title, results)
    report_accuracy(title, errors)


def held_out():
    compare("Held-out sources", cases(HELD_OUT), ("plain", "qtc", *DEFAULTS))


def design():
    compare("Design sources", cases(DESIGN), ("plain", "qtc", *DEFAULTS))


def ablation():
    """Each step of the default is switched off in turn, and rehearsal is switched on."""
    changes = {
        "default": {},
        "default, all taken for class mix": {"DAMAGE": (1e8, 1e9), "FAR": (1e8, 1e9)},
        "default, all taken for damage": {"FAR": (-2, -1)},
        "default, blind to lost confidence": {"CONFIDENCE_POWERS": (0, 0)},
        "default, blind to disagreement": {"AGREEMENT_POWER": 0},
        "default, no witness": {},
        "default, no witness, rehearsed": {},
    }
    results = {}
    for case in cases(DESIGN):
        for method, changed in changes.items():
            with patch.dict(vars(constants), changed):
                results.setdefault((method, case.kind), []).append(scored(case, sets_of(method, case)))
    report("Ablation", results)


def published():
    """Every published method, on the two held-out sources that have a VAE of their own."""

    @cache
    def with_vae(name, model):
        outputs = with_reconstruction(outputs_for(name, model, "calibration"), name, "calibration")
        plain = cs.calibrate(outputs, allow_empty=True)
        return replace(calibration_for(name, model), signals=plain.signals, vae=plain.vae)

    chosen = [
        replace(
            case,
            calibration=with_vae(case.source, case.model),
            new=with_reconstruction(case.new, case.source, case.shift),
        )
        for case in cases(["aid", "art"])
        if case.kind in ("natural", "corruption")
    ]
    methods = ("plain", "rlscp", "wqlcp", "wcp", "sscp", "ecp", "qtc", "label-shift", "default")
    compare("Published methods", chosen, methods)


def variants():
    few_classes = ["aid", "art", "south-east"]
    compare("APS", cases(few_classes, score="aps"), ("plain", "qtc", "default"))
    compare("By class", cases(few_classes, by="class"), ("plain", "qtc", "default"))


def small_batches(sources=HELD_OUT):
    """The first 200 images of each natural shift, cut into batches: each by itself, or pooled in a stream."""
    results = {}
    for case in cases(sources):
        if case.kind != "natural" or len(case.new) < ENOUGH_IMAGES:
            continue
        rows = case.new.witness.rows[:ENOUGH_IMAGES]
        whole = replace(case, new=replace(case.new[rows], ids=None))
        for size, streamed in ((10, False), (10, True), (40, False), (ENOUGH_IMAGES, False)):
            predictor = cs.Predictor(
                case.calibration, stream=cs.Stream(case.calibration) if streamed else None
            )
            parts = [
                predictor.predict(whole.new[start : start + size]) for start in range(0, len(rows), size)
            ]
            sets = replace(
                whole.calibration.predict(whole.new), mask=np.vstack([part.mask for part in parts])
            )
            method = f"batches of {size}" + ", in a stream" * streamed
            results.setdefault((method, "natural"), []).append(scored(whole, sets))
    report("Small batches", results)


def alarms(repeats=100):
    """Random splits of unshifted images."""
    fired, growth = [], []
    for name, source in DESIGN.items():
        for number, model in enumerate(source.models):
            pool = outputs_for(name, model, "calibration")
            for seed in range(repeats):
                old, new = np.array_split(np.random.default_rng([number, seed]).permutation(len(pool)), 2)
                calibration = cs.calibrate(pool[old], allow_empty=True, seed=seed)
                sets = cs.Predictor(calibration).predict(pool[new])
                fired.append(sets.shift.found)
                growth.append(sets.sizes.mean() / calibration.predict(pool[new]).sizes.mean())
    header = ["batches", "false alarms", "size / plain sets'"]
    print_table("Without shift", header, [[len(fired), mean_and_error(fired), np.mean(growth)]])


def models():
    """Adapting the fine-tuned ResNet-18 itself, against EaCP."""
    results = {}
    for name in ("aid", "art"):
        plain = calibration_for(name, "cnn")
        calibration = payoff.rehearsed(plain, rehearsal_for(name, "cnn"), rehearsal_for(name, "cnn", True))
        for case in cases([name]):
            if case.model != "cnn" or (case.shift, case.kind) not in shifts(name) or case.kind == "none":
                continue
            aligned = replace(tuned_outputs(name, "cnn", case.shift, "statistics"), witness=case.new.witness)
            changed = payoff.images_changed(calibration, case.new)
            pays = changed and payoff.pays(calibration, calibration.rehearsal, case.new, aligned)
            runs = {
                "eacp": tuned_outputs(name, "cnn", case.shift, "entropy"),
                "default": case.new,
                "default, model adapted": aligned if pays else case.new,
            }
            for method, new in runs.items():
                sets = sets_of(method, replace(case, calibration=calibration, new=new))
                results.setdefault((method, case.kind), []).append(scored(case, sets))
    report("Adapted models", results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    every = (held_out, design, ablation, published, variants, small_batches, alarms, models)
    parts = {part.__name__: part for part in every}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
