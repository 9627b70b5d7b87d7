"""A scikit-learn classifier that also gives prediction sets."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from coverset.core.errors import CoversetError, listing, refuse_unused
from coverset.core.fitting import calibrate
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption
from coverset.core.sets import PredictionSets
from coverset.core.threshold import check_alpha

# The estimator cannot tell whether it stands in a Pipeline, so its guarantee states the condition.
_UNSEEN = Assumption(
    "Nothing may have been fitted on the calibration rows, as a Pipeline's earlier steps are."
)


class ConformalClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Fit `estimator` on part of the data and calibrate its probabilities on the rest.

    As the last step of a Pipeline, ask for sets with `pipeline.predict(X, sets=True)`. The earlier steps
    are then fitted on the calibration rows too; for an exact guarantee, make the Pipeline the `estimator`.

    Args:
        estimator: a classifier with `predict_proba`, or with a `decision_function`, which is taken for logits.
            By default, logistic regression.
        alpha, nonconformity, by, allow_empty: as for `calibrate`, where nonconformity is called score.
        calibration_size: the share of rows, or their number, kept for calibration.
        prefit: `estimator` is already fitted, and all the rows, which it must not have seen, calibrate.
        random_state: fixes the split.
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
        self.estimator = estimator
        self.alpha = alpha
        self.nonconformity = nonconformity
        self.by = by
        self.allow_empty = allow_empty
        self.calibration_size = calibration_size
        self.prefit = prefit
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Fit and calibrate.

        Args:
            X, y: the rows and their classes.
            fit_params: go to the estimator's `fit`. Those with a value for each row, such as `sample_weight`,
                are cut to the training rows. Every calibration row counts alike.

        Returns:
            The fitted classifier.

        Raises:
            CoversetError: the estimator gives no score for each class, or `y` is not of its classes.
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if not (hasattr(self._inner(), "predict_proba") or hasattr(self._inner(), "decision_function")):
            raise CoversetError(
                f"{type(self._inner()).__name__} has neither predict_proba nor decision_function, so it cannot "
                "rank the classes. Use a classifier that has one."
            )
        if self.prefit:
            refuse_unused("with `prefit=True`", **fit_params)
            self.estimator_ = self._checked_prefit(y)
            features = X
            labels = y
        else:
            features, labels = self._fit_on_part(X, y, fit_params)
        # A rare class may miss the training rows. It gets probability 0, and still its coverage.
        self.classes_ = np.union1d(y, self.estimator_.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        self.calibration_ = calibrate(
            self._outputs(features, np.searchsorted(self.classes_, labels)),
            alpha=self.alpha,
            score=self.nonconformity,
            by=self.by,
            allow_empty=self.allow_empty,
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The estimator's probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        if hasattr(self.estimator_, "predict_proba"):
            return self._for_all_classes(self.estimator_.predict_proba(X), absent=0)
        return np.exp(self._log_probabilities(X))

    def predict_sets(self, X: Any) -> PredictionSets:
        """The prediction sets. The columns of their mask follow `classes_`."""
        outputs = self._outputs(X)
        return self.calibration_.predict(outputs)

    def predict(self, X: Any, sets: bool = False) -> Any:
        """The likeliest class, or with `sets` the prediction sets."""
        if sets:
            return self.predict_sets(X)
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _inner(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def _checked_prefit(self, y: np.ndarray) -> Any:
        estimator = self._inner()
        check_is_fitted(estimator)
        known = set(np.asarray(estimator.classes_).tolist())
        unknown = [label for label in y.tolist() if label not in known]
        # Past alpha, every set would hold every class.
        if len(unknown) > check_alpha(self.alpha) * len(y):
            raise CoversetError(
                f"The labels {listing(map(repr, sorted(set(unknown))))} are not among the estimator's classes, "
                f"{listing(map(repr, sorted(known)))}. Give the labels as it was fitted with them."
            )
        return estimator

    def _fit_on_part(self, X: Any, y: np.ndarray, fit_params: dict[str, Any]) -> tuple[Any, np.ndarray]:
        """Fit a copy of the estimator. Returns the rows and labels that it did not see."""
        training, held_out, training_rows, held_out_rows = train_test_split(
            X, np.arange(len(y)), test_size=self.calibration_size, random_state=self.random_state
        )
        params = {
            name: np.asarray(value)[training_rows] if _is_per_row(value, len(y)) else value
            for name, value in fit_params.items()
        }
        self.estimator_ = clone(self._inner()).fit(training, y[training_rows], **params)
        return held_out, y[held_out_rows]

    def _outputs(self, X: Any, labels: np.ndarray | None = None) -> Outputs:
        # Logs keep probabilities that are too small for float32 apart.
        values = self._log_probabilities(X)
        return Outputs(values, kind="logits", classes=self.classes_, labels=labels, assumption=_UNSEEN)

    def _log_probabilities(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if hasattr(self.estimator_, "predict_proba"):
            with np.errstate(divide="ignore"):
                return np.log(self.predict_proba(X))
        margins = self.estimator_.decision_function(X)
        if margins.ndim == 1:
            margins = np.column_stack([np.zeros_like(margins), margins])
        pairwise = any(
            name.endswith("decision_function_shape") and value == "ovo"
            for name, value in self.estimator_.get_params().items()
        )
        if pairwise and len(self.estimator_.classes_) > 2:
            raise CoversetError(
                'The estimator scores pairs of classes. Set its decision_function_shape to "ovr".'
            )
        return self._for_all_classes(log_softmax(margins, axis=1), absent=-np.inf)

    def _for_all_classes(self, values: np.ndarray, absent: float) -> np.ndarray:
        """`values` of the estimator's classes, spread over `classes_`."""
        spread = np.full((len(values), len(self.classes_)), absent, dtype=np.float64)
        spread[:, np.searchsorted(self.classes_, self.estimator_.classes_)] = values
        return spread

    def __sklearn_clone__(self) -> Self:
        """A clone keeps a prefit estimator fitted, so that cross-validation can use it."""
        cloned = super().__sklearn_clone__()
        if self.prefit:
            cloned.estimator = self.estimator
        return cloned

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._inner()).input_tags
        return tags


def _is_per_row(value: Any, n: int) -> bool:
    return (isinstance(value, list) or hasattr(value, "shape")) and np.ndim(value) > 0 and len(value) == n
