"""The call behind `infer`: run a model, and save its outputs."""

from pathlib import Path
from typing import NamedTuple, Unpack

from coverset.core.errors import CoversetError, explaining_imports
from coverset.core.given import Images
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.data.sheets import SUFFIXES
from coverset.execution import inference
from coverset.execution.engines import Engine
from coverset.storage.archive import save
from coverset.storage.destinations import Kind, check_destinations
from coverset.workflows.inputs import open_images
from coverset.workflows.networks import (
    ModelSettings,
    ModelSource,
    engine_of,
    input_files,
    journal_for,
    open_model,
    open_vae,
    running,
)
from coverset.workflows.options import DataOptions, check_known


class Inferred(NamedTuple):
    """The result of `infer`, with the number of chunks that an earlier run had finished."""

    outputs: Outputs
    resumed_chunks: int


@explaining_imports()
def infer(
    images: Images,
    *,
    model: ModelSource,
    output: PathLike,
    model_settings: ModelSettings | None = None,
    vae: ModelSource | None = None,
    witness: str = "auto",
    precision: str = "auto",
    device: str | None = None,
    engine: Engine | str | None = None,
    **options: Unpack[DataOptions],
) -> Inferred:
    """Run a model over images and save its outputs. A job that was stopped resumes when it is run again.

    Args:
        images, engine: as for `cs.infer`.
        model, vae, precision, device: as for `cs.load_model`, or a model that is loaded.
        output: the file to write.
        witness: "auto", "timm:NAME" or "none". It runs on up to 1,000 of the images, for `predict` to adapt by.
        model_settings: the settings of `cs.load_model`, or a JSON file of them.
        options: see `DataOptions`.

    Returns:
        The outputs.

    Raises:
        CoversetError: as `cs.infer` does; or `output` is an input, or a file of another kind.
    """
    check_known(options, DataOptions)
    if Path(output).suffix.lower() in (*SUFFIXES, ".npy", ".npz"):
        raise CoversetError(
            f"infer writes coverset's own format, not {Path(output).suffix}. "
            f"Use a name such as {Path(output).stem}.out."
        )
    engine = engine_of(engine)
    source = open_images(images, options)
    check_destinations(
        [(output, Kind.OUTPUTS)], lambda: input_files([images, source], model, model_settings, vae)
    )
    network = open_model(model, model_settings, precision, device, options)
    autoencoder = open_vae(vae, network, precision, device)
    with running(engine), journal_for(output) as journal:
        outputs = inference.infer(
            network, source, vae=autoencoder, witness=witness, journal=journal, engine=engine
        )
        save(outputs, output)
    return Inferred(outputs, journal.resumed if journal else 0)
