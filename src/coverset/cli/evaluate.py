from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, print_table, say
from coverset.cli.request import Request
from coverset.report.answers import explain


def run(
    calibration: o.CalibrationFile,
    data: o.Data,
    labels: o.LabelRaster = None,
    adapt: o.Adapt = None,
    adapt_model: o.AdaptModel = False,
    alpha: Annotated[float | None, Option(help="Use another miss rate than the calibration's.")] = None,
    score: o.OwnScore = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Score the sets that predict would give, on labelled images."""
    request = Request.of(locals(), labelled=True)
    o.check_report(report, calibration, data)
    ((sets, figures),) = request.sets([] if alpha is None else [alpha])
    result = cs.evaluate(sets)
    if report:
        request.write_report(sets, report)
    if json:
        print_json(result.to_dict() | figures | {"skipped": sets.skipped})
    else:
        low, high = result.interval
        slab, failed = "", []
        if result.worst_slab_coverage is not None:
            slab = (
                f" The worst fifth of similar images (the worst slab) has {result.worst_slab_coverage:.3f}."
            )
        if result.verdict == "below target" and sets.guarantee.kind != "estimated":
            failed = ["These images probably break that assumption. Calibrate on images like them."]
        say(
            f"Coverage {result.coverage:.3f} on {result.images} images "
            f"(95% interval {low:.3f} to {high:.3f}): {result.verdict}.",
            f"Mean size {result.mean_size:.2f}; {result.singleton_rate:.0%} of the sets have one class "
            f"and {result.empty_rate:.0%} none.",
            f"Classes are {result.class_gap:.3f} from the target on average.{slab}",
            *explain(sets, figures),
            *failed,
        )
        worst_first = dict(sorted(result.per_class.items(), key=lambda item: item[1].coverage))
        tables = {
            "class": worst_first,
            "group": result.per_group,
            "set size": result.by_size,
            "severity": result.by_severity,
        }
        for what, summaries in tables.items():
            if summaries:
                say("")
                print_table(
                    [what, "images", "coverage", "mean size"],
                    [(n, *vars(s).values()) for n, s in summaries.items()],
                    25,
                )
    exit_if_failed(sets.skipped)
