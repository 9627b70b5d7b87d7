"""ImageNet's validation set, V2, R and A, read in the layouts in which they are published."""

import csv
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.io import loadmat


def wnids(subset="imagenet"):
    """The wnids of "imagenet" in the order of a model's outputs, or of "imagenet_r" or "imagenet_a"."""
    return (files("timm.data") / f"_info/{subset}_synsets.txt").read_text().split()


def labelled(folder):
    """The images under `folder`, and each one's index among the 1,000 classes.

    Folders are named by wnid (R, A, a sorted validation set) or by index (V2). The validation set may also
    be flat, with the development kit or Kaggle's LOC_val_solution.csv in the folder or beside it.
    """
    folder = Path(folder)
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".jpg", ".jpeg", ".png") and not path.name.startswith(".")
    )
    if not paths:
        raise SystemExit(f"{folder} holds no images.")
    index = {name: place for place, wnid in enumerate(wnids()) for name in (wnid, str(place))}
    names = [path.parent.name for path in paths]
    if not index.keys() >= set(names):
        truth = _validation_labels(folder)
        names = [truth.get(path.stem) for path in paths]
    if None in names:
        raise SystemExit(
            f"{paths[names.index(None)]} has no label. Put it in a folder named by wnid or class index, or put "
            f"ILSVRC2012_devkit_t12 or LOC_val_solution.csv in {folder}."
        )
    return paths, np.array([index[name] for name in names])


def _validation_labels(folder):
    for place in (folder, *folder.absolute().parents):
        if (table := place / "LOC_val_solution.csv").exists():
            with table.open(encoding="utf-8-sig") as rows:
                return {row["ImageId"]: row["PredictionString"].split()[0] for row in csv.DictReader(rows)}
        if (kit := place / "ILSVRC2012_devkit_t12" / "data").exists():
            # The kit numbers the classes in an order of its own, which is not the models'.
            synsets = loadmat(kit / "meta.mat", squeeze_me=True)["synsets"]
            wnid = dict(zip(map(int, synsets["ILSVRC2012_ID"]), synsets["WNID"], strict=True))
            numbers = (kit / "ILSVRC2012_validation_ground_truth.txt").read_text().split()
            return {f"ILSVRC2012_val_{line:08}": wnid[int(n)] for line, n in enumerate(numbers, 1)}
    return {}


def classes_for(name, labels):
    """The classes that a set is judged on: ImageNet-R's or -A's 200 if it keeps to them, and otherwise all."""
    if name in ("R", "A"):
        subset = np.flatnonzero(np.isin(wnids(), wnids(f"imagenet_{name.lower()}")))
        if np.isin(labels, subset).all():
            return subset
    return np.arange(1000)
