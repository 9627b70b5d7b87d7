"""The sources, models and shifts of benchmarks/shift.py, with every model output cached."""

import csv
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from common import CACHE, data, files, stored, thumbnails

import coverset as cs
from coverset.data.sources import open_source
from coverset.execution.inference import reader_for
from coverset.execution.seeds import Seeds
from coverset.shift.corruptions import FAMILIES, corrupt
from coverset.shift.image_rehearsal import MOST_PASSES, read_pool, run_corrupted_batches
from coverset.shift.norm_layers import ALIGNED_IMAGES, align, norm_statistics, read_sample

BACKBONES = {"cnn": "timm:resnet18.a1_in1k", "vit": "timm:vit_small_patch16_224.augreg_in21k_ft_in1k"}
CORRUPTED, NATURAL = 400, 600
STRENGTHS = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Source:
    folder: str
    side: int
    train: int
    calibration: int
    natural: tuple[str, ...]
    vae_folder: str | None = None


SOURCES = {
    "eurosat": Source("eurosat_rgb", 64, 1500, 800, ("east", "north-east", "south-east")),
    "ucmerced": Source("ucmerced", 96, 840, 630, ("aid",)),
    "pacs": Source("pacs/photo", 96, 360, 330, ("pacs/art", "pacs/sketch")),
    # No ImageNet training images are at hand, so this VAE learns from other photos.
    "imagenet": Source("imagenet_val", 227, 0, 650, ("caltech_imagenet",), "pacs/photo"),
}
# These played no part in the design of the default method.
HELD_OUT = {
    "aid": Source("aid", 96, 330, 275, ("ucmerced",)),
    "art": Source("pacs/art", 96, 180, 150, ("pacs/photo", "pacs/sketch")),
}
ALL_SOURCES = SOURCES | HELD_OUT


def located(keep):
    """The EuroSAT tiles whose latitude and longitude pass `keep`."""
    with data("eurosat_locations.csv").open() as table:
        places = {
            row["path"].rpartition("/")[2]: (float(row["lat"]), float(row["lon"]))
            for row in csv.DictReader(table)
        }
    paths, labels = files("eurosat_rgb")
    rows = [row for row, path in enumerate(paths) if keep(*places[path.name])]
    return [paths[row] for row in rows], labels[rows]


REGIONS = {
    "eurosat_rgb": lambda lat, lon: lon < 8,
    "east": lambda lat, lon: lon >= 8,
    "north-east": lambda lat, lon: lon >= 8 and lat >= 52,
    "south-east": lambda lat, lon: lon >= 8 and lat < 45,
}


def listed(folder):
    return located(REGIONS[folder]) if folder in REGIONS else files(folder)


@cache
def parts(name):
    """The images and labels for training, calibration and test."""
    source = ALL_SOURCES[name]
    paths, labels = listed(source.folder)
    edges = [source.train, source.train + source.calibration, source.train + source.calibration + 650]
    images = thumbnails(paths[: edges[-1]], source.side)
    return dict(
        zip(
            ("train", "calibration", "test"),
            zip(np.split(images, edges), np.split(labels, edges), strict=True),
            strict=False,
        )
    )


def shifts(name):
    """Each shift's name, its kind, and the family that rehearsal must leave out."""
    yield "none", "none", None
    for family, members in FAMILIES.items():
        yield from ((how.__name__, "corruption", family) for how in members)
    yield from ((folder, "natural", None) for folder in ALL_SOURCES[name].natural)


def shifted(name, shift):
    """The images and labels of one shift."""
    source, (images, labels) = ALL_SOURCES[name], parts(name)["test"]
    if shift in source.natural:
        paths, labels = listed(shift)
        known = np.flatnonzero(np.isin(labels, parts(name)["train"][1]) | (source.train == 0))[:NATURAL]
        return thumbnails([paths[row] for row in known], source.side), labels[known]
    if shift == "none":
        return images, labels
    number, how = next((i, how) for i, how in enumerate(sum(FAMILIES.values(), ())) if how.__name__ == shift)
    strength = STRENGTHS[(number + list(ALL_SOURCES).index(name)) % len(STRENGTHS)]
    generator = torch.Generator().manual_seed(number)
    batches = torch.from_numpy(images[:CORRUPTED]).split(25)
    spoiled = [
        (255 * corrupt(batch / 255, how, strength, (0, 1), generator)).round().byte() for batch in batches
    ]
    return torch.cat(spoiled).numpy(), labels[:CORRUPTED]


@cache
def model_for(name, backbone):
    if ALL_SOURCES[name].train == 0:
        return cs.load_model(BACKBONES[backbone])
    path = CACHE / f"shift-{name}-{backbone}.safetensors"
    if not path.exists():
        images, labels = parts(name)["train"]
        seen = {"cnn": 9000, "vit": 3000}[backbone]
        epochs = min(round(seen / len(images)), {"cnn": 16, "vit": 5}[backbone])
        cs.train(
            images, labels=labels, architecture=BACKBONES[backbone], epochs=epochs, batch_size=32, output=path
        )
    return cs.load_model(path)


@cache
def vae_for(name):
    path, source = CACHE / f"shift-{name}-vae.safetensors", ALL_SOURCES[name]
    if not path.exists():
        cs.train_vae(data(source.vae_folder) if source.vae_folder else parts(name)["train"][0], output=path)
    return cs.load_vae(path)


@cache
def outputs_for(name, backbone, shift):
    """Outputs on a shift, or on the "calibration" images. The backbones share one run of the VAE."""

    def compute():
        images, labels = parts(name)[shift] if shift == "calibration" else shifted(name, shift)
        vae = vae_for(name) if backbone == "cnn" else None
        outputs = cs.infer(model_for(name, backbone), images, labels=labels, vae=vae)
        shared = outputs if vae else outputs_for(name, "cnn", shift)
        signals = outputs.signals | {"reconstruction": shared.signals["reconstruction"]}
        return replace(outputs, signals=signals, vae=shared.vae)

    return stored(f"shift-{name}-{backbone}-{shift}", compute)


@cache
def pool_for(name, backbone):
    model, clean = model_for(name, backbone), outputs_for(name, backbone, "calibration")
    reader = reader_for(model, open_source(parts(name)["calibration"][0]))
    return read_pool(model, reader, range(len(clean)), clean.labels)


@cache
def statistics_for(name, backbone):
    return norm_statistics(model_for(name, backbone), pool_for(name, backbone)[0])


@cache
def scenes_for(name, backbone, aligned=False):
    """The rehearsal's batches, each with its family. If `aligned`, each image has both models' logits."""

    def compute():
        clean = outputs_for(name, backbone, "calibration")
        accuracy = np.mean(clean.logits.argmax(1) == clean.labels)
        statistics = statistics_for(name, backbone) if aligned else ()
        found = run_corrupted_batches(
            model_for(name, backbone),
            pool_for(name, backbone),
            accuracy,
            "logits",
            MOST_PASSES,
            Seeds(0),
            statistics,
        )
        return cs.Outputs(
            np.concatenate([scene[0].logits for _, scene in found]),
            labels=np.concatenate([scene[0].labels for _, scene in found]),
            groups=[family for family, scene in found for _ in range(len(scene[0]))],
            signals={"aligned": np.concatenate([scene[-1].logits for _, scene in found])},
        )

    whole = stored(f"shift-{name}-{backbone}-rehearsal{'-aligned' * aligned}", compute)
    batches = np.split(np.arange(len(whole)), 2 * sum(map(len, FAMILIES.values())))
    return [(whole.groups[rows[0]], whole[rows]) for rows in batches]


def tuned_outputs(name, backbone, shift, how):
    """Outputs of a model whose norm layers were fitted to the shift, by "statistics" or by "entropy"."""

    def compute():
        model, (images, labels) = model_for(name, backbone), shifted(name, shift)
        if how == "entropy":
            return cs.infer(cs.minimise_entropy(model, images), images, labels=labels)
        sample = read_sample(model, reader_for(model, open_source(images)), ALIGNED_IMAGES)
        return cs.infer(align(model, sample, statistics_for(name, backbone)), images, labels=labels)

    return stored(f"shift-{name}-{backbone}-{shift}-{how}", compute)
