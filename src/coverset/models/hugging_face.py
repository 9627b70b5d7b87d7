"""Image classifiers from Hugging Face's transformers."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import transformers

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing
from coverset.models.hub import limit_timeouts
from coverset.models.image_processors import processor_settings
from coverset.models.imagenet import imagenet_classes
from coverset.models.model import Model
from coverset.models.settings import (
    STEP_SETTINGS,
    MissingSettingError,
    Settings,
    distinct_classes,
    first_line,
    overridden,
)
from coverset.models.timm_models import timm_settings

# No prediction depends on these, so a file may lack them.
_UNUSED_WEIGHTS = ("num_batches_tracked", "mask_token")
# Copies of ImageNet's class list spell a few names in their own ways.
_FEWEST_IMAGENET_NAMES = 900
# While it loads a model, transformers changes torch's defaults for the whole process.
_ONE_AT_A_TIME = threading.Lock()


def from_hugging_face(name: str, options: Settings) -> Model:
    """`name` is a model on the hub, or a folder that holds one."""
    limit_timeouts()
    with _ONE_AT_A_TIME, _quiet():
        module = _load_classifier(name)
        own = _preprocessing(name, getattr(module.config, "num_channels", 3), options)
    own["classes"] = _classes([module.config.id2label[index] for index in range(module.config.num_labels)])
    return Model(module.eval(), **overridden(own, options))


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the reports and bars of transformers. What matters in them becomes an error here."""
    logs = transformers.utils.logging
    with ExitStack() as restore:
        logger = logs.get_logger("transformers")
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if hasattr(logs, "set_tqdm_hook"):  # version 4 has no hook, and shows no bar for one file
            hook = logs.set_tqdm_hook(lambda _, args, kwargs: logs.EmptyTqdm(*args, **kwargs))
            restore.callback(logs.set_tqdm_hook, hook)
        yield


def _load_classifier(name: str) -> Any:
    try:
        module, report = transformers.AutoModelForImageClassification.from_pretrained(
            name,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # to get them in the report
        )
    except Exception as error:  # the errors of transformers, the hub and safetensors share no base
        raise CoversetError(
            f"Could not load hf:{name} as an image classifier: {first_line(error)}."
        ) from None
    mismatched = [each if isinstance(each, str) else each[0] for each in report["mismatched_keys"]]
    absent = sorted(
        key for key in (*report["missing_keys"], *mismatched) if not key.endswith(_UNUSED_WEIGHTS)
    )
    if absent:
        raise CoversetError(
            f"hf:{name} has no weights that fit {listing(absent, 4)}, so those would be random. It may be a "
            "backbone without a classifier. Give a model that was fine-tuned to classify."
        )
    if not module.config.num_labels:
        raise CoversetError(f"hf:{name} has no classes. Give a model that was fine-tuned to classify.")
    return module


def _preprocessing(name: str, bands: int, given: Settings) -> Settings:
    if given.keys() >= set(STEP_SETTINGS):  # as when a calibration reloads it
        return {}
    try:
        return _from_processor(name, bands, given)
    except MissingSettingError:
        if not given.keys() >= {"size", "fit", "interpolation", "mean", "std"}:
            raise
    return {"bands": "rgb"} if bands == 3 else {}


def _from_processor(name: str, bands: int, given: Settings) -> Settings:
    try:
        processor: Any = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # as above
        raise MissingSettingError(
            f"Could not load the image processor of hf:{name}: {first_line(error)}. Save it beside the "
            "weights, or give size, fit, interpolation, mean and std in the model's settings."
        ) from None
    if hasattr(processor, "data_config"):  # a timm model, whose processor is timm's transform
        return timm_settings(processor.data_config, f"hf:{name}", given)
    return processor_settings(processor, bands, f"hf:{name}", given)


def _classes(labels: list[str]) -> Classes:
    imagenet = imagenet_classes()
    if len(labels) == len(imagenet):
        matches = sum(label in names for label, names in zip(labels, imagenet.aliases, strict=True))
        if matches > _FEWEST_IMAGENET_NAMES:
            return imagenet
    return distinct_classes(labels)
