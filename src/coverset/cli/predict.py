import io
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, note, print_json, say
from coverset.cli.request import Request
from coverset.report.answers import explain


def run(
    calibration: o.CalibrationFile,
    data: Annotated[Path, Argument(help="A folder of images, a manifest, saved outputs, or a scene to map.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A .csv, .jsonl or .parquet file, or .tif for a map. By default, CSV on standard output.",
        ),
    ] = None,
    adapt: o.Adapt = None,
    adapt_model: o.AdaptModel = False,
    alpha: Annotated[
        str | None, Option(help="Another miss rate, or several (0.05,0.1): each then gets its own file.")
    ] = None,
    p_values: Annotated[
        Path | None,
        Option(help="Also write conformal p-values, confidence and credibility to this CSV file."),
    ] = None,
    window: Annotated[
        int | None, Option(help="The side of a scene's windows. By default, that of the calibration's tiles.")
    ] = None,
    stride: Annotated[
        int | None, Option(help="Pixels from one window to the next. By default, the window.")
    ] = None,
    stream: Annotated[
        Path | None, Option(help="Follow the labels that update feeds to this state file.")
    ] = None,
    tracker: Annotated[
        str | None, Option(help="A new stream's method: aci (the default), dtaci, quantile or recency.")
    ] = None,
    step: Annotated[float | None, Option(help="The step of aci or quantile.")] = None,
    half_life: Annotated[
        float | None, Option(help="Images over which a label's weight halves, for recency.")
    ] = None,
    id_prefix: Annotated[
        str | None, Option(help="Put this before each id, to keep ids unique in a stream.")
    ] = None,
    score: o.OwnScore = None,
    model: o.MovedModel = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    device: o.Device = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    seed: o.NoiseSeed = None,
    report: o.Report = None,
    json: o.Json = False,
) -> None:
    """Write a prediction set for each image, or map a scene. Run it again to resume if it was stopped."""
    request = Request.of(locals())
    from coverset.storage import sets as set_files

    alphas = o.numbers(alpha, "--alpha") if alpha else []
    paths, pages = (_for_each_alpha(path, alphas) for path in (output, report))
    if output is None and (json or len(alphas) > 1):
        raise cs.CoversetError("With --json or several alphas, the sets need a file. Give one with -o.")
    if output and not request.wants_map:
        set_files.check_sets_path(output)
    for target in filter(None, [*paths, p_values]):
        o.check_output(target, calibration, data, stream, output if target is p_values else None)
    for page in pages:
        o.check_report(page, calibration, data, stream, p_values)
    if stream is None:
        o.refuse_unused(
            "without --stream", tracker=tracker, step=step, half_life=half_life, id_prefix=id_prefix
        )
    else:
        o.refuse_unused(
            "in a stream, which follows its labels",
            adapt=adapt,
            adapt_model=adapt_model or None,
            alpha=alpha,
            seed=seed,
        )
    if p_values and (
        not isinstance(request.loaded, cs.Calibration) or request.of_pixels or adapt_model or adapt == "eacp"
    ):
        raise cs.CoversetError(
            "p-values need a plain calibration, its own model, and images or a table of outputs."
        )
    if request.of_pixels and request.wants_map:
        o.refuse_unused(
            "on a raster of probabilities",
            adapt=adapt,
            stream=stream,
            seed=seed,
            engine=None if engine == "local" else engine,
        )
        return _map_pixels(request, alphas, paths, pages, json)

    with o.engine(engine, address, workers, gpus), jobs.journal_for(output) as journal:
        if stream is None:
            results = request.sets(alphas, journal)
        else:
            following = cs.Stream(request.loaded, stream, method=tracker, step=step, half_life=half_life)
            outputs = request.outputs(journal)
            ids = (
                None if outputs.ids is None else [f"{id_prefix or ''}{name}" for name in outputs.ids.tolist()]
            )
            results = [(following.predict(outputs, ids=ids), {})]
        if p_values and (judged := results[0][0].outputs) is not None:
            set_files.write_p_values(request.loaded.p_values(judged), results[0][0].ids, p_values)
        for path, (sets, _) in zip(paths, results, strict=True):
            if path is None:
                if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as in a file, in any locale
                    sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
                set_files.write_csv(sets, sys.stdout)
            elif request.wants_map and request.scene:
                cs.write_map(sets, request.scene, path)
            else:
                cs.write_sets(sets, path)

    summaries = []
    for path, page, (sets, figures) in zip(paths, pages, results, strict=True):
        if page:
            request.write_report(sets, page)
        size = float(sets.sizes.mean()) if len(sets) else 0.0
        summaries.append(
            {"images": len(sets), "mean_size": size, "guarantee": sets.guarantee, "skipped": sets.skipped}
            | figures
        )
        if path is None:
            for line in explain(sets, figures):
                note(line)
        else:
            preview = _preview(path) if request.wants_map else ""
            if not json:
                say(
                    f"Wrote {len(sets)} sets of mean size {size:.2f} to {path}{preview}.",
                    *explain(sets, figures),
                )
    if json:
        print_json(summaries if len(summaries) > 1 else summaries[0])
    exit_if_failed(results[0][0].skipped)


def _for_each_alpha(path: Path | None, alphas: list[float]) -> list[Path | None]:
    return (
        [path] if len(alphas) < 2 else [path and path.with_stem(f"{path.stem}-{alpha:g}") for alpha in alphas]
    )


def _preview(path: Path) -> str:
    from coverset.report.maps import map_preview
    from coverset.report.style import save_figure

    save_figure(map_preview(path), preview := path.with_suffix(".preview.png"))
    return f", with a preview in {preview}"


def _map_pixels(
    request: Request, alphas: list[float], paths: list[Any], pages: list[Any], json: bool
) -> None:
    request.refuse_image_options()
    summaries = []
    for path, page, calibration in zip(
        paths, pages, [request.loaded.with_alpha(a) for a in alphas] or [request.loaded], strict=True
    ):
        pixels, size = cs.map_pixels(calibration, request.data, path)
        summaries.append({"pixels": pixels, "mean_size": size, "guarantee": calibration.guarantee})
        preview = _preview(path)
        if page:
            cs.write_report(path, page)
        if not json:
            say(
                f"Wrote the sets of {pixels} pixels, of mean size {size:.2f}, to {path}{preview}.",
                calibration.guarantee,
            )
    if json:
        print_json(summaries if len(summaries) > 1 else summaries[0])
