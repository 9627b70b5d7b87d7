import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, note, print_json, say

NewAlpha = Annotated[float | None, Option(help="Use another miss rate than the calibration's.")]


def run(
    calibration: o.CalibrationFile,
    data: o.Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The CSV file to write. By default, standard output.")
    ] = None,
    adapt: o.Adapt = "none",
    alpha: NewAlpha = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    json: o.Json = False,
) -> None:
    """Write a prediction set for each image."""
    from coverset.io.sets import check_sets_path, write_csv

    if output is not None:
        check_sets_path(output)
        o.check_output(output, calibration, data)
    elif json:
        raise cs.CoversetError("--json prints the figures, so the sets need a file. Give one with -o.")
    sets, figures = jobs.make_sets(
        calibration,
        data,
        labelled=False,
        adapt=adapt,
        alpha=alpha,
        model=model,
        vae=vae,
        image_bands=image_bands,
        device=device,
        seed=seed,
    )
    size = float(sets.sizes.mean()) if len(sets) else 0.0
    if output is None:
        write_csv(sets, sys.stdout)
        for line in explain(sets, figures):
            note(line)
    else:
        cs.write_sets(sets, output)
        if json:
            print_json(
                {"images": len(sets), "mean_size": size, "guarantee": sets.guarantee, "skipped": sets.skipped}
                | figures
            )
        else:
            say(f"Wrote {len(sets)} sets of mean size {size:.2f} to {output}.", *explain(sets, figures))
    exit_if_failed(sets.skipped)


def explain(sets: cs.PredictionSets, figures: dict[str, Any]) -> list[str]:
    """How the sets were made, and what they promise."""
    lines = [f"They took {figures['mean_passes']:.1f} passes an image."] if "mean_passes" in figures else []
    if "severity" in figures.get("adaptation", {}):
        lines.append(
            f"Shift severity: the reconstruction loss is {figures['adaptation']['severity']:.2f} times the usual."
        )
    return [*lines, str(sets.guarantee)]
