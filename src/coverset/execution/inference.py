"""`infer`: run a model over images, and collect its `Outputs`."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coverset.certified.threat import Noise
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption
from coverset.data.sources import Source, open_source
from coverset.execution.journal import Journal
from coverset.execution.loop import ENGINE, collect
from coverset.execution.reading import Loaded, Reader
from coverset.execution.spool import Columns
from coverset.models.network import Network, check_model
from coverset.models.steps import in_own_units

_LARGEST_CHUNK = 512

# Changes an image at its own size, before the networks see it.
Change = Callable[[Loaded], np.ndarray]


def infer(
    model: Network,
    images: Any,
    *,
    labels: Any = None,
    vae: Network | None = None,
    image_bands: Any = None,
    noise: Noise | None = None,
    seed: int | None = None,
    journal: Journal | None = None,
) -> Outputs:
    """Run `model` on a folder, a manifest, a list of files, an array (n, bands, h, w) or a Dataset.

    labels: (n,) class names or indices. By default, the folders' names or the Dataset's labels.
    vae: also record each image's reconstruction loss, which RLSCP and WQLCP need.
    image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
    noise: add this to each image first. Calibrate on the result to cover new images with such noise.
    seed: fixes that noise.
    journal: keeps finished chunks, so that an interrupted run can resume.

    An image that cannot be read gets no row. It is named in a warning and in `Outputs.skipped`.
    """
    model, source, change = check_model(model), open_source(images, labels), None
    if noise is not None:
        from coverset.certified.faults import adding

        change = adding(noise, model, source, seed)
    elif seed is not None:
        raise CoversetError("seed fixes the added noise, and no noise was asked for.")
    if journal:
        journal.begin(
            model=model.identity,
            vae=vae and vae.identity,
            images=source.ids,
            image_bands=image_bands,
            noise=(noise, seed),
        )
    outputs = run_source(model, source, vae, image_bands, change, journal)
    if noise is not None:
        doubt = ", a level that was estimated" * noise.estimated
        outputs = replace(
            outputs, assumption=Assumption(f"They must also carry {noise}{doubt}.", noise.estimated)
        )
    if labels is not None and outputs.why_unlabelled:
        raise CoversetError(outputs.why_unlabelled)
    return outputs


def check_labelled(model: Network, source: Source) -> None:
    """Find a fault in the labels before the long job, where that can be done."""
    if source.labels_known:
        source.labels(model.classes) if model.classes else source.raw_labels()


def reader_for(model: Network, source: Source, image_bands: Any, vae: Network | None = None) -> Reader:
    digests = any(network.trained_on.size for network in (model, vae) if network)
    return Reader(source, model.preprocessing, model.likely_band_count, image_bands, digests)


def chunk_size(model: Network, reader: Reader) -> int:
    """The images that fill one batch."""
    size = model.preprocessing.size
    if size is None:
        size = first.values.shape[1:] if (first := reader.first) else (1, 1)
    images = int(np.clip(model.batch_pixels // (size[0] * size[1]), 1, _LARGEST_CHUNK))
    return 1 << images.bit_length() - 1 if model.on_gpu else images  # a GPU pads to a power of two


def run_source(
    model: Network,
    source: Source,
    vae: Network | None,
    image_bands: Any,
    change: Change | None = None,
    journal: Journal | None = None,
) -> Outputs:
    if vae is not None:
        _check_pair(model, check_model(vae, "vae"))
    reader = reader_for(model, source, image_bands, vae)
    networks = [network for network in (model, vae) if network]
    if not change and all(each.preprocessing.size and not each.trained_on.size for each in networks):
        # Noise and the record of training images need every pixel. Resizing needs twice what it keeps.
        reader.enough = max(
            round(2 * max(each.preprocessing.size) / each.preprocessing.crop) for each in networks
        )
    if (journal or ENGINE.get()) and reader.first:
        # The chunks may all run elsewhere, and a model knows its precision only once it has run.
        _judge(model, vae, _read(model, vae, reader, [reader.first.index], None))
    columns = collect(
        lambda chunk: _read(model, vae, reader, chunk, change),
        lambda ready: _judge(model, vae, ready),
        reader,
        min(chunk_size(network, reader) for network in networks),
        model.on_gpu,
        "Running the model",
        journal,
    )
    shapes, counts = np.unique(columns.pop("shape", np.zeros((1, 2), dtype=int)), axis=0, return_counts=True)
    rows = columns.pop("index", np.empty(0, dtype=np.int64))
    logits = columns.pop("logits", np.empty((0, len(model.classes) or 2), dtype=np.float32))
    reader.finish(columns.get("nodata", np.empty(0)))
    if "digest" in columns:
        known = np.concatenate([network.trained_on for network in networks])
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
        image_size=tuple(shapes[counts.argmax()].tolist()) if len(rows) else None,
    )
    try:
        return replace(outputs, labels=source.labels(outputs.classes)[rows])
    except CoversetError as error:  # new images need no labels; a job that does need them gives the reason
        return replace(outputs, why_unlabelled=str(error))


def _read(
    model: Network, vae: Network | None, reader: Reader, chunk: Sequence[int], change: Change | None
) -> Any:
    """The readable images of `chunk`: their "index" and signals, and stacks of them for each network."""
    facts, resized, for_vae = [], [], []
    for image in reader.read(chunk):
        pixels = change(image) if change else image.values
        facts.append((image.index, image.nodata, image.digest, image.size))
        resized.append(model.fit_image(pixels))
        if vae:
            for_vae.append(vae.fit_image(pixels))
    if not facts:
        return None
    part = dict(
        zip(("index", "nodata", "digest", "shape"), map(np.array, zip(*facts, strict=True)), strict=True)
    )
    stacks = _stacks(resized)
    part["bands"] = np.concatenate([_band_statistics(stack) for stack in stacks])
    return part, stacks, _stacks(for_vae)


def _judge(model: Network, vae: Network | None, ready: Any) -> Columns:
    part, stacks, for_vae = ready
    part["logits"], embedding = map(np.concatenate, zip(*map(model.predict, stacks), strict=True))
    if embedding.shape[1]:
        part["embedding"] = as_stored(embedding)
    if vae:
        part["reconstruction"] = np.concatenate([vae.predict(stack)[0][:, 0] for stack in for_vae])
    return part


def _stacks(images: list[np.ndarray]) -> list[np.ndarray]:
    return [
        np.stack(list(run)) for _, run in itertools.groupby(images, lambda image: (image.shape, image.dtype))
    ]


def as_stored(embedding: np.ndarray) -> np.ndarray:
    return embedding.clip(-6e4, 6e4).astype(np.float16)


def _band_statistics(images: np.ndarray) -> np.ndarray:
    """Each band's brightness, contrast and fine detail (n, bands, 3), from about sixteen rows."""
    rows = in_own_units(np.ascontiguousarray(images[:, :, :: max(1, images.shape[2] // 16)]))
    rows = rows.reshape(*rows.shape[:2], -1)
    detail = np.abs(np.diff(rows, prepend=rows[..., :1])).mean(axis=2)
    return np.stack([rows.mean(axis=2), rows.std(axis=2), detail], axis=2)


def _check_pair(model: Network, vae: Network) -> None:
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
