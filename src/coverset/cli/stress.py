from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, print_table, say


def run(
    calibration: o.CalibrationFile,
    images: o.LabelledImages,
    steps: Annotated[int, Option(help="Steps of the attack.")] = 10,
    copies: Annotated[int, Option(help="Noisy copies that each step averages over.")] = 4,
    model: o.MovedModel = None,
    image_bands: o.ImageBands = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Put a certificate's faults into labelled images, and compare plain with certified coverage."""
    o.check_report(report, calibration, images)
    certificate = jobs.load_calibration(calibration)
    if not isinstance(certificate, cs.Certificate):
        raise cs.CoversetError(f"{calibration} names no threat to test. Give a file made by certify.")
    network = jobs.reload(certificate.model, "classifier", model, calibration, device)
    result = cs.stress(
        certificate, network, images, steps=steps, copies=copies, image_bands=image_bands, seed=seed
    )
    if report:
        cs.write_report(result, report, images=images, model=network, image_bands=image_bands)
    if json:
        print_json({"plain": result.plain, "certified": result.certified, "skipped": result.skipped})
    else:
        columns = [*result.plain.values(), *result.certified.values()]
        rows: list[list[object]] = [
            ["all", columns[0].images, *(column.coverage for column in columns)],
            ["(mean size)", None, *(column.mean_size for column in columns)],
            *(
                [name, own.images, *(c.per_class[name].coverage for c in columns)]
                for name, own in columns[0].per_class.items()
            ),
        ]
        say(f"Coverage under {certificate.threat}:", "")
        print_table(
            ["class", "images", "plain: clean", "random", "attack", "certified: clean", "random", "attack"],
            rows,
        )
        say("", certificate.guarantee)
    exit_if_failed(result.skipped)
