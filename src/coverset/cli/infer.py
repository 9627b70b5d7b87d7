import coverset as cs
from coverset.cli import options as o
from coverset.cli import parsing
from coverset.cli.printing import exit_if_failed, print_json, say


def run(
    images: o.Images,
    model: o.Model,
    output: o.Output,
    model_settings: o.ModelSettings = None,
    vae: o.Vae = None,
    witness: o.Witness = "auto",
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    offset: o.Offset = None,
    nodata: o.Nodata = None,
    label_column: o.LabelColumn = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    engine: o.Engine = "local",
    address: o.Address = None,
    workers: o.Workers = None,
    gpus: o.Gpus = None,
    json: o.Json = False,
) -> None:
    """Run a model over images and save its outputs. Run it again to resume if it was stopped."""
    outputs, resumed = cs.workflows.infer(
        images,
        model=model,
        output=output,
        model_settings=model_settings,
        vae=vae,
        witness=witness,
        image_bands=image_bands,
        scale=scale,
        offset=offset,
        nodata=nodata,
        label_column=label_column,
        precision=precision,
        device=device,
        engine=parsing.engine(engine, address, workers, gpus),
    )
    labelled = outputs.labels is not None
    if json:
        print_json(
            {
                "images": len(outputs),
                "labelled": labelled,
                "skipped": outputs.skipped,
                "resumed_chunks": resumed,
            }
        )
    else:
        say(
            f"Saved the outputs of {len(outputs)} {'labelled' if labelled else 'unlabelled'} images to {output}."
        )
    exit_if_failed(outputs.skipped)
