"""A scikit-learn classifier that also gives prediction sets."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.utils import _safe_indexing, check_random_state, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from coverset.core.calibration import Calibration
from coverset.core.cross import CrossCalibration
from coverset.core.errors import CoversetError, check_count, listing, refuse_unused
from coverset.core.fitting import Recipe, calibrate
from coverset.core.inputs import as_names
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption
from coverset.core.sets import PredictionSets
from coverset.core.signals import Signals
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
        cv: a number of folds, for cross-conformal sets. All the rows then train and calibrate. The sets usually
            cover about 1 - alpha, but only a little under 1 - 2 alpha is proved, and their guarantee says so.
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
        cv: int | None = None,
        prefit: bool = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.nonconformity = nonconformity
        self.by = by
        self.allow_empty = allow_empty
        self.calibration_size = calibration_size
        self.cv = cv
        self.prefit = prefit
        self.random_state = random_state

    def fit(self, X: Any, y: Any, polygons: Any = None, **fit_params: Any) -> Self:
        """Fit and calibrate.

        Args:
            X, y: the rows and their classes.
            polygons: the polygon that each row is a pixel of, if they come in such. A polygon is never split
                between training and calibration, and counts once.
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
        units = (
            None
            if polygons is None
            else np.unique(as_names(polygons, len(y), "polygons"), return_inverse=True)[1]
        )
        if self.prefit:
            refuse_unused("with `prefit=True`", cv=self.cv, **fit_params)
            self.estimators_ = [self._checked_prefit(y)]
            parts = [np.arange(len(y))]
        else:
            X, _ = indexable(X, y)
            splits = self._splits(np.arange(len(y)) if units is None else units)
            self.estimators_ = [self._fitted_on(X, y, training, fit_params) for training, _ in splits]
            parts = [held_out for _, held_out in splits]
        self.estimator_ = self.estimators_[0]
        # A rare class may miss the training rows. It gets probability 0, and still its coverage.
        self.classes_ = np.union1d(y, self.estimator_.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        held_out = [
            self._outputs(
                estimator,
                X if self.prefit else _safe_indexing(X, rows),
                labels=np.searchsorted(self.classes_, y[rows]),
                signals=Signals(polygon=None if units is None else units[rows]),
            )
            for estimator, rows in zip(self.estimators_, parts, strict=True)
        ]
        self.calibration_ = self._calibrated(held_out)
        return self

    def _calibrated(self, held_out: list[Outputs]) -> Calibration | CrossCalibration:
        options = {
            "alpha": self.alpha,
            "score": self.nonconformity,
            "by": self.by,
            "allow_empty": self.allow_empty,
        }
        if self.cv is None:
            return calibrate(held_out[0], **options)
        if self.by not in (None, "class"):
            raise CoversetError('With `cv=`, `by=` is None or "class".')
        return CrossCalibration([Recipe(**options).fit(each) for each in held_out])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The estimator's probabilities, or the mean of the folds', in the order of `classes_`."""
        check_is_fitted(self)
        return np.mean([self._probabilities(estimator, X) for estimator in self.estimators_], axis=0)

    def predict_sets(self, X: Any) -> PredictionSets:
        """The prediction sets. The columns of their mask follow `classes_`."""
        check_is_fitted(self)
        outputs = [self._outputs(estimator, X) for estimator in self.estimators_]
        if isinstance(self.calibration_, Calibration):
            return self.calibration_.predict(outputs[0])
        return self.calibration_.predict(
            outputs, np.exp([each.logits for each in outputs]).sum(axis=0).argmax(axis=1)
        )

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

    def _splits(self, units: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows to train on and to calibrate on, for each model. The split must not look at the classes."""
        count = len(np.unique(units))
        if self.cv is None:
            splitter = ShuffleSplit(1, test_size=self.calibration_size, random_state=self.random_state)
            chosen = list(splitter.split(np.arange(count)))
        else:
            check_count("`cv=`", self.cv, least=2, most=max(2, count))
            folds = np.array_split(check_random_state(self.random_state).permutation(count), self.cv)
            chosen = [(np.setdiff1d(np.arange(count), fold), fold) for fold in folds]
        if count == len(units):
            return [
                (np.argsort(units)[training], np.argsort(units)[held_out]) for training, held_out in chosen
            ]
        return [
            (np.flatnonzero(np.isin(units, training)), np.flatnonzero(np.isin(units, held_out)))
            for training, held_out in chosen
        ]

    def _fitted_on(self, X: Any, y: np.ndarray, rows: np.ndarray, fit_params: dict[str, Any]) -> Any:
        params = {
            name: np.asarray(value)[rows] if _is_per_row(value, len(y)) else value
            for name, value in fit_params.items()
        }
        return clone(self._inner()).fit(_safe_indexing(X, rows), y[rows], **params)

    def _outputs(self, estimator: Any, X: Any, **known: Any) -> Outputs:
        # Logs keep probabilities that are too small for float32 apart.
        values = self._log_probabilities(estimator, X)
        return Outputs(values, kind="logits", classes=self.classes_, assumption=_UNSEEN, **known)

    def _probabilities(self, estimator: Any, X: Any) -> np.ndarray:
        if hasattr(estimator, "predict_proba"):
            return self._for_all_classes(estimator, estimator.predict_proba(X), absent=0)
        return np.exp(self._log_probabilities(estimator, X))

    def _log_probabilities(self, estimator: Any, X: Any) -> np.ndarray:
        if hasattr(estimator, "predict_proba"):
            with np.errstate(divide="ignore"):
                return np.log(self._probabilities(estimator, X))
        margins = estimator.decision_function(X)
        if margins.ndim == 1:
            margins = np.column_stack([np.zeros_like(margins), margins])
        pairwise = any(
            name.endswith("decision_function_shape") and value == "ovo"
            for name, value in estimator.get_params().items()
        )
        if pairwise and len(estimator.classes_) > 2:
            raise CoversetError(
                'The estimator scores pairs of classes. Set its decision_function_shape to "ovr".'
            )
        return self._for_all_classes(estimator, log_softmax(margins, axis=1), absent=-np.inf)

    def _for_all_classes(self, estimator: Any, values: np.ndarray, absent: float) -> np.ndarray:
        """`values` of the estimator's classes, spread over `classes_`."""
        spread = np.full((len(values), len(self.classes_)), absent, dtype=np.float64)
        spread[:, np.searchsorted(self.classes_, estimator.classes_)] = values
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
