"""Models from timm: published weights or the user's checkpoint, with timm's preprocessing."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from timm.data import infer_imagenet_subset, resolve_data_config
from timm.models import PretrainedCfg
from torch import nn

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.core.paths import existing_file
from coverset.core.steps import Steps
from coverset.models.checkpoints import Tensors, read_checkpoint
from coverset.models.hub import limit_timeouts
from coverset.models.imagenet import imagenet_classes
from coverset.models.model import Model
from coverset.models.settings import MissingSettingError, Settings, distinct_classes, overridden

# The options of timm's train.py that change its images, and so must be repeated here.
_DATA_ARGUMENTS = ("input_size", "img_size", "mean", "std", "interpolation", "crop_pct", "crop_mode")


def from_timm(name: str, options: Settings) -> Model:
    """`name` is a timm name, or ARCHITECTURE@CHECKPOINT."""
    architecture, _, checkpoint = name.partition("@")
    options = dict(options)
    key = options.pop("checkpoint_key", None)
    module: Any
    if checkpoint:
        module, data_config = _from_checkpoint(architecture, existing_file(checkpoint), key, options)
    else:
        if not timm_config(architecture).num_classes:
            raise CoversetError(
                f"timm:{name} is a backbone with no classifier on top. Choose a fine-tuned one, or train "
                "one from it."
            )
        module = pretrained_timm(architecture)
        data_config = resolve_data_config(model=module)
    own = timm_settings(data_config, f"timm:{name}", options)
    if module.num_classes == module.pretrained_cfg["num_classes"]:
        own["classes"] = timm_classes(module)
    return Model(module.eval(), **overridden(own, options))


def timm_settings(data_config: dict[str, Any], source: str, given: Settings) -> Settings:
    """The settings that do what timm's evaluation transform does for `data_config`."""
    bands, *size = data_config["input_size"]
    own: Settings = {
        "size": size,
        "fit": data_config["crop_mode"],
        "interpolation": data_config["interpolation"],
    }
    crop = data_config["crop_pct"]
    if crop <= 1:
        own["crop"] = crop
    else:  # timm then shrinks the image, and pads it
        own["resize_to"] = [math.floor(side / crop) for side in size]
    if len(data_config["mean"]) == bands:
        own |= {"mean": data_config["mean"], "std": data_config["std"]}
        if bands == 3:
            own["bands"] = "rgb"
        if "mean" not in given:
            own["value_range"] = (0, 1)
    elif "mean" not in given:
        raise MissingSettingError(
            f"{source} takes {bands} bands, so give their mean and std in the model's settings."
        )
    return own


def timm_config(name: str) -> PretrainedCfg:
    """The pretrained configuration of a name in timm's own registry.

    Names come from files too. A hub or folder prefix would let a file choose what is fetched.
    """
    try:
        known = not set(name) & set(":/\\") and timm.is_model(name)
        config = timm.get_pretrained_cfg(name) if known else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        raise CoversetError(
            f"timm has no model {name!r}. Give a name from timm.list_pretrained(), such as timm:resnet50.a1_in1k."
        )
    return config


def size_option(name: str, size: Sequence[int]) -> dict[str, Any]:
    """What builds an architecture for images of `size`, if it takes only one size."""
    if not timm_config(name).fixed_input_size:
        return {}
    height, width = size
    return {"img_size": height if height == width else (height, width)}  # a few take no pair


def pretrained_timm(name: str, **options: Any) -> nn.Module:
    """A timm model with its published safetensors weights, from the local cache if they are there."""
    repository = timm_config(name).hf_hub_id
    if not repository:
        raise CoversetError(f"timm publishes no weights for {name}. Choose one from timm.list_pretrained().")
    cached = try_to_load_from_cache(repository, "model.safetensors")
    if not isinstance(cached, str) and not constants.HF_HUB_OFFLINE:
        logging.getLogger("coverset").warning("Downloading %s from huggingface.co, once.", repository)
    limit_timeouts()
    try:
        path = cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the errors of the hub's client share no base
        raise CoversetError(
            f"Could not download {repository} ({type(error).__name__}). Check the connection to huggingface.co."
        ) from error
    overlay = {"file": path, "custom_load": False}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


def timm_classes(module: nn.Module) -> Classes | None:
    """The classes of the module's published weights, if timm knows them."""
    if names := getattr(module, "pretrained_cfg", {}).get("label_names"):
        return distinct_classes(names)
    dataset = infer_imagenet_subset(module)
    return None if dataset is None else imagenet_classes(dataset)


def _from_checkpoint(
    name: str, path: Path, key: str | None, given: Settings
) -> tuple[nn.Module, dict[str, Any]]:
    """The module, and the data configuration that it was trained with."""
    config = timm_config(name)
    checkpoint = read_checkpoint(path)
    arguments = checkpoint.timm_arguments
    if arguments.get("model_kwargs"):
        raise CoversetError(
            f"{path} was trained with the model options {listing(arguments['model_kwargs'])}. Build it "
            "with them in a function of your own, and name that as py:FILE.py:FUNCTION."
        )
    head = _weight_name(config.classifier)
    stem = _weight_name(config.first_conv)
    state = checkpoint.state_dict(name, (stem, head), key)
    data_arguments = {option: arguments.get(option) for option in _DATA_ARGUMENTS}
    options: dict[str, Any] = {"num_classes": len(state[head])}
    if arguments.get("gp"):
        options["global_pool"] = arguments["gp"]
    size = Steps(size=given.get("size") or arguments.get("img_size")).size
    size = size or (arguments.get("input_size") or ())[1:]
    if size:
        options |= size_option(name, size)
    try:
        module, bands = _with_bands_of(state, stem, name, options)
        module.load_state_dict(state)
        data_config = resolve_data_config(data_arguments | {"in_chans": bands}, model=module)
    except (RuntimeError, AssertionError, IndexError) as error:
        cause = " ".join(str(error).split())[:200]
        raise CoversetError(
            f"{path} does not fit {name} ({cause}). Check the architecture's name, and give the setting "
            '"size" if it was trained at another.'
        ) from None
    data_config["input_size"] = (bands, *data_config["input_size"][1:])
    return module, data_config


def _weight_name(layer: str | tuple[str, ...] | None) -> str:
    """The name in a state dict of the weight of a layer, or of the first of several."""
    return f"{layer[0] if isinstance(layer, tuple) else layer}.weight"


def _with_bands_of(state: Tensors, stem: str, name: str, options: dict[str, Any]) -> tuple[nn.Module, int]:
    """A new module that takes as many bands as `state` does, and that number."""
    module = timm.create_model(name, **options)
    usual_bands = timm_config(name).input_size[0]
    # A first layer that takes whole patches has many inputs for each band.
    inputs_per_band = module.get_parameter(stem).shape[1] // usual_bands
    bands = state[stem].shape[1] // inputs_per_band
    if bands != usual_bands:
        module = timm.create_model(name, in_chans=bands, **options)
    return module, bands
