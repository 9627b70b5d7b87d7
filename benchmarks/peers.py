"""Other libraries' sets, from probabilities to calibrate on, their labels, and new probabilities.

They need an environment of their own. docs/performance.md says how to make it.
"""

import sys
from types import ModuleType

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

ALPHA = 0.1
# TorchCP's part for graphs imports torch_geometric, which needs the TorchScript that torch has dropped.
sys.modules["torchcp.graph"] = ModuleType("torchcp.graph")


class Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is its output."""

    def fit(self, values, _=None):
        self.classes_, self.n_features_in_ = np.arange(values.shape[1]), values.shape[1]
        return self

    def predict_proba(self, values):
        return values

    def predict(self, values):
        return values.argmax(axis=1)


def mapie(score, old, labels, new, **options):
    from mapie.classification import SplitConformalClassifier

    fitted = SplitConformalClassifier(Given().fit(old), 1 - ALPHA, conformity_score=score, prefit=True)
    return fitted.conformalize(old, labels).predict_set(new, conformity_score_params=options or None)[1][
        :, :, 0
    ]


def crepes(old, labels, new, by_class):
    """It takes scores, not probabilities."""
    from crepes import ConformalClassifier

    fitted = ConformalClassifier().fit(old[np.arange(len(old)), labels], bins=labels if by_class else None)
    if not by_class:
        return fitted.predict_set(new, confidence=1 - ALPHA, smoothing=False).astype(bool)
    columns = [
        fitted.predict_set(new[:, [k]], np.full(len(new), k), confidence=1 - ALPHA, smoothing=False)
        for k in range(new.shape[1])
    ]
    return np.hstack(columns).astype(bool)


def crepes_lac(old, labels, new):
    return crepes(1 - old, labels, 1 - new, by_class=False)


def puncc(name, old, labels, new, **options):
    from deel.puncc import classification
    from deel.puncc.api.prediction import IdPredictor

    fitted = getattr(classification, name)(IdPredictor(), train=False, **options)
    fitted.fit(X_calib=old, y_calib=labels)
    return fitted.predict(new, alpha=ALPHA)


def torchcp(score, old, labels, new, by_class=False, **options):
    import torch
    from torchcp.classification import predictor
    from torchcp.classification import score as scores

    kind = predictor.ClassConditionalPredictor if by_class else predictor.SplitPredictor
    fitted = kind(getattr(scores, score)(score_type="identity", **options), device="cpu")
    fitted.calculate_threshold(torch.from_numpy(old), torch.from_numpy(labels), ALPHA)
    return fitted.predict_with_logits(torch.from_numpy(new))
