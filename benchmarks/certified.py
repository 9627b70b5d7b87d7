"""Certified sets on EuroSAT and UC Merced: python benchmarks/certified.py [PART ...]

The parts are sizes, gains, attack and imagenet. Models and noisy passes are cached, so that
every method, radius and split is judged on the same draws.
"""

import sys
from functools import cache

import numpy as np
from common import CACHE, cached, files, print_table, thumbnails

import coverset as cs
from coverset.certified.rules import Rule, replay
from coverset.certified.smoothing import Smoother
from coverset.core.partition import divide
from coverset.data.sources import open_source
from coverset.execution.inference import reader_for
from coverset.execution.seeds import Seeds

ALPHA, SIDE, SPLITS, RATIOS = 0.1, 64, 50, (0.5, 1.0, 2.0)
# Training images, epochs, images left for calibration and test, and the share of those that calibrate.
DATA_SETS = {"eurosat_rgb": (3600, 6, 1400, 5 / 7), "ucmerced": (840, 20, 1259, 0.8)}
ATTACKED = 400
NOISES = {
    "l2": cs.Noise(sigma=0.25),
    "red": cs.Noise(sigma=0.25, bands=["red"]),
    "offset": cs.Noise(sigma=0.15, kind="offset"),
    "gain": cs.Noise(sigma=0.4, kind="gain", bands=["red"]),
    "stripes": cs.Noise(sigma=0.25, kind="stripes", bands=["red"]),
    "region": cs.Noise(sigma=1.0, kind="region", region=(16, 16, 32, 32)),
    "pixels": cs.Noise(sigma=1.1),
    "none": None,
}


@cache
def images_of(name):
    """Training images and labels, and the rest with class indices."""
    paths, labels = files(name)
    images, (train, _, rest, _) = thumbnails(paths, SIDE), DATA_SETS[name]
    indices = np.unique(labels, return_inverse=True)[1]
    return images[:train], indices[:train], images[train : train + rest], indices[train : train + rest]


@cache
def model_for(name, noise):
    path = CACHE / f"{name}-{noise}.safetensors"
    if not path.exists():
        images, labels, _, _ = images_of(name)
        options = {"epochs": DATA_SETS[name][1], "augment": "overhead", "image_bands": "rgb"}
        cs.train(images, labels=labels, noise=NOISES[noise], output=path, **options)
    return cs.load_model(path)


def smoother_for(name, noise):
    model = model_for(name, noise)
    reader = reader_for(model, open_source(images_of(name)[2]))
    return Smoother(model, reader, NOISES[noise], 3, "logits", Seeds(0))


def draws_for(name, noise):
    """Scores (n, copies, classes). An image is never on both sides of a split, so both use the same."""
    labels = images_of(name)[3]
    copies = 512 if noise == "l2" else 32

    def compute():
        draws = smoother_for(name, noise).draws(np.arange(len(labels)), labels, copies, copies, "Drawing")
        return {"scores": draws.of_all}

    return cached(f"{name}-{noise}-draws", compute)["scores"]


def splits_of(name):
    _, _, n, share = DATA_SETS[name]
    for split in range(SPLITS):
        order = np.random.default_rng(split).permutation(n)
        yield order[: round(share * n)], order[round(share * n) :]


def fit(name, rule, scores, rows, rho, by_class=True):
    labels, classes = images_of(name)[3][rows], model_for(name, "none").classes
    partition, cells = divide(classes, labels, by_class, None)
    own = scores[rows, : rule.draws, labels]
    return rule.fit(own, labels, partition, cells, np.broadcast_to(rho, len(classes)), ALPHA)


def measure(name, rule, scores, rho, by_class=True):
    """Mean size, its standard error over splits, and passes, on clean images with empty sets allowed."""
    results = []
    for calibration, test in splits_of(name):
        if rule.method == "rscp+":  # its score transform needs images of its own
            spare, calibration = np.split(calibration, [len(calibration) // 5])
            rule = rule.formula.with_held_out(scores[spare, :16, images_of(name)[3][spare]])
        fitted = fit(name, rule, scores, calibration, rho, by_class)
        mask, _, passes = fitted.decide(replay(scores[test]), np.zeros(len(test), dtype=int))
        results.append((mask.sum(axis=1).mean(), passes.mean()))
    sizes, passes = np.transpose(results)
    return sizes.mean(), sizes.std() / np.sqrt(SPLITS), passes.mean()


def sizes():
    for name in DATA_SETS:
        scores, rows = draws_for(name, "l2"), []
        rules = {method: [Rule.named(method)] for method in ("rscp", "rscp+", "rcp1")}
        rules["bincp, best p"] = [Rule.named("bincp", quantile=p / 10) for p in range(1, 10)]
        rules |= {f"votes, {draws} draws": [Rule.named("votes", draws=draws)] for draws in (32, 64, 128)}
        for label, options in rules.items():
            best = [min(measure(name, rule, scores, rho) for rule in options) for rho in RATIOS]
            passes = " / ".join(f"{result[2]:.1f}" for result in best)
            rows.append([label, options[0].draws, passes, *(f"{m:.2f} ± {e:.2f}" for m, e, _ in best)])
        header = [
            "method",
            "calibration passes",
            "prediction passes",
            *(f"r/sigma {rho:g}" for rho in RATIOS),
        ]
        print_table(f"Mean set size, {name}", header, rows)


def gains():
    rows, votes = [], Rule.named("votes")
    for name in DATA_SETS:
        everywhere, red = draws_for(name, "l2"), draws_for(name, "red")
        some = (np.arange(red.shape[2]) % 3 == 0).astype(float)
        for rho in RATIOS:
            sizes = [
                measure(name, Rule.named("rscp"), everywhere, rho, by_class=False),
                measure(name, votes, everywhere, rho),
                measure(name, votes, red, rho),
                measure(name, votes, red, rho * some),
            ]
            rows.append([name, f"{0.25 * rho:g}", *(f"{size[0]:.2f}" for size in sizes)])
    header = [
        "data",
        "radius",
        "global RSCP",
        "votes, all bands",
        "votes, red",
        "votes, red, every third class",
    ]
    print_table("A narrower threat", header, rows)

    rows, offset = [], 0.02
    pixel_radius = offset * SIDE * np.sqrt(3)
    for name in DATA_SETS:
        as_pixels = min(
            measure(name, votes, draws_for(name, noise), pixel_radius / NOISES[noise].sigma)[0]
            for noise in ("l2", "pixels")
        )
        rho = offset * np.sqrt(3) / NOISES["offset"].sigma
        rows.append(
            [name, f"{as_pixels:.2f}", f"{measure(name, votes, draws_for(name, 'offset'), rho)[0]:.2f}"]
        )
    print_table(f"An offset of {offset} on each band", ["data", "in pixel space", "in offset space"], rows)


def attacked(name, noise):
    """`cs.stress` at a radius of sigma, on images that the certificate has not seen."""
    _, _, images, labels = images_of(name)
    model = model_for(name, noise)
    shape = NOISES[noise]
    # An offset on three bands has the norm of sigma when each band's is this much smaller.
    radius = shape.sigma / np.sqrt(3) if noise == "offset" else shape.sigma
    threat = cs.Threat(kind=shape.kind, bands=shape.bands, region=shape.region, radius=radius)
    options = {"labels": labels[ATTACKED:], "sigma": shape.sigma, "allow_empty": True, "seed": 0}
    certificate = cs.certify(model, images[ATTACKED:], threat, **options)
    result = cs.stress(
        certificate, model, images[:ATTACKED], labels=labels[:ATTACKED], steps=8, copies=2, seed=0
    )
    certified = result.certified["attack"]
    share = result.certified_share["attack"]
    return {"row": [radius, result.plain["attack"].coverage, certified.coverage, certified.mean_size, share]}


def attack():
    rows = [
        [name, noise, *cached(f"{name}-{noise}-stress", lambda: attacked(name, noise))["row"]]
        for name in DATA_SETS
        for noise in ("l2", "offset", "gain", "stripes", "region")
    ]
    header = [
        "data",
        "threat",
        "radius",
        "plain coverage",
        "certificate's",
        "its size",
        "rows marked certified",
    ]
    print_table("Under attack", header, rows)


def imagenet():
    paths, labels = files("imagenet_val")

    def compute():
        model, threat = cs.load_model("timm:resnet18.a1_in1k"), cs.Threat(bands=["red"], radius=0.05)
        points = cs.sweep(model, paths[:800], threat, labels=labels[:800], sigmas=[0.05], by=None, seed=0)
        outputs = cs.infer(model, paths[:800], labels=labels[:800])
        orders = [np.random.default_rng(split).permutation(800) for split in range(20)]
        plain = [cs.evaluate(cs.calibrate(outputs[o[:600]]).predict(outputs[o[600:]])) for o in orders]
        rows = [[0, *np.mean([(each.coverage, each.mean_size) for each in plain], axis=0), 1]]
        return {"rows": rows + [[p.rho, p.coverage, p.mean_size, p.passes] for p in points]}

    header = ["r/sigma (0: plain sets)", "coverage", "size", "passes"]
    print_table("1,000 classes", header, cached("imagenet-certified", compute)["rows"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sizes, gains, attack, imagenet)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
