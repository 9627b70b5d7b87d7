"""The rows of benchmarks/speed.py that run a network. They use a GPU if there is one, on both sides."""

import os
import shutil

import numpy as np
import timm
import torch
from certified import images_of, model_for
from common import CACHE, best_times, files
from PIL import Image
from speed_rows import at_most, faster

import coverset as cs
from coverset.models.devices import has_bf16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BF16 = has_bf16(torch.device(DEVICE))
TARGET = 2 if DEVICE == "cuda" else 3 if BF16 else 1
# A name, a data set, and the images to time on a CPU and on a GPU.
MODELS = {
    "ResNet-18 at 64 px": ("resnet18.a1_in1k", "eurosat_rgb", 3000, 100_000),
    "ResNet-50": ("resnet50.a1_in1k", "imagenet_val", 128, 20_000),
    "ViT-S": ("vit_small_patch16_224.augreg_in21k_ft_in1k", "imagenet_val", 128, 20_000),
}
# The rules of int8 were chosen on the first of the ImageNet images, so those judge no precision.
TUNED_ON = 300


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def folder_of(name, count, size=None):
    """A folder of `count` files, for which a data set's are repeated, and resized if asked."""
    folder, paths = CACHE / f"speed-{name}-{count}-{size and size[0]}", files(name)[0]
    if not folder.exists():
        (partial := folder.with_suffix(".partial")).mkdir(exist_ok=True)
        for number in range(count):
            path, target = paths[number % len(paths)], partial / f"{number}.jpg"
            Image.open(path).resize(size).save(target, quality=90) if size else shutil.copy(path, target)
        partial.rename(folder)
    return folder


def load(title, **options):
    name, options = MODELS[title][0], options | ({"size": 64, "crop": 1.0} if "64 px" in title else {})
    if "COVERSET_RANDOM_WEIGHTS" not in os.environ:  # for a machine that cannot download
        return cs.load_model(f"timm:{name}", **options)
    module = timm.create_model(name).eval()
    config = timm.data.resolve_model_data_config(module)
    steps = {"size": 224, "crop": config["crop_pct"]} | {
        k: config[k] for k in ("mean", "std", "interpolation")
    }
    return cs.Model(module, **steps | options)


def race(work, title, folder, target, **options):
    """From a folder to sets, against a float32 loop with a decoding worker for each core."""
    model, paths = load(title, **options), sorted(folder.iterdir())
    steps, module = model.preprocessing, load(title).module.to(DEVICE)
    transform = timm.data.create_transform(
        steps.size[0], crop_pct=steps.crop, interpolation=steps.interpolation, mean=steps.mean, std=steps.std
    )
    loader = torch.utils.data.DataLoader(
        Photos(paths, transform),
        32 if DEVICE == "cpu" else 256,
        num_workers=len(os.sched_getaffinity(0)),
        pin_memory=DEVICE == "cuda",
        multiprocessing_context="fork",  # or each worker would import torch anew, in the loop's time
    )
    logits = cs.infer(model, paths[:16]).logits
    calibration = cs.calibrate(logits, logits.argmax(axis=1))

    def plain_loop():
        with torch.inference_mode():
            return torch.cat(
                [module(batch.to(DEVICE, non_blocking=True)).softmax(1) > 0.1 for batch in loader]
            ).cpu()

    ours, theirs = best_times(lambda: calibration.predict(cs.infer(model, folder)), plain_loop, repeats=2)
    return faster(work, ours, "float32 loop", theirs, target, len(paths))


def images():
    for title, (_, name, on_cpu, on_gpu) in MODELS.items():
        count = on_cpu if DEVICE == "cpu" else on_gpu
        yield race(f"folder to sets, {title}", title, folder_of(name, count), TARGET)


def unusual_images():
    for title, (_, name, count, _) in MODELS.items() if BF16 else ():
        yield race(f"the same without bf16, {title}", title, folder_of(name, count), 1, precision="float32")
    yield race(
        "12-megapixel photos, ResNet-50", "ResNet-50", folder_of("imagenet_val", 32, (4000, 3000)), TARGET
    )
    title = "ResNet-18 at 64 px"
    yield race(f"16-pixel photos, {title}", title, folder_of("eurosat_rgb", 3000, (16, 16)), TARGET)


def set_sizes(kind, target):
    """Mean size over 50 random halves, from the outputs in this precision and in float32."""
    for title, (_, name, _, _) in MODELS.items():
        sizes = []
        for each in (kind, "float32"):
            if name == "eurosat_rgb":
                model = cs.load_model(model_for(name, "none").source, precision=each)
                photos, labels = images_of(name)[2:]
            else:
                model = load(title, precision=each)
                photos, labels = (column[TUNED_ON:] for column in files(name))
            outputs = cs.infer(model, photos, labels=labels)
            sizes.append(cs.compare(outputs, methods=["lac"], splits=50, allow_empty=True)[0].mean_size)
        yield at_most(
            f"set size in {kind}, {title}", sizes[0], "float32", sizes[1], target, "{:.3f}".format, 3
        )


def precision():
    yield from set_sizes("bfloat16", 1.02) if BF16 else ()


def int8():
    if DEVICE != "cpu":
        return
    for title, (_, name, count, _) in MODELS.items():
        yield race(f"folder to sets in int8, {title}", title, folder_of(name, count), 3, precision="int8")
    yield from set_sizes("int8", 1.03)


def certified():
    """ResNet-18 at 64 px, trained with the noise, with a radius of one sigma."""
    model, (_, _, photos, labels) = model_for("eurosat_rgb", "l2"), images_of("eurosat_rgb")
    module, made = cs.load_model(model.source).module.to(DEVICE), []
    looped, new = (16, photos[1000:]) if DEVICE == "cpu" else (400, np.tile(photos[1000:], (50, 1, 1, 1)))

    def rscp_loop():
        with torch.inference_mode():
            for image in torch.from_numpy(photos[:looped]).to(DEVICE) / 255:
                noisy = image + 0.25 * torch.randn(256, *image.shape, device=DEVICE)
                module(model.preprocessing.normalise(noisy)).softmax(1).mean(0).cpu()

    def certify():
        made.append(
            cs.certify(model, photos[:1000], cs.Threat(radius=0.25), labels=labels[:1000], sigma=0.25)
        )

    calibrating, predicting, theirs = best_times(
        certify, lambda: made[0].predict(model, new), rscp_loop, repeats=2
    )
    targets = (15, 100) if DEVICE == "cpu" else (None, 50)
    yield faster("certified calibration", calibrating / 1000, "256-draw loop", theirs / looped, targets[0], 1)
    yield faster(
        "certified prediction", predicting / len(new), "256-draw loop", theirs / looped, targets[1], 1
    )
