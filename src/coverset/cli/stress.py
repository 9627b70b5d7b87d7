from typing import TYPE_CHECKING, Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, print_table, say

if TYPE_CHECKING:
    from coverset.certified.stress import Stress


def run(
    calibration: o.CalibrationFile,
    images: o.LabelledImages,
    steps: Annotated[int, Option(help="Steps of the attack.")] = 10,
    copies: Annotated[int, Option(help="Noisy copies that each step averages over.")] = 4,
    model: o.MovedModel = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Put a certificate's faults into labelled images, and compare plain with certified coverage."""
    result = cs.workflows.stress(
        calibration,
        images,
        steps=steps,
        copies=copies,
        model=model,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        device=device,
        seed=seed,
        report=report,
    )
    if json:
        print_json(
            {
                "plain": result.plain,
                "certified": result.certified,
                "certified_share": result.certified_share,
                "skipped": result.skipped,
            }
        )
    else:
        _print(result)
    exit_if_failed(result.skipped)


def _print(result: Stress) -> None:
    columns = [*result.plain.values(), *result.certified.values()]
    rows: list[list[object]] = [
        ["all", columns[0].images, *(column.coverage for column in columns)],
        ["(mean size)", None, *(column.mean_size for column in columns)],
        ["(marked certified)", None, *(None for _ in result.plain), *result.certified_share.values()],
    ]
    for name, own in columns[0].per_class.items():
        rows.append([name, own.images, *(column.per_class[name].coverage for column in columns)])
    say(f"Coverage under {result.certificate.threat}:", "")
    header = ["class", "images", "plain: clean", "random", "attack", "certified: clean", "random", "attack"]
    print_table(header, rows)
    say("", result.certificate.guarantee)
