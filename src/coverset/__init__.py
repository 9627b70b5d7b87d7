"""Prediction sets for image classifiers that keep their coverage under shift and sensor faults."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from coverset.core.calibration import Calibration
from coverset.core.comparison import compare
from coverset.core.errors import CoversetError, CoversetWarning, explaining_imports
from coverset.core.fitting import calibrate
from coverset.core.metrics import Evaluation, evaluate
from coverset.core.multilabel import MultiLabelCalibration, calibrate_multilabel
from coverset.core.outputs import Outputs
from coverset.core.planning import coverage_range, images_for
from coverset.core.scores import Score
from coverset.core.sets import Guarantee, PredictionSets
from coverset.core.threshold import threshold

if TYPE_CHECKING:
    from coverset.engines.ray_data import Ray as Ray
    from coverset.estimator import ConformalClassifier as ConformalClassifier
    from coverset.io.archive import load as load
    from coverset.io.archive import save as save
    from coverset.io.journal import Journal as Journal
    from coverset.io.maps import write_map as write_map
    from coverset.io.monitors import Monitor as Monitor
    from coverset.io.pixels import map_pixels as map_pixels
    from coverset.io.pixels import read_pixels as read_pixels
    from coverset.io.scenes import Scene as Scene
    from coverset.io.sets import write_sets as write_sets
    from coverset.io.streams import Stream as Stream
    from coverset.io.tables import read_outputs as read_outputs
    from coverset.report import plot as plot
    from coverset.report.reports import write_report as write_report
    from coverset.robust.certificate import Certificate as Certificate
    from coverset.robust.threat import Noise as Noise
    from coverset.robust.threat import Threat as Threat
    from coverset.vision.attack import stress as stress
    from coverset.vision.band_statistics import estimate_noise as estimate_noise
    from coverset.vision.certified import certify as certify
    from coverset.vision.inference import infer as infer
    from coverset.vision.loading import load_model as load_model
    from coverset.vision.loading import load_vae as load_vae
    from coverset.vision.model import Model as Model
    from coverset.vision.norm_layers import minimise_entropy as minimise_entropy
    from coverset.vision.rehearsal import adapt_model as adapt_model
    from coverset.vision.rehearsal import rehearse as rehearse
    from coverset.vision.sweep import size_by_radius as size_by_radius
    from coverset.vision.sweep import sweep as sweep
    from coverset.vision.training import train as train
    from coverset.vision.training_vae import train_vae as train_vae

__version__ = "0.1.0"

# Loaded on first use, so that `import coverset` costs no more than NumPy.
_LAZY = {
    "Certificate": "robust.certificate",
    "ConformalClassifier": "estimator",
    "Journal": "io.journal",
    "Model": "vision.model",
    "Monitor": "io.monitors",
    "Noise": "robust.threat",
    "Ray": "engines.ray_data",
    "Scene": "io.scenes",
    "Stream": "io.streams",
    "Threat": "robust.threat",
    "adapt_model": "vision.rehearsal",
    "certify": "vision.certified",
    "estimate_noise": "vision.band_statistics",
    "infer": "vision.inference",
    "load": "io.archive",
    "load_model": "vision.loading",
    "load_vae": "vision.loading",
    "map_pixels": "io.pixels",
    "minimise_entropy": "vision.norm_layers",
    "read_outputs": "io.tables",
    "read_pixels": "io.pixels",
    "rehearse": "vision.rehearsal",
    "save": "io.archive",
    "size_by_radius": "vision.sweep",
    "stress": "vision.attack",
    "sweep": "vision.sweep",
    "train": "vision.training",
    "train_vae": "vision.training_vae",
    "write_map": "io.maps",
    "write_report": "report.reports",
    "write_sets": "io.sets",
}

__all__ = [
    "Calibration",
    "CoversetError",
    "CoversetWarning",
    "Evaluation",
    "Guarantee",
    "MultiLabelCalibration",
    "Outputs",
    "PredictionSets",
    "Score",
    "calibrate",
    "calibrate_multilabel",
    "compare",
    "coverage_range",
    "evaluate",
    "images_for",
    "threshold",
]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("coverset.report.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'coverset' has no attribute {name!r}")
    with explaining_imports():
        return getattr(import_module(f"coverset.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_LAZY, "plot"]
