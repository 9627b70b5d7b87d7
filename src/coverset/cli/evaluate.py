import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.predict import NewAlpha, explain
from coverset.cli.printing import exit_if_failed, print_json, print_table, say


def run(
    calibration: o.CalibrationFile,
    data: o.Data,
    adapt: o.Adapt = "none",
    alpha: NewAlpha = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    device: o.Device = None,
    seed: o.NoiseSeed = None,
    json: o.Json = False,
) -> None:
    """Score the sets that predict would give, on labelled images."""
    sets, figures = jobs.make_sets(
        calibration,
        data,
        labelled=True,
        adapt=adapt,
        alpha=alpha,
        model=model,
        vae=vae,
        image_bands=image_bands,
        device=device,
        seed=seed,
    )
    result = cs.evaluate(sets)
    if json:
        print_json(vars(result) | figures | {"skipped": sets.skipped})
    else:
        say(f"Coverage {result.coverage:.3f} and mean size {result.mean_size:.2f} on {result.images} images.")
        say(*explain(sets, figures))
        for what, summaries in (("class", result.per_class), ("group", result.per_group)):
            if summaries:
                say("")
                worst_first = sorted(summaries.items(), key=lambda item: item[1].coverage)
                print_table(
                    [what, "images", "coverage", "mean size"],
                    [(name, *vars(s).values()) for name, s in worst_first],
                    25,
                )
    exit_if_failed(sets.skipped)
