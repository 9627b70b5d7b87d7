"""The images of benchmarks/wqlcp_paper.py, and the cached outputs of its classifiers and VAEs."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from common import CACHE, cached, data, stored
from imagenet_layouts import labelled
from PIL import Image, ImageFilter, ImageOps

import coverset as cs

BACKBONES = {
    "RN50": "resnet50.a1_in1k",
    "RN152": "resnet152.a1_in1k",
    "ViT-S": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "ViT-B": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "DeiT-S": "deit_small_patch16_224.fb_in1k",
    "DeiT-B": "deit_base_patch16_224.fb_in1k",
}
STYLES = (
    lambda photo: ImageOps.autocontrast(photo.convert("L").filter(ImageFilter.CONTOUR)),
    lambda photo: photo.filter(ImageFilter.MedianFilter(7)).quantize(6),
    lambda photo: ImageOps.colorize(ImageOps.posterize(photo.convert("L"), 2), "navy", "yellow", "crimson"),
    lambda photo: ImageOps.autocontrast(photo.convert("L").filter(ImageFilter.EMBOSS), 1),
)


@dataclass(frozen=True)
class Images:
    paths: list
    labels: np.ndarray

    def __getitem__(self, rows):
        return Images([self.paths[row] for row in rows], self.labels[rows])

    @property
    def key(self):
        """Tells these images from others in the cache."""
        return hashlib.sha256(str([path.parts[-3:] for path in self.paths]).encode()).hexdigest()[:8]


def halves(folder):
    """The validation set's random halves, for calibration and test."""
    images = Images(*labelled(folder))
    order = np.random.default_rng(0).permutation(len(images.labels))
    return {
        name: images[rows]
        for name, rows in zip(("calibration", "val"), np.array_split(order, 2), strict=True)
    }


def published(val, **shifted):
    return halves(val) | {name: Images(*labelled(folder)) for name, folder in shifted.items() if folder}


def stand_ins():
    """Sets that differ from the validation set as V2, R and A do: in source, in style, and by being hard."""
    sets = halves(data("imagenet_val")) | {"V2": Images(*labelled(data("caltech_imagenet")))}
    test, styled = sets["val"], []
    for number, path in enumerate(test.paths):
        styled.append(CACHE / "renditions" / path.parent.name / path.name)
        if not styled[-1].exists():
            styled[-1].parent.mkdir(parents=True, exist_ok=True)
            STYLES[number % len(STYLES)](Image.open(path).convert("RGB")).convert("RGB").save(styled[-1])
    # ImageNet-A is the photos that a ResNet gets wrong. This one is none of the six backbones.
    photos = Images(test.paths + sets["V2"].paths, np.append(test.labels, sets["V2"].labels))
    guesses = cached(
        f"wqlcp-filter-{photos.key}",
        lambda: {"top": cs.infer(cs.load_model("timm:resnet18.a1_in1k"), photos.paths).logits.argmax(axis=1)},
    )
    return sets | {
        "R": Images(styled, test.labels),
        "A": photos[np.flatnonzero(guesses["top"] != photos.labels)],
    }


def outputs_of(backbone, sets):
    def run(images):
        return cs.infer(cs.load_model(f"timm:{BACKBONES[backbone]}"), images.paths, labels=images.labels)

    return {name: stored(f"wqlcp-{backbone}-{each.key}", lambda: run(each)) for name, each in sets.items()}


def losses_of(encoder, preset, beta, training, sets):
    """Each set's reconstruction losses under one VAE, and its "kl" divergence on some calibration images."""

    def compute():
        vae = cs.train_vae(training, encoder=encoder, preset=preset, beta=beta)
        losses = {name: _losses(vae, each.paths) for name, each in sets.items()}
        sample = [np.asarray(Image.open(p).convert("RGB")) for p in sets["calibration"].paths[:64]]
        resized = torch.from_numpy(np.stack([vae.fit_image(x.transpose(2, 0, 1).copy()) for x in sample]))
        tiles = vae.module.pad(vae.preprocessing.normalise(resized))[
            ..., : vae.module.tile, : vae.module.tile
        ]
        with torch.no_grad():
            return losses | {"kl": float(vae.module.loss_terms(tiles)[1])}

    keys = hashlib.sha256(str([training.name, *(each.key for each in sets.values())]).encode()).hexdigest()
    return cached(f"wqlcp-vae-{encoder}-{preset}-{beta:g}-{keys[:8]}", compute)


def _losses(vae, paths):
    """A VAE runs beside a classifier, so it gets one that costs nothing."""
    band_means = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    return cs.infer(cs.Model(band_means, bands="rgb", size=8), paths, vae=vae).signals["reconstruction"]
