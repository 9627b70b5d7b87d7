"""`Certificate`: thresholds that hold under every fault of a threat."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.amounts import Amount
from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.certified.tile_sizes import TileSizes
from coverset.core.calibrated import CellCounts
from coverset.core.calibration import Calibration
from coverset.core.classes import Classes
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.given import BandNames, Images
from coverset.core.guarantee import Guarantee
from coverset.core.image_record import ImageRecord
from coverset.core.outputs import Outputs
from coverset.core.provenance import Assumption, ModelRecord
from coverset.core.sets import PredictionSets
from coverset.core.signals import Signals
from coverset.core.threshold import check_alpha

if TYPE_CHECKING:
    from coverset.execution.engines import Engine
    from coverset.execution.journal import Journal
    from coverset.models.network import Network


@dataclass(frozen=True)
class Trial:
    """A sigma and a number of draws that were tried, with the mean set size that they gave."""

    sigma: Amount
    draws: int
    mean_size: float


@dataclass(frozen=True)
class Tuning:
    """How many images were set aside to choose the options, and what was tried on them."""

    images: int
    tried: tuple[Trial, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """The result of `certify`.

    Attributes:
        plain: the ordinary calibration of the same images, which has no protection against faults.
        scores: (n, draws), the true class's score on each noisy copy.
        band_count: the bands that the images have.
        band_statistics: (n, bands, 3), at the images' own size, to notice more change than the threat allows.
        mean_size: that of its sets on a hundred of the calibration images, if that was measured.
        skipped: the images that could not be used, with the reason for each.
        unproved: why its sets are only estimates, if there is a reason beside the method and the threat.
    """

    plain: Calibration
    threat: Threat
    noise: Noise
    rule: Rule
    scores: np.ndarray
    band_count: int
    tile_sizes: TileSizes
    band_statistics: np.ndarray | None = None
    mean_size: float | None = None
    tuning: Tuning | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    unproved: str | None = None

    @property
    def alpha(self) -> float:
        return self.plain.alpha

    @property
    def classes(self) -> Classes:
        return self.plain.classes

    @property
    def image_count(self) -> int:
        return self.plain.image_count

    @property
    def signals(self) -> Signals:
        return self.plain.signals

    @property
    def image_record(self) -> ImageRecord | None:
        return self.plain.image_record

    @property
    def model(self) -> ModelRecord:
        assert self.plain.model is not None
        return self.plain.model

    @property
    def vae(self) -> None:
        return None

    @property
    def sigma(self) -> Amount:
        return self.noise.sigma

    @property
    def thresholds(self) -> np.ndarray:
        """The thresholds (groups or 1, classes)."""
        assert self.rule.limits is not None
        return self.rule.limits[:-1]

    @property
    def threatened(self) -> list[int]:
        """The positions of the threatened bands among the model's."""
        return self.threat.indices(self.model.preprocessing.bands, self.band_count)

    @property
    def radii(self) -> np.ndarray:
        """The radius (classes, threatened bands)."""
        return self.threat.radii(len(self.threatened), self.classes)

    @property
    def rho(self) -> np.ndarray:
        """Each class's radius in standard deviations of the noise."""
        return self.threat.rho(self.noise, len(self.threatened), self.classes)

    @property
    def _units(self) -> str:
        steps = self.model.preprocessing
        record = self.image_record
        if record and record.tags == "applied":
            return "in the values that the files' scale and offset tags give"
        if record and record.depth == "8-bit":
            return "in values from 0 to 1"
        if (steps.scale, steps.offset) == (1, 0):
            return "in the images' own units"
        stored = f"(stored value {steps.offset:+g})" if steps.offset else "stored value"
        return f"in units of {stored} / {steps.scale:g}"

    @property
    def guarantee(self) -> Guarantee:
        assumes = (
            f"It allows for {self.threat}, {self._units}. This assumes that, but for such a "
            "fault, new images are drawn in the same way as the calibration images, and that the fault does not "
            f"depend on the test noise. {self.threat.formula.caveat}"
        ).strip()
        extra = self.plain.assumption or Assumption("")
        assumes = f"{assumes} {extra.text}".strip()
        guarantee = replace(self.plain.guarantee, kind="certified", assumes=assumes)
        estimated = "The radius was estimated from images." if self.threat.estimated else None
        reasons = [reason for reason in (self.rule.formula.unproved, estimated, self.unproved) if reason]
        return (
            guarantee.as_estimate(" ".join([*reasons, assumes])) if reasons or extra.estimated else guarantee
        )

    @property
    def shortfall(self) -> str | None:
        """A warning that names the classes that are always kept, if there are any."""
        needed = np.array([self.rule.formula.images_needed(rho, self.alpha) for rho in self.rho], dtype=float)
        hopeless = np.isinf(needed)
        if hopeless.any():
            return (
                f"The radius is {self.rho.max():.3g} times sigma, too much to certify with {self.rule.draws} "
                f"draws, so every set keeps {listing(self.classes[i] for i in np.flatnonzero(hopeless))}. "
                "Use a larger sigma or more draws."
            )
        partition = self.plain.partition
        purpose = f"certified sets at an alpha of {self.alpha:g}"
        return partition.shortfall(self.plain.cells, needed if partition.by_class else needed.min(), purpose)

    def rule_for(self, rho: np.ndarray) -> Rule:
        """The rule with thresholds for these radii, from the stored scores."""
        plain = self.plain
        return self.rule.fit(self.scores, plain.labels, plain.partition, plain.cells, rho, self.alpha)

    def with_alpha(self, alpha: float) -> Certificate:
        """The same certificate at another miss rate, without running the model again."""
        unfitted = replace(self, plain=replace(self.plain, alpha=check_alpha(alpha)), mean_size=None)
        certificate = replace(unfitted, rule=unfitted.rule_for(self.rho))
        warn(certificate.shortfall)
        return certificate

    def predict(
        self,
        model: Network,
        images: Images | None = None,
        *,
        groups: ArrayLike | None = None,
        image_bands: BandNames | None = None,
        seed: int | None = None,
        journal: Journal | None = None,
        engine: Engine | None = None,
    ) -> PredictionSets:
        """Certified sets, from a few noisy passes of `model` on each image.

        Args:
            model: the model that was certified.
            images, image_bands, journal, engine: as for `infer`.
            groups: each image's group, if the certificate is by group and the images do not carry them.
            seed: repeats a run. Whatever causes the fault must not know it. By default the noise is fresh.

        Returns:
            The sets. `.guarantees` says which rows are certified: one that holds nodata, or is saturated
            under a fault that clipping would change, is only estimated.

        Raises:
            CoversetError: the model, the tile size, the resolution or the units are not the certificate's.
        """
        if images is None:
            raise CoversetError("Certified sets need the images, not outputs: call predict(model, images).")
        from coverset.certified.prediction import predict
        from coverset.data.sources import open_source
        from coverset.execution.engines import engine_or_default

        source = open_source(images, image_bands=image_bands)
        return predict(self, model, source, groups, seed, journal, engine_or_default(engine))

    def signals_of(self, outputs: Outputs) -> Signals:
        return self.plain.signals_of(outputs)

    def cell_counts(self, labels: np.ndarray, groups: np.ndarray | None) -> CellCounts:
        return self.plain.cell_counts(labels, groups)

    def adapt(self, *_: object, **__: object) -> NoReturn:
        raise CoversetError("Adapting would void the certificate. Adapt its plain calibration, cert.plain.")

    def __repr__(self) -> str:
        return f"<Certificate: {self.image_count} images, {self.rule.method}, {self.noise}. {self.guarantee}>"
