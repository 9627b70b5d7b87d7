"""Models from timm, Hugging Face and the user's own code, each with its own preprocessing."""

import pickle
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import timm
import torch

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.paths import existing_file
from coverset.models import architectures
from coverset.models.model import Model
from coverset.models.plugins import import_named


def from_timm(name: str, options: dict[str, Any]) -> Model:
    """`name` is a timm name, or ARCHITECTURE@CHECKPOINT."""
    name, _, checkpoint = name.partition("@")
    module = (
        _with_checkpoint(name, existing_file(checkpoint), options)
        if checkpoint
        else architectures.pretrained_timm(name)
    )
    config = timm.data.resolve_model_data_config(module)
    bands = next(layer.in_channels for layer in module.modules() if isinstance(layer, torch.nn.Conv2d))
    own = {
        "size": config["input_size"][1:],
        "crop": min(config["crop_pct"], 1.0),
        "fit": config["crop_mode"],
        "interpolation": config["interpolation"],
    }
    if bands == config["input_size"][0]:
        own |= {"bands": "rgb" if bands == 3 else None, "mean": config["mean"], "std": config["std"]}
        own |= {} if "mean" in options else {"value_range": (0, 1)}
    elif "mean" not in options:
        raise CoversetError(
            f"The checkpoint takes {bands} bands, so give their mean and std in the model's settings."
        )
    if module.num_classes == module.pretrained_cfg["num_classes"]:  # type: ignore[index]
        own["classes"] = architectures.timm_classes(module)
    return Model(module.eval(), **own | options)


def _with_checkpoint(name: str, path: Path, options: dict[str, Any]) -> torch.nn.Module:
    config = architectures.timm_config(name)
    try:
        state: Any = (
            safetensors.torch.load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError):
        raise CoversetError(
            f"{path} is damaged, or holds more than tensors. Save module.state_dict() alone."
        ) from None
    state = next((state[key] for key in ("state_dict", "model_state_dict", "model") if key in state), state)
    for prefix in ("module.", "_orig_mod.", "model.", "backbone."):  # what wrappers put before the names
        if all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    head, stem = (
        f"{layer if isinstance(layer, str) else layer[0]}.weight"
        for layer in (config.classifier, config.first_conv)
    )
    try:
        shape: dict[str, Any] = {"num_classes": len(state[head]), "in_chans": state[stem].shape[1]}
        sized = {"img_size": options["size"]} if config.fixed_input_size and "size" in options else {}
        module = timm.create_model(name, **shape, **sized)
        module.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise CoversetError(f"{path} does not fit {name} ({cause}). Check the architecture's name.") from None
    return module


def from_hugging_face(name: str, options: dict[str, Any]) -> Model:
    import transformers

    transformers.logging.disable_progress_bar()
    safe: dict[str, Any] = {"trust_remote_code": False}
    try:
        module = transformers.AutoModelForImageClassification.from_pretrained(
            name, use_safetensors=True, **safe
        )
        steps = transformers.AutoImageProcessor.from_pretrained(name, **safe).to_dict()
    except (OSError, ValueError) as error:
        raise CoversetError(
            f"Could not load hf:{name} as an image classifier: {str(error).splitlines()[0]}"
        ) from None
    labels = [module.config.id2label[index] for index in range(module.config.num_labels)]
    imagenet = architectures.imagenet_classes()
    same = (
        len(labels) == len(imagenet)
        and sum(a in b for a, b in zip(labels, imagenet.aliases, strict=True)) > 900
    )
    own: dict[str, Any] = {
        "classes": imagenet if same else Classes(labels),
        "bands": "rgb",
        "value_range": (0, 1),
    }
    unit = 255 * steps.get("rescale_factor", 1 / 255) if steps.get("do_rescale", True) else 255
    mean, std = (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize", True) else (0, 1)
    own |= {"mean": torch.tensor(mean).double() / unit, "std": torch.tensor(std).double() / unit}
    own["interpolation"] = "bicubic" if steps.get("resample") == 3 else "bilinear"
    size, crop = steps.get("size") or {}, steps.get("crop_size") if steps.get("do_center_crop") else None
    if side := size.get("shortest_edge"):
        # ConvNeXt's processor, which ResNet shares, crops below 384 pixels and squashes from there on.
        cropped = {"crop": steps.get("crop_pct") or 1.0} if side < 384 else {"fit": "squash"}
        own |= (
            {"size": crop["height"], "crop": min(1.0, crop["height"] / side)}
            if crop
            else {"size": side} | cropped
        )
    elif size.get("height"):
        final = crop or size
        own |= {
            "size": (final["height"], final["width"]),
            "crop": min(1.0, final["height"] / size["height"]),
            "fit": "squash",
        }
    elif "size" not in options:
        raise CoversetError(
            f"hf:{name} resizes by {listing(size) or 'no known rule'}. Give size in the model's settings."
        )
    return Model(module.eval(), **own | options)


def from_factory(name: str, options: dict[str, Any]) -> Model:
    """`name` is FILE.py:FUNCTION or MODULE:FUNCTION. The function returns a torch module or a `Model`."""
    made = import_named(name)()
    if isinstance(made, Model):
        own: dict[str, Any] = {"classes": made.classes or None, "device": made.device} | vars(
            made.preprocessing
        )
        if len(made.classes) != len(made._all_classes):
            own |= {"classes": made._all_classes, "subset": made._subset}
        own["precision"] = made._asked_precision
        model = Model(made.module, **own | options)
        model.was_training = made.was_training
        return model
    return Model(made, **options)
