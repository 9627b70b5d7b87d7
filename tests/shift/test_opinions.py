import numpy as np
import pytest
from helpers import classified, softmax

from coverset.shift.opinions import ModelOpinion, WitnessOpinion, fit_weights


def test_weights_recover_a_temperature_and_ignore_noise():
    logits, labels = classified(5000)
    noise = np.random.default_rng(1).normal(size=logits.shape)
    assert fit_weights(np.float32([4 * logits, noise]), labels) == pytest.approx([0.25, 0], abs=0.03)


def test_weights_stay_finite_without_a_single_error():
    labels = np.arange(300) % 3
    (weight,) = fit_weights(np.eye(3, dtype=np.float32)[None, labels], labels)
    assert 5 < weight < 20


def test_the_probability_of_a_floor_goes_to_the_likelier_classes():
    logits, labels = classified(2000, 300, spread=4)
    floored = np.float32(np.log(0.5 * softmax(logits) + 0.5 / 300))
    opinion = softmax(ModelOpinion.fitted(floored, labels)(floored))
    unlikely = np.argsort(logits, axis=1)[:, :150]
    assert np.take_along_axis(opinion, unlikely, axis=1).sum(axis=1).mean() < 0.05  # the floor holds 0.25


def test_left_out_opinions_are_those_of_a_refit():
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 4
    embedding = np.float32(np.eye(4, 9)[labels] + rng.normal(0, 0.5, (40, 9)))
    opinion = WitnessOpinion.fitted(embedding, labels, 4)
    centred = embedding - embedding.mean(axis=0)
    features = np.column_stack([centred / np.linalg.norm(centred, axis=1, keepdims=True), np.ones(40)])
    others = features[1:]
    refit = features[0] @ np.linalg.solve(
        others.T @ others + 0.3 * np.eye(10), others.T @ np.eye(4)[labels[1:]]
    )
    ratios = opinion.left_out[0] / refit
    assert ratios == pytest.approx(ratios[0], rel=0.01) and ratios[0] > 1
