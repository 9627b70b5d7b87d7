import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from coverset.certified import votes
from coverset.certified.rules import Rule, down, replay
from coverset.core.classes import Classes
from coverset.core.partition import divide


@pytest.mark.parametrize(("most", "lead"), [(1, 1), (4, 2), (7, 2), (8, 3), (2, 5)])
def test_the_recursion_matches_the_vote_on_every_sequence(most, lead):
    yes = np.array(list(itertools.product([0, 1], repeat=most)))
    kept = votes.vote(replay(1.0 - yes[:, :, None]), np.full((len(yes), 1), 0.5), most, lead)[0][:, 0]
    for p in (0.1, 0.5, 0.83):
        chances = p ** yes.sum(axis=1) * (1 - p) ** (most - yes.sum(axis=1))
        assert votes.drop_probability(np.array([p]), most, lead)[0] == pytest.approx(chances[~kept].sum())


def test_a_settled_class_stays_settled_and_voting_stops():
    rounds = iter([[[0, 0, 9], [0, 9, 9]], [[9, 0, 0], [9, 0, 0]]])
    mask, _, passes = votes.vote(lambda *_: np.array([next(rounds)], dtype=float), np.ones((1, 3)), 15, 2)
    assert (mask.tolist(), passes.tolist()) == ([[True, True, False]], [4])


@settings(max_examples=25)
@given(
    st.floats(0, 4),
    st.sampled_from([1, 8, 32, 64]),
    st.sampled_from([(1, 1), (15, 2), (31, 3)]),
    st.integers(0, 999),
)
def test_the_table_bounds_the_miss_rate_off_the_grid(rho, draws, stop, seed):
    table, rng = votes.loss_table(rho, draws, *stop), np.random.default_rng(seed)
    tails = 10 ** rng.uniform(-14, -1, 200)
    p = np.concatenate([[0, 1], rng.random(500), tails, 1 - tails])
    mean = binom.pmf(np.arange(draws + 1), draws, p[:, None]) @ table
    assert (mean >= votes.drop_probability(down(p, rho), *stop) - 1e-13).all()
    assert (np.diff(table) <= 0).all() and table[-1] >= 0 and table[0] < 1 + 1e-5


@given(st.integers(1, 60), st.integers(5, 40), st.integers(0, 999))
def test_the_threshold_is_the_smallest_that_controls_the_risk(n, percent, seed):
    rng = np.random.default_rng(seed)
    scores = (rng.normal(size=(n, 1)) + rng.normal(size=(n, 8))).round(1)
    tables = np.array([votes.loss_table(rho, 8, 15, 2) for rho in rng.choice([0, 0.5], n)])
    bound = tables[:, 0].max()

    def risk(limit):
        return (tables[np.arange(n), (scores <= limit).sum(axis=1)].sum() + bound) / (n + 1)

    expected = min((value for value in np.unique(scores) if risk(value) <= percent / 100), default=np.inf)
    assert votes.vote_threshold(scores, tables, bound, percent / 100) == expected


def worst_case_coverage(rule, n, rho, by_class, repeats):
    """On a score that is linear in the image, the worst fault adds rho standard deviations of the noise."""
    rng, classes, hits = np.random.default_rng(0), Classes(["a", "b"]), []
    for _ in range(repeats):
        labels, tested = np.arange(n) % 2 if by_class else rng.integers(2, size=n), np.arange(60) % 2
        own = np.exp(2 * rng.normal(size=(n, 1)) + rng.normal(size=(n, rule.draws)) - 6)
        fitted = rule.fit(own, labels, *divide(classes, labels, by_class, None), rho, 0.1)
        new = np.exp(2 * rng.normal(size=(60, 1, 2)) + rng.normal(size=(60, rule.passes, 2)) + rho - 6)
        hits.append(fitted.decide(replay(new), np.zeros(60, dtype=int))[0][np.arange(60), tested])
    return np.mean(hits), np.std(np.mean(hits, axis=1)) / np.sqrt(repeats)


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize(("n", "highest"), [(24, 0.995), (60, 0.95), (600, 0.92)])
def test_votes_are_valid_and_tight_for_small_and_large_n(n, highest, by_class):
    coverage, error = worst_case_coverage(Rule.named("votes"), n, np.array([1.0, 0.25]), by_class, 400)
    assert 0.9 - 3 * error < coverage < highest


@pytest.mark.parametrize(
    ("method", "highest"), [("rscp", 0.96), ("rscp+", 0.999), ("bincp", 0.97), ("rcp1", 0.975)]
)
def test_baselines_cover_without_keeping_everything(method, highest):
    reference = np.sort(np.exp(np.sqrt(5) * np.random.default_rng(1).normal(size=5000) - 6))
    rule = Rule(method, 256, reference=reference) if method == "rscp+" else Rule.named(method)
    coverage, error = worst_case_coverage(rule, 600, np.array([0.5, 0.5]), True, 40)
    assert 0.9 - 3 * error < coverage < highest
