"""`infer`: run a model over images, and collect its `Outputs`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.provenance import AddedNoise
from coverset.io.sources import Source, open_source
from coverset.robust.threat import Noise
from coverset.vision.faults import Fault, Seeds
from coverset.vision.model import Model, check_model
from coverset.vision.preprocessing import as_float, by_shape
from coverset.vision.reading import Loaded, Reader, map_chunks

_LARGEST_CHUNK = 512

# Changes an image at its own size, before the networks see it.
Change = Callable[[Loaded], torch.Tensor]


def infer(
    model: Model,
    images: Any,
    *,
    labels: Any = None,
    vae: Model | None = None,
    image_bands: Any = None,
    noise: Noise | None = None,
    seed: int | None = None,
) -> Outputs:
    """Run `model` on a folder, a manifest, a list of files, an array (n, bands, h, w) or a Dataset.

    labels: (n,) class names or indices. By default, the folders' names or the Dataset's labels.
    vae: also record each image's reconstruction loss, which RLSCP and WQLCP need.
    image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
    noise: add this to each image first. Calibrate on the result to cover new images with such noise.
    seed: fixes that noise.

    An image that cannot be read gets no row. It is named in a warning and in `Outputs.skipped`.
    """
    source = open_source(images, labels)
    if noise is None and seed is not None:
        raise CoversetError("seed fixes the added noise, and no noise was asked for.")
    change = None if noise is None else _adding(noise, check_model(model), source, Seeds(seed))
    outputs = run_source(check_model(model), source, vae, image_bands, change)
    if noise is not None:
        outputs = replace(outputs, added_noise=AddedNoise(str(noise), noise.estimated))
    if labels is not None and outputs.why_unlabelled:
        raise CoversetError(outputs.why_unlabelled)
    return outputs


def _adding(noise: Noise, model: Model, source: Source, seeds: Seeds) -> Change:
    by_class = isinstance(noise.sigma, dict)
    if by_class and not model.classes:
        raise CoversetError("Noise by class needs the model's class names. Give cs.Model its classes.")
    rows = source.labels(model.classes) if by_class else np.zeros(len(source), dtype=np.int64)

    def change(image: Loaded) -> torch.Tensor:
        fault = Fault(noise, model.bands, len(image.pixels))
        levels = noise.levels(len(fault.bands), model.classes if by_class else None)[rows[[image.index]]]
        return fault.add_noise(
            image.pixels[None], levels, seeds.generator("matched", image.index, image.pixels.device)
        )[0]

    return change


def check_labelled(model: Model, source: Source) -> None:
    """Find a fault in the labels before the long job, where that can be done."""
    if source.labels_known:
        source.labels(model.classes) if model.classes else source.raw_labels()


def reader_for(model: Model, source: Source, image_bands: Any, vae: Model | None = None) -> Reader:
    digests = any(network.trained_on.size for network in (model, vae) if network)
    return Reader(source, model.preprocessing, model.likely_band_count, image_bands, digests)


def chunk_size(model: Model, reader: Reader) -> int:
    """The images that fill one batch."""
    size = model.preprocessing.size
    if size is None:
        size = first.pixels.shape[1:] if (first := reader.first()) else (1, 1)
    return int(np.clip(model.batch_pixels // (size[0] * size[1]), 1, _LARGEST_CHUNK))


def run_source(
    model: Model, source: Source, vae: Model | None, image_bands: Any, change: Change | None = None
) -> Outputs:
    if vae is not None:
        _check_pair(model, check_model(vae, "vae"))
    reader = reader_for(model, source, image_bands, vae)
    columns = run_rows(model, reader, range(len(source)), vae, change)
    rows = columns.pop("index", np.empty(0, dtype=np.int64))
    logits = columns.pop("logits", np.empty((0, len(model.classes) or 2), dtype=np.float32))
    reader.finish(columns.get("nodata", np.empty(0)))
    if "digest" in columns:
        known = np.concatenate([network.trained_on for network in (model, vae) if network])
        columns["trained_on"] = np.isin(columns.pop("digest"), known)
    outputs = Outputs(
        logits,
        ids=np.array(source.ids, dtype=str)[rows],
        classes=model.classes,
        groups=None if source.groups is None else source.groups[rows],
        signals=columns,
        skipped=reader.skipped,
        model=model.record if len(rows) else None,
        vae=vae.record if vae and len(rows) else None,
        value_range=reader.value_range,
    )
    try:
        return replace(outputs, labels=source.labels(outputs.classes)[rows])
    except CoversetError as error:  # new images need no labels; a job that does need them gives the reason
        return replace(outputs, why_unlabelled=str(error))


def run_rows(
    model: Model,
    reader: Reader,
    indices: Sequence[int],
    vae: Model | None = None,
    change: Change | None = None,
) -> dict[str, np.ndarray]:
    """Logits and signals of the images at `indices` that can be read, with their "index"."""

    def work(chunk: Sequence[int]) -> dict[str, np.ndarray]:
        facts, resized, for_vae = [], [], []
        for image in reader.read(chunk):
            pixels = (change(image) if change else image.pixels)[None]
            facts.append((image.index, image.nodata, image.digest))
            resized.append(model.preprocessing.resize(pixels)[0])
            if vae:
                for_vae.append(vae.preprocessing.resize(pixels)[0])
        if not facts:
            return {}
        logits, embedding, statistics = by_shape(
            resized, lambda stack, _: (*model.forward(stack), _band_statistics(stack)), model.batch_pixels
        )
        part = dict(zip(("index", "nodata", "digest"), map(np.array, zip(*facts, strict=True)), strict=True))
        part |= {"logits": logits.cpu().numpy(), "bands": statistics.numpy()}
        if embedding.shape[1]:
            part["embedding"] = as_stored(embedding)
        if vae:
            part["reconstruction"] = vae.run(for_vae)[0][:, 0].cpu().numpy()
        return part

    parts = [
        part for part in map_chunks(work, indices, chunk_size(model, reader), "Running the model") if part
    ]
    return {
        name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0] if parts else ())
    }


def as_stored(embedding: torch.Tensor) -> np.ndarray:
    return embedding.clamp(-6e4, 6e4).half().cpu().numpy()


def _band_statistics(images: torch.Tensor) -> torch.Tensor:
    """Each band's brightness, contrast and fine detail (n, bands, 3), from about sixteen rows."""
    rows = as_float(images[:, :, :: max(1, images.shape[2] // 16)].contiguous())
    detail = rows.diff(dim=3).abs().mean(dim=(2, 3)).nan_to_num()
    return torch.stack([rows.mean(dim=(2, 3)), rows.std(dim=(2, 3), correction=0), detail], dim=2)


def _check_pair(model: Model, vae: Model) -> None:
    ours, theirs = model.preprocessing, vae.preprocessing
    if (
        (ours.bands and theirs.bands and ours.bands != theirs.bands)
        or model.likely_band_count not in (None, vae.likely_band_count)
        or ours.scale != theirs.scale
    ):
        raise CoversetError(
            f"The VAE takes bands {theirs.bands or vae.likely_band_count} at scale {theirs.scale:g}, but the "
            f"model takes {ours.bands or model.likely_band_count} at scale {ours.scale:g}. "
            "Train the VAE on the model's bands and scale."
        )
