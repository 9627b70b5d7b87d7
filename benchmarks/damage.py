"""Damage to 8-bit photos for benchmarks/shift.py. It shares no code with the product's own corruptions.

Each kind takes a PIL image, a strength from 0 to 1 and a generator.
"""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def photo(values):
    return Image.fromarray(np.clip(values, 0, 255).round().astype(np.uint8))


def shot_noise(image, strength, rng):
    photons = 12_000 * 0.06**strength / image.width
    return photo(rng.poisson(np.asarray(image) / 255 * photons) / photons * 255)


def blur(image, strength, rng):
    return image.filter(ImageFilter.GaussianBlur(0.25 * strength * image.width**0.5))


def jpeg(image, strength, rng):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=round(40 * 0.1**strength))
    return Image.open(file)


def dusk(image, strength, rng):
    return ImageEnhance.Brightness(image).enhance(0.15**strength)


def fog(image, strength, rng):
    patches = photo(rng.uniform(150, 255, (4, 4))).resize(image.size, Image.BICUBIC).convert("RGB")
    return Image.blend(image, patches, 0.85 * strength)


def hue(image, strength, rng):
    hues, *rest = image.convert("HSV").split()
    turned = hues.point(lambda value: (value + round(90 * strength)) % 256)
    return Image.merge("HSV", [turned, *rest]).convert("RGB")


def posterise(image, strength, rng):
    return ImageOps.posterize(image, round(5 - 3.5 * strength))


def dirt(image, strength, rng):
    image = image.copy()
    for x, y in rng.uniform(0, image.width, (round(30 * strength), 2)):
        ImageDraw.Draw(image).circle((x, y), image.width / 14, fill=(70, 55, 40))
    return image


def tilt(image, strength, rng):
    return image.rotate(rng.choice([-1, 1]) * 70 * strength, Image.BILINEAR)


def weak_red(image, strength, rng):
    return photo(np.asarray(image) * [1 - strength, 1, 1])


KINDS = (shot_noise, blur, jpeg, dusk, fog, hue, posterise, dirt, tilt, weak_red)


def damaged(images, kind, strength, seed):
    """Images (n, 3, h, w) with this damage."""
    rng = np.random.default_rng(seed)
    photos = [kind(Image.fromarray(image.transpose(1, 2, 0)), strength, rng) for image in images]
    return np.ascontiguousarray(np.stack(photos).transpose(0, 3, 1, 2))
