"""The experiment of "Class-Conditional Robust Conformal Prediction for Structured Perturbations".

A ResNet-50 on five UC Merced classes, of which three get a fault of l2 norm delta in the red band.
"""

import argparse
from pathlib import Path

import numpy as np
from common import CACHE, cached, files, print_table, thumbnails
from matplotlib.figure import Figure

import coverset as cs
from coverset.certified.rules import Rule, replay
from coverset.certified.smoothing import Smoother
from coverset.core.partition import divide
from coverset.data.sources import open_source
from coverset.execution.inference import reader_for
from coverset.execution.seeds import Seeds
from coverset.report.style import BLUE, save_figure
from coverset.storage.legends import CLASS_COLOURS

CLASSES = ("agricultural", "airplane", "baseballdiamond", "beach", "buildings")
PERTURBED = np.array([True, True, False, False, True])
DELTAS, SIGMAS = (0, 0.125, 0.25, 0.5), (0.0625, 0.125, 0.25, 0.5, 1.0, 2.0)
METHODS = {"class-conditional RSCP": "rscp", "global RSCP": "rscp-global", "vote certificate": "votes"}
ALPHA, SPLITS, TRAINING, CALIBRATION = 0.1, 1000, 40, 40


def by_class(labels, count, rng):
    """A mask of `count` random images of each class."""
    chosen = [rng.permutation(np.flatnonzero(labels == label))[:count] for label in np.unique(labels)]
    return np.isin(np.arange(len(labels)), np.concatenate(chosen))


def model_and_pool(size):
    """Only training images are augmented, after the split. Copies of one image would not be exchangeable."""
    paths, names = files("ucmerced")
    rows = np.flatnonzero(np.isin(names, CLASSES))
    images, labels = thumbnails([paths[row] for row in rows], size), np.searchsorted(CLASSES, names[rows])
    training, path = by_class(labels, TRAINING, np.random.default_rng(0)), CACHE / f"five-{size}.safetensors"
    if not path.exists():
        recipe = {"epochs": 30, "batch_size": 32, "learning_rate": 1e-3, "augment": "overhead"}
        cs.train(
            images[training],
            labels=labels[training],
            architecture="timm:resnet50.a1_in1k",
            image_bands="rgb",
            output=path,
            **recipe,
        )
    return cs.load_model(path), images[~training] / np.float32(255), labels[~training]


def noisy_scores(model, images, labels, sigma, bands, draws):
    """Scores (deltas, n, draws, classes), with a fault in a random direction on the perturbed classes."""

    def scores(batch, seed):
        noise = cs.Noise(sigma=sigma, bands=bands)
        smoother = Smoother(model, reader_for(model, open_source(batch)), noise, 3, "logits", Seeds(seed))
        rows = np.arange(len(batch))
        return smoother.draws(rows, np.zeros_like(rows), draws, draws, "Drawing").of_all

    def compute():
        found, rows = np.repeat(scores(images, 0)[None], len(DELTAS), axis=0), PERTURBED[labels]
        for place, delta in enumerate(DELTAS[1:], 1):
            faulty, fault = images[rows], np.random.default_rng(place).normal(size=images[rows, 0].shape)
            faulty[:, 0] += delta * fault / np.linalg.norm(fault, axis=(1, 2), keepdims=True)
            found[place, rows] = scores(faulty, place)
        return {"scores": found}

    return cached(f"five-{images.shape[-1]}-{draws}-{sigma:g}-{'red' if bands else 'all'}", compute)["scores"]


def measure(method, scores, labels, sigma):
    """Coverage, size and how often the class is in other classes' sets, as (3, deltas, classes)."""
    rule, everywhere = Rule.named(method, draws=scores.shape[2]), method == "rscp-global"
    partition, cells = divide(cs.Outputs(np.empty((0, len(CLASSES)))).classes, labels, not everywhere, None)
    found = np.zeros((3, len(DELTAS), len(CLASSES)))
    for split, place in np.ndindex(SPLITS, len(DELTAS)):
        rng, rho = np.random.default_rng(split), DELTAS[place] / sigma
        # Each split votes on other copies. The guarantee is over the noise too, not for one draw of it.
        fit, copies = by_class(labels, CALIBRATION, rng), rng.permutation(scores.shape[2])
        own = scores[0][np.arange(len(labels)), :, labels]
        fitted = rule.fit(own[fit], labels[fit], partition, cells[fit], rho * (PERTURBED | everywhere), ALPHA)
        mask = fitted.decide(replay(scores[place, ~fit][:, copies]), np.zeros((~fit).sum(), dtype=int))[0]
        for label in range(len(CLASSES)):
            ours = labels[~fit] == label
            found[:, place, label] += (
                mask[ours, label].mean(),
                mask[ours].sum(1).mean(),
                mask[~ours, label].mean(),
            )
    return found / SPLITS


def figure_1(results):
    """The paper's figure: each class under the paper's rule, over sigma, with a column for each delta."""
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    grid = figure.subplots(2, len(DELTAS), sharex=True, sharey="row")
    for (row, place), axes in np.ndenumerate(grid):
        for label, name in enumerate(CLASSES):
            axes.plot(
                SIGMAS,
                results["class-conditional RSCP"][:, row, place, label],
                "-o" if PERTURBED[label] else "--s",
                color=CLASS_COLOURS[label + 1],
                markersize=3.5,
                label=name + " (perturbed)" * int(PERTURBED[label]),
            )
        for title, style in (
            ("global RSCP", {"color": "black", "ls": ":"}),
            ("vote certificate", {"color": BLUE, "lw": 5, "alpha": 0.3}),
        ):
            axes.plot(
                SIGMAS, results[title][:, row, place].mean(axis=1), label=f"{title}, all classes", **style
            )
        axes.set_xscale("log", base=2)
        axes.set_xticks(SIGMAS, [f"{sigma:g}".removeprefix("0") for sigma in SIGMAS])
        axes.set(title=f"delta = {DELTAS[place]:g}") if row == 0 else axes.set(xlabel="sigma")
        if row == 0:
            axes.axhline(1 - ALPHA, color="grey", linewidth=0.8, zorder=0)
    grid[0, 0].set_ylabel("coverage")
    grid[1, 0].set_ylabel("mean set size")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="the images' side in pixels")
    parser.add_argument("--draws", type=int, default=64, help="noisy copies of each image, at least 15")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    given = parser.parse_args()
    model, images, labels = model_and_pool(given.size)
    print(f"Accuracy: {np.mean(cs.infer(model, images).logits.argmax(axis=1) == labels):.3f}")
    results = {}  # each (sigmas, 3, deltas, classes)
    for title, method in METHODS.items():
        bands = None if method == "rscp-global" else ["red"]
        results[title] = np.array(
            [
                measure(method, noisy_scores(model, images, labels, s, bands, given.draws), labels, s)
                for s in SIGMAS
            ]
        )
    header = ["delta", "method", *(f"sigma {sigma:g}" for sigma in SIGMAS)]
    for title, cell in {
        "Mean set size, on images of perturbed / unperturbed classes": lambda x: (
            f"{x[1, PERTURBED].mean():.2f} / {x[1, ~PERTURBED].mean():.2f}"
        ),
        "Coverage of the worst class": lambda x: f"{x[0].min():.3f}",
        "How often a perturbed / unperturbed class is kept wrongly": lambda x: (
            f"{x[2, PERTURBED].mean():.2f} / {x[2, ~PERTURBED].mean():.2f}"
        ),
    }.items():
        rows = [
            [f"{delta:g}", method, *map(cell, found[:, :, place])]
            for place, delta in enumerate(DELTAS)
            for method, found in results.items()
        ]
        print_table(title, header, rows)
    given.figures.mkdir(parents=True, exist_ok=True)
    save_figure(figure_1(results), given.figures / "class-conditional-1.png")


if __name__ == "__main__":
    main()
