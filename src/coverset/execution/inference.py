"""`infer`: run a model over images, and collect its `Outputs`."""

import itertools
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.given import BandNames, Images
from coverset.core.inputs import text_array
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption
from coverset.core.signals import Signals
from coverset.core.steps import in_own_units
from coverset.data.sources import Source, open_source
from coverset.execution.engines import Chunk, Engine, engine_or_default
from coverset.execution.job import Job
from coverset.execution.journal import Journal
from coverset.execution.reading import Loaded, Reader
from coverset.execution.spool import Columns
from coverset.execution.witnessing import Witness
from coverset.models.network import Network, check_model

_LARGEST_CHUNK = 512
_STATISTICS_ROWS = 16
_LARGEST_HALF_FLOAT = 6e4

# Changes an image at its own size, before the networks see it.
type Change = Callable[[Loaded], np.ndarray]


class AddedNoise(Protocol):
    """What `infer` needs of a `cs.Noise`."""

    @property
    def assumption(self) -> Assumption:
        """What a guarantee must then add."""

    def adder(self, model: Network, source: Source, seed: int | None) -> Change:
        """A function that adds the noise to an image of `source`."""


def infer(
    model: Network,
    images: Images,
    *,
    labels: ArrayLike | None = None,
    vae: Network | None = None,
    witness: str | None = None,
    image_bands: BandNames | None = None,
    scale: float | None = None,
    offset: float | None = None,
    nodata: float | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    noise: AddedNoise | None = None,
    seed: int | None = None,
    journal: Journal | None = None,
    engine: Engine | None = None,
) -> Outputs:
    """Run a model over images.

    Args:
        model: a `cs.Model`, or what `load_model` returns.
        images: a folder, a manifest, a list of files, an array (n, bands, h, w), a Dataset, a `Scene`,
            a PIL image, the bytes of a file, or a list of PIL images or of bytes.
        labels: (n,) class names or indices. By default, the folders' names or the Dataset's labels.
        vae: also record each image's reconstruction loss, which RLSCP and WQLCP need.
        witness: "auto" or "timm:NAME" also runs a second network on up to 1,000 of the images. With that on
            both the calibration's images and the new ones, `adapt` does better.
        image_bands: names for the images' bands, in their order, or a preset such as "eurosat".
        scale, offset: a value is (stored + offset) / scale. They describe these images alone, and go before
            the model's settings. Sentinel-2's newer products take offset -1000 and scale 10000.
        nodata: a stored value that stands for no data in these images.
        label_column: a manifest's column of labels, or their key in a Dataset's items.
        id_column: a manifest's column of paths.
        noise: a `cs.Noise` to add to each image first. Calibrate on the result to cover images with such noise.
        seed: fixes that noise.
        journal: keeps finished chunks, so that an interrupted run can resume.
        engine: a `cs.Ray`, to run on many machines.

    Returns:
        The outputs. An image that cannot be read, or holds too little data, gets no row: it is named in a
        warning and in `.skipped`.

    Raises:
        CoversetError: the images' bands or units do not fit the model, or none can be read.
    """
    model = check_model(model)
    source = open_source(
        images,
        labels,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        id_column=id_column,
    )
    if noise is None and seed is not None:
        raise CoversetError("`seed=` fixes the added noise, and no noise was asked for.")
    if noise is not None:
        refuse_unused("with added noise", witness=witness not in (None, "none"))
    second = Witness.named(witness, model.device_name)
    change = noise.adder(model, source, seed) if noise else None
    if journal:
        journal.begin(
            model=model.identity,
            vae=vae and vae.identity,
            images=source.ids,
            reading=source.description,
            noise=(noise, seed),
        )
    # Noise needs every pixel.
    outputs = run_source(model, source, vae, change, journal, engine_or_default(engine), reduce=not noise)
    if labels is not None and outputs.why_unlabelled:
        raise CoversetError(outputs.why_unlabelled)
    if second:
        return second.look(model, source, outputs)
    return replace(outputs, assumption=noise.assumption.with_other(outputs.assumption)) if noise else outputs


def check_labelled(model: Network, source: Source) -> None:
    """Find a fault in the labels before the long job, where that can be done."""
    if source.labels_known and model.classes:
        source.labels(model.classes)
    elif source.labels_known:
        source.raw_labels()


def reader_for(model: Network, source: Source, enough: int | None = None) -> Reader:
    return Reader(source, model.preprocessing, model.likely_band_count, enough=enough)


def chunk_size(model: Network, reader: Reader) -> int:
    """The images that fill one batch."""
    size = model.preprocessing.size
    if size is None:
        size = reader.first.values.shape[1:] if reader.first else (1, 1)
    images = int(np.clip(model.batch_pixels // (size[0] * size[1]), 1, _LARGEST_CHUNK))
    return 1 << images.bit_length() - 1 if model.on_gpu else images  # a GPU pads to a power of two


def run_source(
    model: Network,
    source: Source,
    vae: Network | None = None,
    change: Change | None = None,
    journal: Journal | None = None,
    engine: Engine | None = None,
    *,
    reduce: bool = False,
) -> Outputs:
    """`infer` on an open source. With `reduce`, a large JPEG may be decoded smaller, and its digest is of that."""
    if vae is not None:
        _check_pair(model, check_model(vae, "vae"))
    networks = [network for network in (model, vae) if network]
    reader = reader_for(model, source, _enough_for(networks) if reduce else None)
    with closing(reader.source):
        first = reader.first
        job = Job(
            description="Running the model",
            reader=reader,
            read=partial(_decode, model, vae, reader, change),
            run=partial(_run_networks, model, vae),
            chunk_size=min(chunk_size(network, reader) for network in networks),
            on_gpu=model.on_gpu,
        )
        if (journal or engine) and first and (decoded := _decode(model, vae, reader, None, [first.index])):
            # The chunks may all run elsewhere, and a model knows its precision only once it has run.
            job.run(decoded)
        columns = job.collect(engine, journal)
    reader.finish(columns.get("nodata", np.empty(0)))
    return _outputs_of(columns, reader, model, vae)


def _enough_for(networks: list[Network]) -> int | None:
    """The side that a photo must keep: twice what resizing keeps. A training image is known by every pixel."""
    if any(each.preprocessing.size is None or each.trained_on.size for each in networks):
        return None
    return max(round(2 * max(each.preprocessing.size) / each.preprocessing.crop) for each in networks)


def _outputs_of(columns: Columns, reader: Reader, model: Network, vae: Network | None) -> Outputs:
    source = reader.source
    rows = columns.pop("place", np.empty(0, dtype=np.int64))
    logits = columns.pop("logits", np.empty((0, len(model.classes) or 2), dtype=np.float32))
    if len(rows):
        known = np.concatenate([network.trained_on for network in (model, vae) if network])
        columns["trained_on"] = np.isin(columns["digest"], known)
        columns["digest"] = columns.pop("identity")
    if source.polygons is not None:
        columns["polygon"] = source.polygons[rows]
    outputs = Outputs(
        logits,
        ids=text_array(source.ids)[rows],
        classes=model.classes,
        groups=None if source.groups is None else source.groups[rows],
        signals=Signals.of(columns),
        skipped=reader.skipped,
        model=model.record if len(rows) else None,
        vae=vae.record if vae and len(rows) else None,
        image_record=reader.image_record,
        assumption=source.assumption,
    )
    try:
        return replace(outputs, labels=source.labels(outputs.classes)[rows])
    except CoversetError as error:  # new images need no labels; a job that does need them gives the reason
        return replace(outputs, why_unlabelled=str(error))


class _Row(NamedTuple):
    """What is kept of a `Loaded` image."""

    place: int
    nodata: float
    digest: int
    identity: int


class _Decoded(NamedTuple):
    """A chunk's usable images: the columns that need no network, and stacks of them for each network."""

    columns: Columns
    for_model: list[np.ndarray]
    for_vae: list[np.ndarray]


def _decode(
    model: Network, vae: Network | None, reader: Reader, change: Change | None, chunk: Chunk
) -> _Decoded | None:
    rows = []
    for_model = []
    for_vae = []
    for image in reader.read(chunk):
        pixels = change(image) if change else image.values
        rows.append(_Row(image.index, image.nodata, image.digest, image.identity))
        for_model.append(model.fit_image(pixels))
        if vae:
            for_vae.append(vae.fit_image(pixels))
    if not rows:
        return None
    columns = dict(zip(_Row._fields, map(np.array, zip(*rows, strict=True)), strict=True))
    stacks = stacks_of(for_model)
    columns["bands"] = np.concatenate([band_statistics(stack) for stack in stacks])
    return _Decoded(columns, stacks, stacks_of(for_vae))


def _run_networks(model: Network, vae: Network | None, decoded: _Decoded) -> Columns:
    columns = decoded.columns
    logits, embeddings = zip(*map(model.predict, decoded.for_model), strict=True)
    columns["logits"] = np.concatenate(logits)
    if embeddings[0].shape[1]:
        columns["embedding"] = as_half(np.concatenate(embeddings))
    if vae:
        columns["reconstruction"] = np.concatenate([vae.predict(stack)[0][:, 0] for stack in decoded.for_vae])
    return columns


def stacks_of(images: list[np.ndarray]) -> list[np.ndarray]:
    """The images in order, with each run of one shape and type in a stack."""
    runs = itertools.groupby(images, lambda image: (image.shape, image.dtype))
    return [np.stack(list(run)) for _, run in runs]


def as_half(embedding: np.ndarray) -> np.ndarray:
    return embedding.clip(-_LARGEST_HALF_FLOAT, _LARGEST_HALF_FLOAT).astype(np.float16)


def band_statistics(images: np.ndarray) -> np.ndarray:
    """Each band's brightness, contrast and fine detail (n, bands, 3), from about sixteen rows."""
    rows = in_own_units(np.ascontiguousarray(images[:, :, :: max(1, images.shape[2] // _STATISTICS_ROWS)]))
    rows = rows.reshape(*rows.shape[:2], -1)
    detail = np.abs(np.diff(rows, prepend=rows[..., :1])).mean(axis=2)
    return np.stack([rows.mean(axis=2), rows.std(axis=2), detail], axis=2)


def statistics_rows(heights: np.ndarray) -> np.ndarray:
    """How many rows `band_statistics` reads of images of these heights."""
    return -(-heights // np.maximum(1, heights // _STATISTICS_ROWS))


def _check_pair(model: Network, vae: Network) -> None:
    ours = model.preprocessing
    theirs = vae.preprocessing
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
