"""A scikit-learn classifier that also gives prediction sets."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from coverset.core.fitting import calibrate
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption
from coverset.core.sets import PredictionSets

# The estimator cannot tell whether it stands in a Pipeline, so its guarantee states the condition.
_UNSEEN = Assumption(
    "Nothing may have been fitted on the calibration rows, as a Pipeline's earlier steps are."
)


class ConformalClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Fit `estimator` on part of the data and calibrate its probabilities on the rest.

    calibration_size: the share of rows, or their number, kept for calibration.
    prefit: `estimator` is already fitted, and all the rows, which it must not have seen, calibrate.
    alpha, nonconformity, by, allow_empty: as for `calibrate`, where nonconformity is called score.

    As the last step of a Pipeline, ask for sets with `pipeline.predict(X, sets=True)`. The earlier steps
    are then fitted on the calibration rows too; for an exact guarantee, make the Pipeline the `estimator`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = 0.1,
        nonconformity: Any = "lac",
        by: str | None = None,
        allow_empty: bool = False,
        calibration_size: float = 0.25,
        prefit: bool = False,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.alpha, self.nonconformity, self.by = estimator, alpha, nonconformity, by
        self.allow_empty, self.calibration_size = allow_empty, calibration_size
        self.prefit, self.random_state = prefit, random_state

    def _inner(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.estimator_, present = self.estimator, y
        if self.prefit:
            check_is_fitted(self.estimator_)
        else:
            train, X, labels, y = train_test_split(
                X, y, test_size=self.calibration_size, random_state=self.random_state
            )
            self.estimator_ = clone(self._inner()).fit(train, labels)
        # A rare class may miss the training rows. It gets probability 0, and still its coverage.
        self.classes_ = np.union1d(present, self.estimator_.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        self.calibration_ = calibrate(
            self._outputs(X, np.searchsorted(self.classes_, y)),
            alpha=self.alpha,
            score=self.nonconformity,
            by=self.by,
            allow_empty=self.allow_empty,
        )
        return self

    def _outputs(self, X: Any, labels: np.ndarray | None = None) -> Outputs:
        with np.errstate(divide="ignore"):  # logs keep probabilities that are too small for float32 apart
            return Outputs(
                np.log(self.predict_proba(X)),
                kind="logits",
                classes=self.classes_,
                labels=labels,
                assumption=_UNSEEN,
            )

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        known = self.estimator_.predict_proba(X)
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, self.estimator_.classes_)] = known
        return probabilities

    def predict_sets(self, X: Any) -> PredictionSets:
        """The columns of the mask follow `classes_`."""
        outputs = self._outputs(X)
        return self.calibration_.predict(outputs)

    def predict(self, X: Any, sets: bool = False) -> Any:
        """The likeliest class, or with `sets` the prediction sets."""
        if sets:
            return self.predict_sets(X)
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._inner()).input_tags
        return tags
