"""The domains, models and shifts of benchmarks/shift.py, with every model output cached."""

import csv
from dataclasses import dataclass, replace
from functools import cache

import damage
import numpy as np
import torch
from common import CACHE, cached, data, files, stored, thumbnails
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

import coverset as cs
from coverset.core.witness_view import DEFAULT_WITNESS, WitnessView
from coverset.data.sources import open_source
from coverset.execution.inference import reader_for
from coverset.execution.seeds import Seeds
from coverset.execution.witnessing import MOST_WITNESSED
from coverset.models.timm_models import pretrained_timm
from coverset.models.witness import load_witness
from coverset.shift.image_rehearsal import MOST_PASSES, read_pool, run_corrupted_batches
from coverset.shift.norm_layers import ALIGNED_IMAGES, align, norm_statistics, read_sample

NETWORKS = {
    "cnn": "timm:resnet18.a1_in1k",
    "vit": "timm:vit_small_patch16_224.augreg_in21k_ft_in1k",
    "resnet50": "timm:resnet50.a1_in1k",
    "deit": "timm:deit_small_patch16_224.fb_in1k",  # trained with label smoothing
}
# A fine-tuned ResNet-18, the same with label smoothing, a frozen one with a new head, and that with two classes.
OWN_MODELS = ("cnn", "smoothed", "frozen", "binary")
MOST_TEST, MOST_DAMAGED, MOST_NATURAL = 650, 300, 2000
STRENGTHS = (0.4, 0.65, 0.9)
# Classes that aerial photos share with EuroSAT, matched by name (model-labelled).
AS_EUROSAT = {
    "agricultural": "AnnualCrop",
    "forest": "Forest",
    "river": "River",
    "freeway": "Highway",
    "denseresidential": "Residential",
}
SAME_CLASS = AS_EUROSAT | {eurosat: aerial for aerial, eurosat in AS_EUROSAT.items()}


@dataclass(frozen=True)
class Source:
    """A domain that models are calibrated on, with its numbers of images, and the domains that they then meet."""

    domain: str
    side: int
    train: int
    calibration: int
    targets: tuple[str, ...]
    models: tuple[str, ...] = OWN_MODELS


WITH_VIT = (*OWN_MODELS, "vit")
DESIGN = {
    "eurosat": Source("west", 64, 1500, 800, ("north-east", "south-east", "ucmerced", "aid"), WITH_VIT),
    "ucmerced": Source("ucmerced", 96, 840, 630, ("aid", "west"), WITH_VIT),
    "pacs": Source("pacs/photo", 96, 360, 330, ("pacs/art", "pacs/sketch"), WITH_VIT),
    "sketch": Source("pacs/sketch", 96, 180, 150, ("pacs/photo", "pacs/art")),
    "north-east": Source("north-east", 64, 400, 300, ("west", "south-east")),
    "imagenet": Source("imagenet_val", 227, 0, 650, ("caltech_imagenet",), ("cnn", "vit")),
}
# Set aside before the default adapter was designed.
HELD_OUT = {
    "aid": Source("aid", 96, 330, 275, ("ucmerced", "west"), WITH_VIT),
    "art": Source("pacs/art", 96, 180, 150, ("pacs/photo", "pacs/sketch"), WITH_VIT),
    "south-east": Source("south-east", 64, 400, 300, ("west", "north-east", "ucmerced", "aid")),
    "imagenet-2": Source("imagenet_val", 227, 0, 650, ("caltech_imagenet",), ("resnet50", "deit")),
    "caltech": Source("caltech_imagenet", 227, 0, 272, ("imagenet_val",), ("cnn",)),
}
SOURCES = DESIGN | HELD_OUT
REGIONS = {
    "west": lambda lat, lon: lon < 8,
    "north-east": lambda lat, lon: lon >= 8 and lat >= 48,
    "south-east": lambda lat, lon: lon >= 8 and lat < 48,
}


def listed(domain):
    """A domain's files in a fixed random order, and their classes."""
    if domain not in REGIONS:
        return files(domain)
    with data("eurosat_locations.csv").open() as table:
        places = {
            row["path"].rpartition("/")[2]: (float(row["lat"]), float(row["lon"]))
            for row in csv.DictReader(table)
        }
    paths, labels = files("eurosat_rgb")
    rows = [row for row, path in enumerate(paths) if REGIONS[domain](*places[path.name])]
    return [paths[row] for row in rows], labels[rows]


@cache
def parts(name):
    """The images and labels for training, calibration and test."""
    source = SOURCES[name]
    paths, labels = listed(source.domain)
    known = np.flatnonzero(np.isin(labels, classes_of(name)))
    paths, labels = [paths[row] for row in known], labels[known]
    edges = np.cumsum([source.train, source.calibration, MOST_TEST])
    images = thumbnails(paths[: edges[-1]], source.side)
    split = zip(np.split(images, edges), np.split(labels[: edges[-1]], edges), strict=True)
    return dict(zip(("train", "calibration", "none"), split, strict=False))


def shifts(name):
    """Each shift's name and kind."""
    yield "none", "none"
    yield from ((kind.__name__, "corruption") for kind in damage.KINDS)
    yield from ((domain, "natural") for domain in SOURCES[name].targets)


@cache
def classes_of(name):
    labels = listed(SOURCES[name].domain)[1]
    return sorted(set(labels[: SOURCES[name].train or None]))


def images_of(name, shift):
    """The images and labels of a shift, or of a part."""
    source = SOURCES[name]
    if shift in parts(name):
        return parts(name)[shift]
    if shift in source.targets:
        paths, labels = listed(shift)
        known = set(labels if source.domain == "imagenet_val" else classes_of(name))
        labels = np.array([label if label in known else SAME_CLASS.get(label, "") for label in labels])
        rows = np.flatnonzero(np.isin(labels, list(known)))[:MOST_NATURAL]
        return thumbnails([paths[row] for row in rows], source.side), labels[rows]
    images, labels = parts(name)["none"]
    number = [kind.__name__ for kind in damage.KINDS].index(shift)
    strength = STRENGTHS[(number + list(SOURCES).index(name)) % len(STRENGTHS)]
    return damage.damaged(images[:MOST_DAMAGED], damage.KINDS[number], strength, number), labels[
        :MOST_DAMAGED
    ]


def resnet(name, weights=None):
    """A ResNet-18 with a head for the source's classes."""
    module = pretrained_timm("resnet18.a1_in1k", num_classes=len(classes_of(name)))
    module.load_state_dict({key: torch.from_numpy(value) for key, value in (weights or {}).items()}, False)
    settings = {key: module.pretrained_cfg[key] for key in ("mean", "std")}
    return cs.Model(module.eval(), classes=classes_of(name), bands="rgb", size=SOURCES[name].side, **settings)


def smoothed_weights(name):
    model, (images, labels) = resnet(name), parts(name)["train"]
    module = model.module.train().to(memory_format=torch.channels_last)
    truth = torch.from_numpy(np.searchsorted(classes_of(name), labels))
    steps = min(150, len(images) // 2)
    optimiser = torch.optim.AdamW(module.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps)
    rng = np.random.default_rng(0)
    for _ in range(steps):
        rows = rng.choice(len(images), 32, replace=False)
        with torch.autocast("cpu", torch.bfloat16):
            logits = module(model.preprocessing.normalise(torch.from_numpy(images[rows])))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits.float(), truth[rows], label_smoothing=0.1).backward()
        optimiser.step()
        schedule.step()
    return {key: value.numpy() for key, value in module.state_dict().items()}


def head_weights(name):
    images, labels = parts(name)["train"]
    features = cs.infer(resnet(name), images).signals.embedding.astype(np.float32)
    head = LogisticRegression(C=0.1, max_iter=500).fit(features, labels)
    return {"fc.weight": head.coef_, "fc.bias": head.intercept_}


@cache
def model_for(name, model):
    torch.manual_seed(0)
    if SOURCES[name].train == 0:
        return cs.load_model(NETWORKS[model], **({"subset": classes_of(name)} if name == "caltech" else {}))
    if model in ("smoothed", "frozen"):
        fit = smoothed_weights if model == "smoothed" else head_weights
        return resnet(name, cached(f"shift-{name}-{model}", lambda: fit(name)))
    path = CACHE / f"shift-{name}-{model}.safetensors"
    if not path.exists():
        images, labels = parts(name)["train"]
        epochs = min(round(9000 / len(images)), 16) if model == "cnn" else min(round(3000 / len(images)), 5)
        cs.train(
            images, labels=labels, architecture=NETWORKS[model], epochs=epochs, batch_size=32, output=path
        )
    return cs.load_model(path)


def in_two_classes(outputs):
    """Even classes against odd ones."""
    logits = np.column_stack([logsumexp(outputs.logits[:, first::2], axis=1) for first in (0, 1)])
    return replace(outputs, logits=logits, labels=outputs.labels % 2, classes=["even", "odd"])


@cache
def outputs_for(name, model, shift):
    """A model's labelled outputs on a shift, or on the "calibration" images."""
    if model == "binary":
        return in_two_classes(outputs_for(name, "frozen", shift))

    def compute():
        images, labels = images_of(name, shift)
        return cs.infer(model_for(name, model), images, labels=labels)

    return stored(f"domains-{name}-{model}-{shift}", compute)


@cache
def witness():
    return load_witness(DEFAULT_WITNESS)


@cache
def embedding_for(name, shift):
    def compute():
        return {"embedding": cs.infer(witness(), images_of(name, shift)[0]).logits.astype(np.float16)}

    return cached(f"domains-{name}-witness-{shift.replace('/', '-')}", compute)["embedding"]


def witnessed(outputs, embedding):
    rows = np.sort(np.random.default_rng(0).permutation(len(outputs))[:MOST_WITNESSED])
    return replace(outputs, witness=WitnessView(DEFAULT_WITNESS, (0, 1, 2), rows, embedding[rows]))


@cache
def vae_for(name):
    path = CACHE / f"shift-{name}-vae.safetensors"
    if not path.exists():
        cs.train_vae(parts(name)["train"][0], output=path)
    return cs.load_vae(path)


def with_reconstruction(outputs, name, shift):
    def compute():
        return cs.infer(model_for(name, "cnn"), images_of(name, shift)[0], vae=vae_for(name))

    found = stored(f"domains-{name}-vae-{shift}", compute)
    signals = outputs.signals | {"reconstruction": found.signals.reconstruction}
    return replace(outputs, signals=signals, vae=found.vae)


@cache
def pool_for(name, model):
    network, clean = model_for(name, model), outputs_for(name, model, "calibration")
    reader = reader_for(network, open_source(parts(name)["calibration"][0]))
    return read_pool(network, reader, range(len(clean)), clean.labels)


@cache
def statistics_for(name, model):
    return norm_statistics(model_for(name, model), pool_for(name, model).images)


def rehearsal_for(name, model, aligned=False):
    """The outputs on each of rehearsal's batches. If `aligned`, those of a model that was aligned with it."""
    if model == "binary":
        return [in_two_classes(batch) for batch in rehearsal_for(name, "frozen")]

    def compute():
        clean = outputs_for(name, model, "calibration")
        accuracy = np.mean(clean.logits.argmax(1) == clean.labels)
        statistics = statistics_for(name, model) if aligned else ()
        network, pool = model_for(name, model), pool_for(name, model)
        batches = run_corrupted_batches(network, pool, accuracy, "logits", MOST_PASSES, Seeds(0), statistics)
        outputs = [batch.outputs[-1] for batch in batches]
        return {"logits": [each.logits for each in outputs], "labels": [each.labels for each in outputs]}

    found = cached(f"domains-{name}-{model}-rehearsal{'-aligned' * aligned}", compute)
    return [cs.Outputs(logits, labels=labels) for logits, labels in zip(*found.values(), strict=True)]


def tuned_outputs(name, model, shift, how):
    """Outputs of a model whose norm layers were fitted to the shift, by "statistics" or by "entropy"."""

    def compute():
        network, (images, labels) = model_for(name, model), images_of(name, shift)
        if how == "entropy":
            return cs.infer(cs.minimise_entropy(network, images), images, labels=labels)
        sample = read_sample(network, reader_for(network, open_source(images)), ALIGNED_IMAGES)
        return cs.infer(align(network, sample, statistics_for(name, model)), images, labels=labels)

    return stored(f"domains-{name}-{model}-{shift}-{how}", compute)
