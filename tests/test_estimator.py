import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import coverset as cs

X, Y = make_classification(6000, n_classes=4, n_informative=6, random_state=0)


@pytest.mark.filterwarnings("ignore")
def test_it_follows_scikit_learns_conventions():
    results = check_estimator(cs.ConformalClassifier(random_state=0), on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_in_a_pipeline():
    labels = np.array(["d", "b", "a", "c"])[Y]
    pipeline = make_pipeline(StandardScaler(), cs.ConformalClassifier(random_state=0))
    sets = pipeline.fit(X[:4000], labels[:4000]).predict(X[4000:], sets=True)
    assert cs.evaluate(sets, labels[4000:]).coverage == pytest.approx(0.9, abs=0.025)
    assert "Pipeline's earlier steps" in sets.guarantee.assumes
    assert pipeline.score(X[4000:], labels[4000:]) > 0.4


@pytest.mark.parametrize("dtype", ["float32", "float64", "Int64", "category"])
def test_codes_are_names_whatever_their_type(dtype):
    codes = pd.Series(Y + 1).astype(dtype)
    some = np.flatnonzero(Y < 3)
    sets = cs.ConformalClassifier(random_state=0).fit(X, codes).predict_sets(X[some])
    assert sets.classes == ("1", "2", "3", "4")
    assert np.array_equal(sets.true_classes(codes[some]), Y[some])


@pytest.mark.parametrize("labels", [Y, Y < 2])
def test_margins_will_do_for_probabilities(labels):
    fitted = cs.ConformalClassifier(LinearSVC(), random_state=0).fit(X[:4000], labels[:4000])
    result = cs.evaluate(fitted.predict_sets(X[4000:]), labels[4000:])
    assert result.coverage == pytest.approx(0.9, abs=0.025)
    assert np.array_equal(fitted.predict(X), fitted.estimator_.predict(X))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(LinearRegression(), "neither predict_proba"), (SVC(decision_function_shape="ovo"), "pairs of classes")],
)
def test_an_estimator_without_a_score_for_each_class_is_refused(estimator, message):
    with pytest.raises(cs.CoversetError, match=message):
        cs.ConformalClassifier(estimator).fit(X[:200], Y[:200])


def test_a_prefit_estimator_is_cross_validated_as_it_is():
    fitted = LogisticRegression().fit(X[:500], Y[:500])
    scores = cross_val_score(cs.ConformalClassifier(fitted, prefit=True), X[500:], Y[500:], cv=2)
    assert scores.mean() == pytest.approx(fitted.score(X[500:], Y[500:]))


@pytest.mark.parametrize("labels", [Y + 1, Y.astype(str)])
def test_a_prefit_estimator_refuses_other_labels(labels):
    with pytest.raises(cs.CoversetError, match="not among the estimator's classes"):
        cs.ConformalClassifier(LogisticRegression().fit(X, Y), prefit=True).fit(X, labels)


def test_sample_weights_follow_their_rows():
    fitted = cs.ConformalClassifier(random_state=0).fit(X, Y, sample_weight=np.where(Y == 2, 1e-6, 1))
    assert set(fitted.predict(X)) == {0, 1, 3}
    assert fitted.calibration_.weights is None


def blobs(count, rng):
    labels = rng.integers(0, 3, count)
    return 1.2 * np.eye(3)[labels] + rng.normal(size=(count, 3)), labels


@pytest.mark.parametrize("by", [None, "class"])
def test_cross_conformal_sets_cover_about_the_target_and_promise_what_is_proved(by):
    rng = np.random.default_rng(0)
    coverages = []
    for seed in range(30):
        fitted = cs.ConformalClassifier(cv=5, by=by, random_state=seed).fit(*blobs(203, rng))
        features, labels = blobs(500, rng)
        sets = fitted.predict_sets(features)
        coverages.append(sets.mask[np.arange(500), labels].mean())
    assert 0.885 < np.mean(coverages) < 0.925
    assert sets.guarantee.level == 0.765 if by is None else 0.65 < sets.guarantee.level < 0.72


def test_cross_conformal_sets_are_those_of_the_definition():
    features, labels = blobs(61, rng := np.random.default_rng(1))
    new, _ = blobs(40, rng)
    fitted = cs.ConformalClassifier(cv=4, allow_empty=True, random_state=0).fit(features, labels)
    folds = np.array_split(np.random.RandomState(0).permutation(61), 4)
    at_least = 0
    for estimator, rows in zip(fitted.estimators_, folds, strict=True):
        own = estimator.predict_proba(features[rows])[np.arange(len(rows)), labels[rows]]
        at_least += (own <= estimator.predict_proba(new)[:, :, None]).sum(axis=2)
    np.testing.assert_array_equal(fitted.predict_sets(new).mask, (1 + at_least) / 62 > 0.1)


@pytest.mark.parametrize("cv", [None, 4])
def test_a_polygon_is_never_split_between_training_and_calibration(cv):
    from sklearn.neighbors import KNeighborsClassifier

    rng = np.random.default_rng(0)
    features, labels = blobs(200, rng)
    pixels = features.repeat(20, 0) + 0.01 * rng.normal(size=(4000, 3))
    fitted = cs.ConformalClassifier(KNeighborsClassifier(100), cv=cv, random_state=0)
    fitted.fit(pixels, labels.repeat(20), polygons=np.arange(200).repeat(20))
    new, truth = blobs(2000, rng)
    sets = fitted.predict_sets(new)
    assert sets.mask[np.arange(2000), truth].mean() > 0.85
    assert "the unit is the polygon" in str(sets.guarantee)
