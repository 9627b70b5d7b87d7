"""Accept or review: the confidence above which the top class is wrong at most so often.

This is Learn then Test (Angelopoulos et al. 2021). Each limit on the confidence is a hypothesis, that the answers
within it are wrong too often, and is tested by the binomial law. The tests run from strict limits to loose ones. The
risk is shared among a few starting points, and a test that passes hands its share on to the next. That is the fallback
procedure (Wiens 2003), so the chance that any false limit passes is at most the risk. The starting points come from
images that are then left out, so the list does not depend on the tested ones.
"""

import math
from dataclasses import dataclass

import numpy as np

DEFAULT_CONFIDENCE = 0.9
# Limits on -log of the top probability, in steps of about 2%.
_LIMITS = np.concatenate([[0], np.geomspace(1e-15, 20, 2000)])
# The share of the images that only place the starting points, and the most that do.
_PILOT_SHARE = 0.06
_MOST_PILOT = 300
# The first start expects this many times the images that can pass with no error, and each next one this many more.
_FIRST_START = 1.3
_NEXT_START = 3.0
_MOST_STARTS = 4
_MOST_LABELS = 10**7


@dataclass(frozen=True)
class Acceptance:
    """The rule, which prints as a sentence.

    Attributes:
        max_error: accepted answers are wrong at most this often,
        confidence: with this probability over the draw of the calibration images.
        limit: answers are accepted if -log of their probability is at most this. None if the error cannot be met.
        share: of the calibration images that are accepted.
        labels_needed: if it cannot be met, about how many labels would do. None if none seem enough.
    """

    max_error: float
    confidence: float
    limit: float | None
    share: float
    labels_needed: int | None = None

    def accepts(self, top_neg_log_prob: np.ndarray) -> np.ndarray:
        return top_neg_log_prob.astype(np.float64) <= (-np.inf if self.limit is None else self.limit)

    @property
    def aim(self) -> str:
        return (
            f"wrong at most {100 * self.max_error:g}% of the time, at {100 * self.confidence:g}% confidence"
        )

    def __str__(self) -> str:
        if self.limit is not None:
            return f"About {self.share:.0%} of such images are accepted, and accepted answers are {self.aim}."
        remedy = "Even the surest answers are wrong too often, so more labels are unlikely to help."
        if self.labels_needed:
            remedy = f"About {self.labels_needed:,} labelled images would be needed."
        return f"Nothing is accepted: these labels cannot show any answers to be {self.aim}. {remedy}"


def fit_acceptance(
    top_neg_log_prob: np.ndarray, wrong: np.ndarray, max_error: float, confidence: float, seed: int
) -> Acceptance:
    """The loosest limit that passes, from the calibration images' confidence (n,) and errors (n,)."""
    from scipy.special import bdtr

    order = np.random.default_rng(seed).permutation(len(wrong))
    pilot, tested = np.split(order, [min(_MOST_PILOT, math.ceil(_PILOT_SHARE * len(wrong)))])
    values = top_neg_log_prob.astype(np.float64)
    risks = _starting_risks(values[pilot], len(tested), max_error, 1 - confidence)
    accepted = np.searchsorted(np.sort(values[tested]), _LIMITS, side="right")
    errors = np.searchsorted(np.sort(values[tested][wrong[tested]]), _LIMITS, side="right")
    limit = None
    in_hand = 0.0
    for each, p_value, risk in zip(_LIMITS.tolist(), bdtr(errors, accepted, max_error), risks, strict=True):
        in_hand += risk
        if in_hand and p_value <= in_hand:
            limit = each
        else:
            in_hand = 0.0
    if limit is None:
        needed = _labels_needed(values, wrong, max_error, 1 - confidence)
        return Acceptance(max_error, confidence, None, 0.0, needed)
    return Acceptance(max_error, confidence, limit, float(np.mean(values <= limit)))


def _flawless_needed(max_error: float, risk: float) -> int:
    """The fewest accepted images that can pass.

    >>> _flawless_needed(0.02, 0.1)
    114
    """
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def _starting_risks(pilot: np.ndarray, tested: int, max_error: float, risk: float) -> np.ndarray:
    """The risk that each limit is given. The more images there are, the more starts they can afford."""
    counts = np.array([_FIRST_START * _flawless_needed(max_error, risk)])
    for starts in range(2, _MOST_STARTS + 1):
        more = _FIRST_START * _flawless_needed(max_error, risk / starts) * _NEXT_START ** np.arange(starts)
        if more[-1] <= _NEXT_START * tested and more[-2] < 0.75 * tested:
            counts = more
    # With very many images, the starts spread over all of them.
    shares = np.minimum(
        1, np.maximum(counts / max(tested, 1), _NEXT_START ** -np.arange(len(counts), 0, -1) / 2)
    )
    # Past the pilot's least sure image, a start takes in every image.
    limits = np.quantile(np.append(pilot, _LIMITS[-1]), shares, method="higher")
    places = np.searchsorted(_LIMITS, limits).clip(max=len(_LIMITS) - 1)
    return np.bincount(places, minlength=len(_LIMITS)) * risk / len(counts)


def _labels_needed(values: np.ndarray, wrong: np.ndarray, max_error: float, risk: float) -> int | None:
    """About how many labels would pass, if errors came at the rates that these images suggest."""
    from scipy.special import bdtr

    order = np.argsort(values, kind="stable")
    # A few images may have no error by luck, so the model's own doubt counts too, scaled to its errors.
    doubt = -np.expm1(-values[order])
    expected = doubt * (wrong.sum() + 0.5) / (doubt.sum() + 0.5)
    # Fewer than a tenth of the images say too little of their own rate.
    counts = np.unique(np.linspace(0.1 * len(wrong), len(wrong), 30).astype(int).clip(min=1))
    seen = np.cumsum(wrong[order])[counts - 1] / counts
    rates = np.maximum(seen, np.cumsum(expected)[counts - 1] / counts)
    if rates.min() >= max_error / 2:  # too few images to tell more than what they show
        rates = np.where(seen == 0, np.minimum(rates, max_error / 2), rates)
    sizes = np.geomspace(len(wrong) + 1, max(_MOST_LABELS, len(wrong) + 1), 200)
    accepted = (sizes[:, None] * (1 - _PILOT_SHARE) * counts / len(wrong)).astype(np.int64)
    errors = np.minimum(np.round(rates * accepted), accepted)
    passes = (bdtr(errors, accepted, max_error) <= risk / _MOST_STARTS).any(axis=1)
    return math.ceil(sizes[passes.argmax()] / 10) * 10 if passes.any() else None
