import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import exit_if_failed, print_json, say


def run(
    images: o.Images,
    model: o.Model,
    output: o.Output,
    vae: o.Vae = None,
    image_bands: o.ImageBands = None,
    scale: o.Scale = None,
    precision: o.Precision = "auto",
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Run a model over images and save its outputs, to use in place of the images."""
    o.check_output(output, images, model, vae)
    network = cs.load_model(model, scale=scale, precision=precision, device=device)
    judge = cs.load_vae(vae, scale=scale, precision=precision, device=device) if vae else None
    outputs = cs.infer(network, images, vae=judge, image_bands=image_bands)
    cs.save(outputs, output)
    labelled = outputs.labels is not None
    if json:
        print_json({"images": len(outputs), "labelled": labelled, "skipped": outputs.skipped})
    else:
        say(
            f"Saved the outputs of {len(outputs)} {'labelled' if labelled else 'unlabelled'} images to {output}."
        )
    exit_if_failed(outputs.skipped)
