"""The experiments of the WQLCP paper: Table 1, Figures 1, 2 and 4, the calibration's size, and the failures.

Without --val, sets from $COVERSET_DATA stand in for ImageNet's.
"""

import argparse
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import data, print_table
from imagenet_layouts import classes_for
from matplotlib.figure import Figure
from scipy.special import softmax
from wqlcp_data import BACKBONES, losses_of, outputs_of, published, stand_ins

import coverset as cs
from coverset.report.style import BLUE, VERMILION, save_figure
from coverset.storage.legends import CLASS_COLOURS

ALPHA, BETA, BETAS = 0.1, 1.2, (0.1, 0.5, 1.2, 4.0)
ENCODERS = {"RN-VAE": "resnet", "ViT-VAE": "vit"}
# The score, the adapter and the VAE.
METHODS = {
    "naive": ("naive", None, None),
    "THR": ("lac", None, None),
    "APS": ("aps", None, None),
    "RAPS": ("raps", None, None),
    "WCP": ("lac", "wcp", None),
    "SSCP": ("lac", "sscp", "ViT-VAE"),
    **{f"{how.upper()}, {vae}": ("lac", how, vae) for how in ("rlscp", "wqlcp") for vae in ENCODERS},
    "coverset's default": ("lac", "auto", None),
}
DOGS = range(151, 269)


def sets_for(outputs, name, score, adapter, losses=None, rows=slice(None)):
    """The sets of one test set. ImageNet-R and -A are calibrated and judged on their 200 classes alone."""
    classes, sides = classes_for(name, outputs[name].labels), []
    for side in ("calibration", name):
        own = outputs[side]
        signals = own.signals | ({"reconstruction": losses[side]} if losses else {})
        part = replace(own, signals=signals)[np.isin(own.labels, classes)]
        labels = np.searchsorted(classes, part.labels)
        sides.append(
            cs.Outputs(part.logits[:, classes], labels=labels, signals=part.signals, classes=classes)
        )
    calibration = cs.calibrate(sides[0][rows], alpha=ALPHA, score=score, allow_empty=True)
    return (calibration.adapt(sides[1], method=adapter) if adapter else calibration).predict(sides[1])


def measured(*arguments, **options):
    found = cs.evaluate(sets_for(*arguments, **options))
    return found.coverage, found.mean_size


def cell(coverage, size):
    return f"{coverage:.3f} / {size:.{1 if size >= 10 else 2}f}"


def panels(count):
    figure = Figure(figsize=(4.6 * count, 3.4), layout="constrained")
    for axes in (row := figure.subplots(1, count)):
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def target_line(axes):
    axes.axhline(1 - ALPHA, color="black", linestyle="--", linewidth=1)


def figure_1(table, backbones, titles):
    """Plain sets lose their coverage under shift, whatever the backbone."""
    figure, row = panels(3)
    width, drawn = (
        0.8 / len(backbones),
        (("THR", 0, "coverage, THR"), ("THR", 1, "mean size, THR"), ("APS", 1, "mean size, APS")),
    )
    for axes, (method, column, label) in zip(row, drawn, strict=True):
        for place, backbone in enumerate(backbones):
            heights = [each[column] for each in table[method, backbone]]
            places = np.arange(len(titles)) + (place + 0.5) * width - 0.4
            axes.bar(places, heights, width, color=CLASS_COLOURS[place], label=backbone)
        axes.set(ylabel=label, xticks=range(len(titles)), xticklabels=titles)
    target_line(row[0])
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def figure_2(outputs, losses, names, titles, backbone):
    """Does the reconstruction loss rise as the true class's probability falls?"""
    figure, (left, right) = panels(2)
    for place, (vae, colour) in enumerate(zip(losses, (BLUE, VERMILION), strict=True)):
        means = [losses[vae][name].mean() / losses[vae]["calibration"].mean() for name in names]
        left.bar(np.arange(len(names)) + 0.4 * place - 0.2, means, 0.4, color=colour, label=vae)
    left.set(
        ylabel="reconstruction loss over the calibration's", xticks=range(len(names)), xticklabels=titles
    )
    left.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    sides = [sets_for(outputs, name, "lac", None).outputs for name in names]
    right.bar(
        titles, [softmax(s.logits, axis=1)[np.arange(len(s)), s.labels].mean() for s in sides], color=BLUE
    )
    right.set(ylabel=f"true class's mean probability, {backbone}")
    return figure


def beta_ablation(outputs, names, titles, losses_at):
    found = [[measured(outputs, name, "lac", "wqlcp", each) for name in names] for each in losses_at.values()]
    errors, divergences = (
        [float(np.mean(each[key])) for each in losses_at.values()] for key in ("calibration", "kl")
    )
    rows = [
        [f"{beta:g}", error, divergence, *(cell(*each) for each in row)]
        for beta, error, divergence, row in zip(losses_at, errors, divergences, found, strict=True)
    ]
    print_table("Beta, for WQLCP with the ViT-VAE", ["beta", "squared error", "KL", *titles], rows)
    figure, (left, right) = panels(2)
    left.plot(divergences, errors, "-o", color=BLUE)
    for beta, place in zip(losses_at, zip(divergences, errors, strict=True), strict=True):
        left.annotate(f"{beta:g}", place, xytext=(5, 3), textcoords="offset points")
    left.set(xlabel="KL divergence, by beta", ylabel="squared error")
    for place, title in enumerate(titles):
        coverages = [row[place][0] for row in found]
        right.plot(
            list(losses_at), coverages, marker="os^D"[place], color=CLASS_COLOURS[place + 1], label=title
        )
    target_line(right)
    right.set(xlabel="beta", ylabel="coverage")
    right.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def size_ablation(outputs, names, titles, losses):
    rows = []
    for share in (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1):
        rows.append([round(share * len(outputs["calibration"]))])
        for name in names:
            usable = np.isin(outputs["calibration"].labels, classes_for(name, outputs[name].labels)).sum()
            draws = (
                np.random.default_rng(seed).permutation(usable)[: max(1, round(share * usable))]
                for seed in range(40)
            )
            coverages, sizes = np.transpose(
                [measured(outputs, name, "lac", "wqlcp", losses, each) for each in draws]
            )
            rows[-1].append(f"{coverages.mean():.3f} ± {coverages.std():.3f} / {np.median(sizes):.2f}")
    print_table(
        "Calibration images: mean coverage, its spread, and median size over 40 draws",
        ["images", *titles],
        rows,
    )


def failures(outputs, names, titles, losses):
    usual, rows = losses["calibration"], []
    for name, title in zip(names, titles, strict=True):
        sets = sets_for(outputs, name, "lac", "wqlcp", losses)
        covered, sizes = sets.mask[np.arange(len(sets)), sets.labels], sets.sizes
        high, dogs = losses[name] > usual.mean() + 3 * usual.std(), np.isin(outputs[name].labels, DOGS)
        rows.append(
            [
                title,
                f"{high.sum()} ({high.mean():.1%})",
                f"{covered[high].mean():.2f} / {covered[~high].mean():.2f}" if 0 < high.mean() < 1 else "-",
                f"{np.mean(sizes > 15):.1%}",
                f"{sizes[dogs].mean():.2f} / {sizes[~dogs].mean():.2f}" if 0 < dogs.mean() < 1 else "-",
            ]
        )
    header = [
        "set",
        "images with a loss past 3 sigma",
        "their coverage / others'",
        "sets over 15",
        "size: dogs / others",
    ]
    print_table("Failures of WQLCP with the ViT-VAE", header, rows)


def arguments(given):
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("val", "V2", "R", "A"):
        parser.add_argument(f"--{name.lower()}", dest=name, type=Path, help=f"the folder of ImageNet {name}")
    parser.add_argument("--train", type=Path, help="images for the VAEs: ImageNet's training set, with --val")
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    preset = "paper" if torch.cuda.is_available() else "quick"
    parser.add_argument("--preset", choices=("paper", "quick"), default=preset, help="of the two main VAEs")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    found = parser.parse_args(given)
    if bool(found.val) != bool(found.train) or (not found.val and (found.V2 or found.R or found.A)):
        parser.error("ImageNet's own sets need both --val and --train")
    return found


def main(given=None):
    given = arguments(given)
    sets = published(given.val, V2=given.V2, R=given.R, A=given.A) if given.val else stand_ins()
    names, training = list(sets)[1:], given.train or data("pacs/photo")
    titles = names if given.val else [name if name == "val" else f"like {name}" for name in names]
    outputs = {}
    for backbone in given.backbones:
        try:
            outputs[backbone] = outputs_of(backbone, sets)
        except cs.CoversetError as error:
            print(f"{backbone} is left out. {error}")
    if not outputs:
        sys.exit("No backbone could be run.")
    losses = {
        vae: losses_of(encoder, given.preset, BETA, training, sets) for vae, encoder in ENCODERS.items()
    }
    print_table("Images", list(sets), [[len(each.labels) for each in sets.values()]])
    table = {
        (method, backbone): [measured(own, name, score, adapter, losses.get(vae)) for name in names]
        for method, (score, adapter, vae) in METHODS.items()
        for backbone, own in outputs.items()
    }
    rows = [[*key, *(cell(*each) for each in row)] for key, row in table.items()]
    print_table("Table 1: coverage / mean size", ["method", "backbone", *titles], rows)

    backbone = "ViT-B" if "ViT-B" in outputs else next(iter(outputs))
    print(f"\nThe rest is for {backbone}.")
    losses_at = {beta: losses_of("vit", "quick", beta, training, sets) for beta in BETAS}
    figures = {
        1: figure_1(table, list(outputs), titles),
        2: figure_2(outputs[backbone], losses, names, titles, backbone),
        4: beta_ablation(outputs[backbone], names, titles, losses_at),
    }
    size_ablation(outputs[backbone], names, titles, losses["ViT-VAE"])
    failures(outputs[backbone], names, titles, losses["ViT-VAE"])
    given.figures.mkdir(parents=True, exist_ok=True)
    for number, figure in figures.items():
        save_figure(figure, given.figures / f"wqlcp-{number}.png")


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.CoversetWarning)  # the table shows what they warn of
    main()
