from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import print_json, print_table, say

_BUDGETS = (30, 100, 300)


def run(
    data: o.Data,
    output: o.Output,
    count: Annotated[
        int | None, Option("--count", "-n", help="How many images to draw: 100 by default.")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Draw enough for a coverage within this of the target, such as 0.02.")
    ] = None,
    alpha: o.Alpha = 0.1,
    seed: Annotated[int | None, Option(min=0, help="Repeat a draw.")] = None,
    json: o.Json = False,
) -> None:
    """Draw images at random to label. Calibrating on them makes the sets exact again."""
    from coverset.storage.outputs import saved_outputs
    from coverset.storage.sample_sheet import write_sample

    if precision is not None:
        o.refuse_unused("with --precision", count=count)
        count = cs.images_for(precision, alpha)
    ranges = {n: cs.coverage_range(n, alpha) for n in _BUDGETS}
    outputs = saved_outputs(data, None)
    drawn = write_sample(data if outputs is None else outputs, 100 if count is None else count, output, seed)
    ranges = dict(sorted((ranges | ({drawn: cs.coverage_range(drawn, alpha)} if drawn else {})).items()))
    if json:
        print_json({"images": drawn, "coverage_ranges": ranges})
        return
    say(
        f"Wrote {drawn} images to {output}. Fill in every label, skipping none, and calibrate on that file.",
        "",
    )
    say(
        f"Any number of labels gives at least {1 - alpha:.0%} coverage on average. In nine calibrations of ten, it is:"
    )
    print_table(["labels", "from", "to"], [(n, *ends) for n, ends in ranges.items()])
