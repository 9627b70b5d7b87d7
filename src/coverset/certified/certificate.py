"""`Certificate`: thresholds that hold under every fault of a threat."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.provenance import ModelRecord
from coverset.core.sets import Guarantee, PredictionSets, fill_empty


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """The result of `certify`.

    plain: the ordinary calibration of the same images, which has no protection against faults.
    scores: (n, draws), the true class's score on each noisy copy.
    band_count: the bands that the images have.
    tuning: what was tried on the images that were set aside to choose sigma.
    skipped: the images that could not be used, with the reason for each.
    """

    plain: Calibration
    threat: Threat
    noise: Noise
    rule: Rule
    scores: np.ndarray
    band_count: int
    tuning: dict[str, Any] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def alpha(self) -> float:
        return self.plain.alpha

    @property
    def classes(self) -> Classes:
        return self.plain.classes

    @property
    def model(self) -> ModelRecord:
        assert self.plain.model is not None
        return self.plain.model

    @property
    def sigma(self) -> Any:
        return self.noise.sigma

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds (groups or 1, classes)."""
        assert self.rule.limits is not None
        return self.rule.limits[:-1]

    @property
    def radii(self) -> np.ndarray:
        """The radius (classes, threatened bands)."""
        return self.threat.radii(self._threatened, self.classes)

    @property
    def rho(self) -> np.ndarray:
        """Each class's radius in standard deviations of the noise."""
        return self.threat.rho(self.noise, self._threatened, self.classes)

    @property
    def _threatened(self) -> int:
        return self.band_count if self.threat.bands is None else len(self.threat.bands)

    @property
    def guarantee(self) -> Guarantee:
        assumes = (
            f"It allows for {self.threat}. This assumes that, but for such a fault, new images are drawn in "
            "the same way as the calibration images, and that the fault does not depend on the test noise."
        )
        doubts = ["RSCP ignores its Monte Carlo error."] * (not self.rule.proved)
        doubts += ["The radius was estimated from images."] * self.threat.estimated
        kind: Any = "estimated" if doubts else "certified"
        return Guarantee(kind, 1 - self.alpha, self.plain.guarantee.scope, " ".join([*doubts, assumes]))

    def fitted(self) -> "Certificate":
        """With thresholds set from the stored scores."""
        plain, rho = self.plain, self.rho
        rule = self.rule.fit(self.scores, plain.labels, plain.partition, plain.cells, rho, self.alpha)
        needed = rule.images_needed(rho, self.alpha)
        if np.isinf(needed).any():
            warn(
                f"The radius is {rho.max():.3g} times sigma, too much to certify with {rule.draws} draws, so "
                f"every set keeps {listing(self.classes[i] for i in np.flatnonzero(np.isinf(needed)))}. "
                "Use a larger sigma or more draws."
            )
        needed = np.where(np.isinf(needed), 0, needed)
        purpose = f"certified sets at alpha={self.alpha:g}"
        plain.partition.warn_if_short(
            plain.cells, needed if plain.partition.by_class else needed.min(), purpose
        )
        return replace(self, rule=rule)

    def with_alpha(self, alpha: float) -> "Certificate":
        """The same certificate at another miss rate, without running the model again."""
        return replace(self, plain=self.plain.with_alpha(alpha)).fitted()

    def predict(
        self,
        model: Any,
        images: Any = None,
        *,
        groups: Any = None,
        image_bands: Any = None,
        seed: int | None = None,
        journal: Any = None,
    ) -> PredictionSets:
        """Certified sets for `images`, from a few noisy passes of `model` each.

        The noise is fresh unless a `seed` is given. The certificate holds only if whoever or whatever
        causes the fault cannot know the noise, so use a seed only to repeat a run.
        """
        if images is None:
            raise CoversetError("Certified sets need the images, not outputs: call predict(model, images).")
        from coverset.certified.voting import predict

        return predict(self, model, images, groups, image_bands, seed, journal)

    def as_sets(self, mask: np.ndarray, top: np.ndarray, **known: Any) -> PredictionSets:
        """The sets of a vote's result."""
        if not self.plain.allow_empty:
            fill_empty(mask, top)
        return PredictionSets(
            mask,
            self.classes,
            self.guarantee,
            top,
            calibration_images=len(self.scores),
            certificate=self,
            **known,
        )

    def adapt(self, *_: Any, **__: Any) -> NoReturn:
        raise CoversetError("Adapting would void the certificate. Adapt its plain calibration, cert.plain.")

    def __repr__(self) -> str:
        return f"<Certificate: {len(self.scores)} images, {self.rule.method}, {self.noise}. {self.guarantee}>"
