import coverset as cs
from coverset.cli import jobs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, say


def run(
    images: o.Images,
    model: o.Model,
    output: o.Output,
    model_settings: o.ModelSettings = None,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    json: o.Json = False,
) -> None:
    """Run a model over images and save its outputs. Run it again to resume if it was stopped."""
    o.check_output(output, images, model, vae)
    if output.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz"):
        raise cs.CoversetError(
            f"infer writes coverset's own format, not {output.suffix}. Use a name such as {output.stem}.out."
        )
    network = jobs.load_model(model, model_settings, scale, precision, device)
    judge = jobs.load_vae(vae, network, precision, device)
    with o.engine(engine, address, workers, gpus), jobs.journal_for(output) as journal:
        outputs = cs.infer(network, images, vae=judge, image_bands=image_bands, journal=journal)
        cs.save(outputs, output)
    labelled = outputs.labels is not None
    if json:
        print_json(
            {
                "images": len(outputs),
                "labelled": labelled,
                "skipped": outputs.skipped,
                "resumed_chunks": journal.resumed,
            }
        )
    else:
        say(
            f"Saved the outputs of {len(outputs)} {'labelled' if labelled else 'unlabelled'} images to {output}."
        )
    exit_if_failed(outputs.skipped)
