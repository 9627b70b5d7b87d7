"""Run a model on a source, whichever kind of model that was opened for."""

from typing import Any

from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.outputs import Outputs
from coverset.data.sources import Source
from coverset.execution.engines import engine_or_default
from coverset.execution.inference import infer
from coverset.models.network import Network


def outputs_of(network: Network, source: Source, **options: Any) -> Outputs:
    """`infer` with these options. A pixel model gives the outputs of labelled pixels, and has no witness."""
    if not source.per_pixel:
        return infer(network, source, **options)
    from coverset.data.labelled_windows import LabelledWindows
    from coverset.execution.pixelwise import LabelledPass

    if not isinstance(source, LabelledWindows):
        raise needs_a_map()
    witness = options.get("witness") not in (None, "auto", "none")
    refuse_unused("on a pixel model", vae=options.get("vae"), noise=options.get("noise"), witness=witness)
    return LabelledPass(network, source).infer(engine_or_default(options.get("engine")))


def needs_a_map() -> CoversetError:
    return CoversetError(
        "A pixel model's sets are a map. Give `output=` a name that ends in .tif, or in Python call Predictor.map."
    )
