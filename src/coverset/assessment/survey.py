"""Estimates from a stratified random sample (Olofsson et al. 2014; Stehman 2014). A simple sample has one stratum."""

import math

import numpy as np

from coverset.core.estimate import Estimate

_TAIL = 0.025
# An interval allows for this many more images than were seen, on each side, in the stratum where one weighs most.
_UNSEEN_IMAGES = 0.75
# A regression on the covariates counts half if this many images are on the rarer side, and less with fewer.
_HALF_TRUSTED = 5
# Covariates lie from 0 to 1, so a slope far above 1 comes from one that hardly varies. This holds it down.
_RIDGE = 0.1
_TINY = 1e-12


class Survey:
    """A sample's design.

    Args:
        strata: (n,) the stratum of each image.
        shares: each stratum's share of the whole. One with under two images is pooled with the others like it.
    """

    def __init__(self, strata: np.ndarray, shares: np.ndarray) -> None:
        counts = np.bincount(strata, minlength=len(shares))
        pooled = np.where(counts < 2, len(shares), np.arange(len(shares)))
        present, self._strata = np.unique(pooled[strata], return_inverse=True)
        self._counts = np.bincount(self._strata)
        sampled = np.bincount(pooled, shares / shares.sum(), len(shares) + 1)[present]
        # Nothing is known of a stratum without an image, so the intervals must allow for anything there.
        self._unsampled = max(0.0, 1 - float(sampled.sum()))
        self.weights = (sampled / sampled.sum() / self._counts)[self._strata]

    @classmethod
    def simple(cls, count: int) -> Survey:
        return cls(np.zeros(count, dtype=np.int64), np.ones(1))

    def share(
        self, marked: np.ndarray, covariates: np.ndarray | None = None, means: np.ndarray | None = None
    ) -> Estimate:
        """The share of the whole that is like the `marked` (n,) images.

        `covariates` (n, c), whose `means` (c,) over the whole are known, narrow the interval as far as they predict.
        """
        values = marked.astype(np.float64)
        value = self.weights @ values
        residuals = self._centred(values)
        if covariates is not None and means is not None:
            slopes, residuals = self._regressed(residuals, self._centred(covariates), marked)
            value += slopes @ (means - self.weights @ covariates)
        value = float(np.clip(value, 0, 1))
        found = _estimate(value, self._variance(residuals), self.weights.max())
        low = found.low * (1 - self._unsampled)
        return Estimate(value, low, found.high + (1 - found.high) * self._unsampled, found.standard_error)

    def ratio(self, marked: np.ndarray, among: np.ndarray, anywhere: bool) -> Estimate:
        """The share of the images like `among` (n,) that are also like `marked`.

        `anywhere` says that more like `among` may lie unseen in any stratum.
        """
        total = self.weights @ among
        value = min(1.0, float(self.weights @ (marked & among) / total))
        residuals = self._centred(among * (marked - value) / total)
        heaviest = self.weights.max() if anywhere else self.weights[among].max()
        return _estimate(value, self._variance(residuals), min(1.0, heaviest / total))

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Less their stratum's mean; or for an image that is alone in its stratum, less the mean of all."""
        columns = values.reshape(len(values), -1)
        means = np.column_stack([np.bincount(self._strata, column) / self._counts for column in columns.T])
        means[self._counts < 2] = self.weights @ columns
        return values - means[self._strata].reshape(values.shape)

    def _variance(self, residuals: np.ndarray) -> float:
        counts = self._counts[self._strata]
        return float(np.sum(np.square(self.weights * residuals) * counts / np.maximum(counts - 1, 1)))

    def _regressed(
        self, values: np.ndarray, covariates: np.ndarray, marked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, and each image's residual from a fit without it, so that overfitting shows in the variance."""
        weighted = covariates * np.square(self.weights)[:, None]
        moments = covariates.T @ weighted
        inverse = np.linalg.inv(moments + _RIDGE * np.mean(np.square(self.weights)) * np.eye(len(moments)))
        rarer = min(marked.sum(), (~marked).sum())
        inverse *= rarer / (rarer + _HALF_TRUSTED)
        slopes = inverse @ (weighted.T @ values)
        leverage = np.sum(covariates @ inverse * weighted, axis=1)
        return slopes, (values - covariates @ slopes) / np.maximum(1 - leverage, _TINY)


def _estimate(value: float, variance: float, heaviest: float) -> Estimate:
    """A beta interval in the manner of Clopper and Pearson, for unequal weights (Tiwari, Clegg and Zou 2006).

    A normal interval is far too short for a rare class, and has no width if the sample missed it.
    """
    more = _UNSEEN_IMAGES * heaviest
    total = 1 + more
    low = _beta_quantile(value / total, (variance + more * heaviest * value**2) / total**2, _TAIL)
    high = _beta_quantile(
        (value + more) / total, (variance + more * heaviest * (1 - value) ** 2) / total**2, 1 - _TAIL
    )
    return Estimate(value, min(low, value), max(high, value), math.sqrt(variance))


def _beta_quantile(mean: float, variance: float, level: float) -> float:
    from scipy.special import betaincinv

    if not _TINY < mean < 1 - _TINY:
        return float(round(mean))
    images = max(mean * (1 - mean) / max(variance, _TINY), 1)
    return float(betaincinv(mean * images, (1 - mean) * images, level))
