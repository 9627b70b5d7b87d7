"""The one call behind each command, under the command's name and with its options as keywords.

`train`, `train-vae` and `estimate-noise` need no more than `cs.train`, `cs.train_vae` and `cs.estimate_noise`.
"""

from coverset.workflows.assessing import assess
from coverset.workflows.calibrating import calibrate
from coverset.workflows.certifying import certify
from coverset.workflows.checking import compare, stress, sweep
from coverset.workflows.demonstration import demo
from coverset.workflows.evaluating import evaluate
from coverset.workflows.inferring import infer
from coverset.workflows.inspecting import inspect
from coverset.workflows.labelling import update
from coverset.workflows.monitoring import monitor
from coverset.workflows.options import DataOptions, PredictOptions, TableOptions
from coverset.workflows.predicting import predict
from coverset.workflows.sampling import sample

__all__ = [
    "DataOptions",
    "PredictOptions",
    "TableOptions",
    "assess",
    "calibrate",
    "certify",
    "compare",
    "demo",
    "evaluate",
    "infer",
    "inspect",
    "monitor",
    "predict",
    "sample",
    "stress",
    "sweep",
    "update",
]
