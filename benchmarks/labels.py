"""What a few labels buy: python benchmarks/labels.py [PART ...]

The parts are recalibration, speed, acceptance and areas. Acceptance needs MAPIE: see docs/performance.md.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from common import best_times, cached, data, print_table
from shift_batches import cases
from shift_data import HELD_OUT

import coverset as cs
from coverset.core.witness_view import WitnessView

FEATURES = {
    "embedding and witness": {},
    "embedding": {"witness": None},
    "logits": {"witness": None, "signals": {}},
}


def recalibration(draws=20):
    """On the held-out natural shifts. The size is over that of calibrating on the same labels alone."""
    found = {}
    for case in cases(HELD_OUT):
        if case.kind != "natural" or len(case.new) < 300:
            continue
        pool = case.new[case.new.witness.rows]
        for count, (name, strip) in ((count, each) for count in (30, 100) for each in FEATURES.items()):
            figures = []
            for seed in range(draws):
                order = np.random.default_rng(seed).permutation(len(pool))
                labelled, new = (
                    replace(pool[rows], **strip) for rows in (order[:count], order[count : count + 200])
                )
                learnt = cs.evaluate(cs.recalibrate(case.calibration, labelled).predict(new))
                plain = cs.calibrate(labelled, allow_empty=True).predict(new)
                figures.append((learnt.coverage, learnt.mean_size, plain.sizes.mean()))
            coverage, size, plain_size = np.mean(figures, axis=0)
            found.setdefault((count, name), []).append((coverage, size / plain_size))
    rows = []
    for (count, name), figures in found.items():
        coverage, ratio = np.transpose(figures)
        rows.append([count, name, coverage.mean(), np.exp(np.log(ratio).mean()), ratio.max()])
    print_table(
        f"Recalibration on {len(ratio)} shifts", ["labels", "from", "coverage", "size", "worst"], rows
    )


def speed():
    def outputs(count, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(100, size=count)
        logits, embedding, witness = (
            (4 * np.eye(100, width)[labels] + rng.normal(size=(count, width))).astype(np.float32)
            for width in (100, 2048, 768)
        )
        view = WitnessView("timm:any", (0, 1, 2), np.arange(count), witness)
        return cs.Outputs(logits, labels=labels, signals={"embedding": embedding}, witness=view)

    old, new = cs.calibrate(outputs(1000, 0)), outputs(10_000, 2)
    learnt = cs.recalibrate(old, outputs(300, 1))
    times = best_times(lambda: old.predict(new), lambda: learnt.predict(new))
    print_table("Seconds for 10,000 outputs of 100 classes", ["plain", "learnt from 300 labels"], [times])


def mapie_limit(confidence, right, max_error):
    """The confidence from which MAPIE's precision control accepts an answer as right."""
    from mapie.risk_control import BinaryClassificationController, precision

    def probabilities(values):
        return np.column_stack([1 - values, values])

    controller = BinaryClassificationController(probabilities, precision, 1 - max_error, confidence_level=0.9)
    controller.calibrate(confidence, right.astype(int))
    return np.inf if controller.best_predict_param is None else controller.best_predict_param


def acceptance(draws=200):
    """Calibration images are drawn with replacement from CIFAR-10's, so all 10,000 give the true error."""
    stored = np.load(data("cifar10_probabilities.npz"))
    probabilities, labels = stored["probs"], stored["labels"]
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    rows = []
    for count, max_error in (
        (300, 0.05),
        (300, 0.02),
        (1000, 0.05),
        (1000, 0.02),
        (1000, 0.01),
        (5000, 0.02),
        (5000, 0.01),
    ):
        figures = []
        for seed in range(draws):
            drawn = np.random.default_rng(seed).integers(len(labels), size=count)
            ours = (
                cs.calibrate(probabilities[drawn], labels[drawn], max_error=max_error)
                .predict(probabilities)
                .accepted
            )
            theirs = confidence >= mapie_limit(confidence[drawn], right[drawn], max_error)
            figures.append(
                [
                    each
                    for kept in (ours, theirs)
                    for each in (kept.mean(), np.sum(kept & ~right) > max_error * kept.sum())
                ]
            )
        rows.append([count, max_error, *np.mean(figures, axis=0)])
    print_table(
        "Accept or review", ["labels", "limit", "accepted", "limit broken", "MAPIE accepted", "broken"], rows
    )


def forest_probabilities():
    """A random forest on the six bands, trained on 100 pixels of each class. Those then count as nodata."""
    from sklearn.ensemble import RandomForestClassifier

    folder = data("north_carolina")
    bands = []
    for path in sorted(folder.glob("lsat7_*.tif")):
        with rasterio.open(path) as raster:
            bands.append(raster.read(1, masked=True).astype(np.float32).filled(np.nan))
    with rasterio.open(folder / "strata.tif") as raster:
        truth = raster.read(1, masked=True).filled(0).astype(int)
    pixels = np.stack(bands, axis=-1)
    valid = np.isfinite(pixels).all(axis=-1) & (truth > 0)
    rng = np.random.default_rng(0)
    training = np.concatenate(
        [rng.permutation(np.flatnonzero(valid & (truth == code)))[:100] for code in range(1, 8)]
    )
    forest = RandomForestClassifier(200, random_state=0).fit(
        pixels.reshape(-1, 6)[training], truth.ravel()[training]
    )
    valid.ravel()[training] = False
    probabilities = np.full((*truth.shape, 7), np.nan, dtype=np.float32)
    probabilities[valid] = forest.predict_proba(pixels[valid])
    return {"probabilities": probabilities.transpose(2, 0, 1), "truth": np.where(valid, truth - 1, -1)}


def areas(draws=400, count=300):
    """Random points on a map of sets of `north_carolina`, against the full reference map."""
    from coverset.assessment.estimates import estimate
    from coverset.assessment.pixels import Pixels
    from coverset.assessment.planning import allocation
    from coverset.assessment.population import Described
    from coverset.assessment.survey import Survey

    found = cached("north-carolina-forest", forest_probabilities)
    probabilities, truth = found["probabilities"], found["truth"].ravel()
    valid = np.flatnonzero(truth >= 0)
    shares = np.bincount(truth[valid]) / len(valid)
    with (
        tempfile.TemporaryDirectory() as folder,
        rasterio.open(data("north_carolina/strata.tif")) as reference,
    ):
        with rasterio.open(
            Path(folder, "p.tif"), "w", **reference.profile | {"count": 7, "dtype": "float32", "nodata": None}
        ) as raster:
            raster.write(probabilities)
        some = np.random.default_rng(1).choice(valid, 1000, replace=False)
        calibration = cs.calibrate(probabilities.reshape(7, -1).T[some], truth[some])
        cs.map_pixels(calibration, Path(folder, "p.tif"), Path(folder, "map.tif"))
        whole = Pixels(Path(folder, "map.tif"))
        totals, every = whole.totals, whole.describe(valid)
    without = replace(totals, covariates=np.empty((0, 0)))
    for design in ("simple", "stratified"):
        held, errors = [], []
        for seed in range(draws):
            order = np.random.default_rng(seed).permutation(len(valid))
            rows = order[:count]
            if design == "stratified":
                counts = allocation(count, totals.shares, totals.counts)
                rows = np.concatenate(
                    [order[every.top[order] == top][:each] for top, each in enumerate(counts)]
                )
            seen = Described(every.top[rows], every.covariates[rows])
            survey = Survey(seen.top, totals.shares)
            helped, plain = (
                estimate(whole.classes, seen, truth[valid[rows]], survey, each, design)
                for each in (totals, without)
            )
            held.append(
                [
                    each.low <= share <= each.high
                    for each, share in zip(helped.shares.values(), shares, strict=True)
                ]
            )
            errors.append(
                [[each.value for each in result.shares.values()] - shares for result in (helped, plain)]
            )
        ours, theirs = np.square(errors).mean(axis=0)
        rows = zip(
            range(1, 8),
            shares,
            totals.shares,
            np.mean(held, axis=0),
            np.sqrt(ours),
            ours / theirs,
            strict=True,
        )
        header = [
            "class",
            "true share",
            "counted",
            "interval holds",
            "error",
            "labels / post-stratification's",
        ]
        print_table(f"Shares from a {design} sample of {count}", header, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (recalibration, speed, acceptance, areas)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
