"""Prediction sets for image classifiers that keep their coverage under shift and sensor faults."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coverset.core.adaptation import ADAPTERS, Adaptation
from coverset.core.calibration import Calibration
from coverset.core.comparison import compare
from coverset.core.errors import CoversetError, CoversetWarning, explaining_imports
from coverset.core.estimate import Estimate
from coverset.core.fitting import calibrate
from coverset.core.guarantee import Guarantee
from coverset.core.metrics import Evaluation, evaluate
from coverset.core.multilabel import MultiLabelCalibration, calibrate_multilabel
from coverset.core.outputs import Outputs
from coverset.core.planning import coverage_range, images_for
from coverset.core.scores import Score
from coverset.core.sets import PredictionSets
from coverset.core.shift_result import Shift, Verdict
from coverset.core.threshold import threshold

if TYPE_CHECKING:
    from coverset import workflows as workflows
    from coverset.certified.band_statistics import estimate_noise as estimate_noise
    from coverset.certified.certificate import Certificate as Certificate
    from coverset.certified.fitting import certify as certify
    from coverset.certified.stress import stress as stress
    from coverset.certified.sweep import size_by_radius as size_by_radius
    from coverset.certified.sweep import sweep as sweep
    from coverset.certified.threat import Noise as Noise
    from coverset.certified.threat import Threat as Threat
    from coverset.data.pixel_labels import read_pixels as read_pixels
    from coverset.data.scenes import Scene as Scene
    from coverset.estimator import ConformalClassifier as ConformalClassifier
    from coverset.execution.inference import infer as infer
    from coverset.execution.journal import Journal as Journal
    from coverset.execution.ray_data import Ray as Ray
    from coverset.models.loading import load_model as load_model
    from coverset.models.loading import load_vae as load_vae
    from coverset.models.model import Model as Model
    from coverset.models.pixel_classifier import PixelClassifier as PixelClassifier
    from coverset.online.monitor import Monitor as Monitor
    from coverset.online.stream import Stream as Stream
    from coverset.report import plot as plot
    from coverset.report.reports import write_report as write_report
    from coverset.shift.image_rehearsal import adapt_model as adapt_model
    from coverset.shift.image_rehearsal import rehearse as rehearse
    from coverset.shift.norm_layers import minimise_entropy as minimise_entropy
    from coverset.shift.recalibration import recalibrate as recalibrate
    from coverset.storage.archive import load as load
    from coverset.storage.archive import save as save
    from coverset.storage.maps import write_map as write_map
    from coverset.storage.outputs import read_outputs as read_outputs
    from coverset.storage.sets import write_sets as write_sets
    from coverset.training.classifier import train as train
    from coverset.training.vae import train_vae as train_vae
    from coverset.workflows.assessing import assess as assess
    from coverset.workflows.predictor import Predictor as Predictor
    from coverset.workflows.raster_maps import map_pixels as map_pixels

__version__ = "0.1.0"

ADAPTERS.filled_by("coverset.shift")

# Loaded on first use, so that `import coverset` costs no more than NumPy.
_LAZY = {
    "Certificate": "certified.certificate",
    "ConformalClassifier": "estimator",
    "Journal": "execution.journal",
    "Model": "models.model",
    "Monitor": "online.monitor",
    "Noise": "certified.threat",
    "PixelClassifier": "models.pixel_classifier",
    "Predictor": "workflows.predictor",
    "Ray": "execution.ray_data",
    "Scene": "data.scenes",
    "Stream": "online.stream",
    "Threat": "certified.threat",
    "adapt_model": "shift.image_rehearsal",
    "assess": "workflows.assessing",
    "certify": "certified.fitting",
    "estimate_noise": "certified.band_statistics",
    "infer": "execution.inference",
    "load": "storage.archive",
    "load_model": "models.loading",
    "load_vae": "models.loading",
    "map_pixels": "workflows.raster_maps",
    "minimise_entropy": "shift.norm_layers",
    "read_outputs": "storage.outputs",
    "read_pixels": "data.pixel_labels",
    "recalibrate": "shift.recalibration",
    "rehearse": "shift.image_rehearsal",
    "save": "storage.archive",
    "size_by_radius": "certified.sweep",
    "stress": "certified.stress",
    "sweep": "certified.sweep",
    "train": "training.classifier",
    "train_vae": "training.vae",
    "write_map": "storage.maps",
    "write_report": "report.reports",
    "write_sets": "storage.sets",
}
_LAZY_MODULES = {"plot": "report.plot", "workflows": "workflows"}

__all__ = [
    "Adaptation",
    "Calibration",
    "CoversetError",
    "CoversetWarning",
    "Estimate",
    "Evaluation",
    "Guarantee",
    "MultiLabelCalibration",
    "Outputs",
    "PredictionSets",
    "Score",
    "Shift",
    "Verdict",
    "calibrate",
    "calibrate_multilabel",
    "compare",
    "coverage_range",
    "evaluate",
    "images_for",
    "threshold",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"coverset.{_LAZY_MODULES[name]}")
    if name not in _LAZY:
        raise AttributeError(f"module 'coverset' has no attribute {name!r}")
    with explaining_imports():
        return getattr(import_module(f"coverset.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY, *_LAZY_MODULES]
