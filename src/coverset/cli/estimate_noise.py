import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import print_json, print_table, say
from coverset.core.errors import rounded


def run(
    clean: Annotated[Path, Argument(help="Images without the fault.")],
    new: Annotated[Path, Argument(help="Images of the same kind of scene, which may have it.")],
    by_class: Annotated[
        bool | None, Option("--by-class/--pooled", help="By default, by class if both sides are labelled.")
    ] = None,
    paired: Annotated[
        bool, Option("--paired", help="Both sides show the same scenes, under the same names.")
    ] = False,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    json: o.Json = False,
) -> None:
    """Compare new images with clean ones, band by band, and propose a threat."""
    result = cs.estimate_noise(
        clean,
        new,
        by_class=by_class,
        paired=paired,
        image_bands=image_bands,
        scale=1.0 if scale is None else scale,
        offset=offset or 0.0,
        nodata=nodata,
    )
    if json:
        print_json(result)
        return
    if not (found := [fault for fault in result.faults if fault.found]):
        say("No noise, offset, gain or striping stands out from the variation between images.")
        return
    rows = [(f.band, f.fault, f.label or "all", rounded(f.size), rounded(f.standard_error, 2)) for f in found]
    print_table(["band", "fault", "class", "size", "standard error"], rows)
    if noise := result.noise:
        say("", "For the random noise, calibrate with:", f"  {_flags('--noise', noise.sigma, noise.bands)}")
    if threat := result.threat:
        say(
            "",
            f"For the {threat.kind}, certify with:",
            f"  --threat {threat.kind} {_flags('--radius', threat.radius, threat.bands)}",
        )
    if result.uncovered:
        say("", f"That does not cover the {' or the '.join(result.uncovered)}: a threat is of one kind.")


def _flags(option: str, amount: Any, bands: Any) -> str:
    def joined(values: Any) -> str:
        return ",".join(map(str, values if isinstance(values, list | tuple) else [values]))

    texts = (
        [f"{name}={joined(each)}" for name, each in amount.items()]
        if isinstance(amount, dict)
        else [joined(amount)]
    )
    return shlex.join(
        ["--bands", joined(bands), *(word for text in texts for word in (option, text)), "--estimated"]
    )
