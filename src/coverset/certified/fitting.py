"""`certify`: from clean labelled images and a threat to a `Certificate`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.amounts import Amount
from coverset.certified.certificate import Certificate, Tuning
from coverset.certified.clean_pass import CleanPass, checked_threat, run_clean_pass
from coverset.certified.rules import Rule
from coverset.certified.threat import Noise, Threat
from coverset.certified.tile_sizes import TileSizes
from coverset.certified.tuning import Trials, mean_size, true_scores
from coverset.core.calibration import Calibration
from coverset.core.chance import at_chance
from coverset.core.errors import CoversetError, rounded, warn
from coverset.core.fitting import Recipe
from coverset.core.given import BandNames, By, Images
from coverset.core.threshold import check_alpha
from coverset.data.sources import Source, open_source
from coverset.execution.engines import Engine, engine_or_default
from coverset.models.network import Network

_HELD_OUT_SHARE = 0.2
_FEWEST_HELD_OUT = 12
_MOST_HELD_OUT = 300
_HELD_OUT_COPIES = 16
_SIZE_SAMPLE = 100
# Sets are of no use past half the classes, or at this many times the size of plain sets.
_USELESS_GROWTH = 10


def certify(
    model: Network,
    images: Images,
    threat: Threat,
    *,
    labels: ArrayLike | None = None,
    alpha: float = 0.1,
    sigma: Amount = None,
    by: By | None = "auto",
    groups: ArrayLike | None = None,
    method: str = "votes",
    draws: int | None = None,
    max_passes: int | None = None,
    lead: int | None = None,
    quantile: float | None = None,
    allow_empty: bool = False,
    image_bands: BandNames | None = None,
    seed: int | None = None,
    engine: Engine | None = None,
    on_chance: Callable[[str | None], None] = warn,
) -> Certificate:
    """Calibrate sets that keep their coverage under every fault of a threat.

    Args:
        model, labels, image_bands, engine: as for `infer`.
        images: clean labelled images that the model was not trained on.
        threat: a `cs.Threat`.
        alpha, groups, allow_empty: as for `calibrate`.
        sigma: the noise level, in the units of the radius: one, or one for each threatened band. Without it,
            sigma and the draws are chosen on a fifth of the images, which are then left out of calibration.
        by: None, "class", groups or both. "auto" is by class, except for rscp-global.
        method: "votes", or a baseline: "rscp", "rscp-global", "rscp+", "bincp" or "rcp1".
        draws: noisy copies of each calibration image: 32, or more if the radius is past twice sigma.
        max_passes, lead: a class's vote ends when one side leads by `lead` (2), or after `max_passes` (15).
        quantile: BinCP's p (0.5).
        seed: repeats a run.
        on_chance: gets a message, before any noisy pass, if the model is no better than chance.

    Returns:
        The certificate.

    Raises:
        CoversetError: the threat does not fit the model's bands or classes, or the model is not one fixed
            function of each image.
    """
    alpha = check_alpha(alpha)
    rule = Rule.named(method, draws=draws, max_passes=max_passes, lead=lead, quantile=quantile)
    if isinstance(by, str) and by == "auto":
        by = "class" if rule.formula.by_class else None
    source = open_source(images, labels, image_bands=image_bands)
    threat = rule.formula.threat_for(checked_threat(threat, model, source))
    if sigma is None and threat.largest == 0:
        raise CoversetError("Every radius is 0, so there is nothing to certify. Use calibrate instead.")
    tunes = sigma is None or rule.formula.needs_held_out
    _held_out_count(len(source), tunes, rule)
    engine = engine_or_default(engine)
    sigmas = [] if sigma is None else [sigma]
    clean = _first_pass(source)(model, source, threat, sigmas, by=by, groups=groups, seed=seed, engine=engine)

    shuffled = clean.seeds.rng("split").permutation(len(clean.outputs))
    held_out, rows = np.split(shuffled, [_held_out_count(len(shuffled), tunes, rule)])
    outputs = clean.outputs[rows]
    recipe = Recipe(alpha=alpha, by="class" if clean.by_class else None, allow_empty=allow_empty)
    plain = recipe.fit(outputs, groups=outputs.groups)
    on_chance(at_chance(plain))

    tuning = None
    if tunes:
        trials = clean.trials(held_out, alpha, _cell_size(plain))
        sigma, rule = _tuned(trials, clean, sigma, rule)
        tuning = Tuning(len(held_out), tuple(trials.tried))
    rule = rule.for_radius(clean.rho(threat, sigma), alpha)
    return replace(_certificate(clean, rows, plain, sigma, rule, engine), tuning=tuning)


def _first_pass(source: Source) -> Callable[..., CleanPass]:
    if not source.per_pixel:
        return run_clean_pass
    from coverset.certified.pixelwise import run_pixel_pass

    return run_pixel_pass


def _held_out_count(images: int, tunes: bool, rule: Rule) -> int:
    count = min(round(_HELD_OUT_SHARE * images), _MOST_HELD_OUT) if tunes else 0
    if tunes and count < _FEWEST_HELD_OUT:
        remedy = "Use another method" if rule.formula.needs_held_out else "Give `sigma=`"
        raise CoversetError(
            f"{images} images are too few to set some aside for tuning. {remedy}, or add images."
        )
    return count


def _cell_size(plain: Calibration) -> float:
    return plain.image_count / float(np.prod(plain.partition.shape))


def _tuned(trials: Trials, clean: CleanPass, sigma: Amount, rule: Rule) -> tuple[Amount, Rule]:
    if sigma is None:
        _, sigma, rule, scores, _ = trials.choose(rule, clean.threat, _trained_sigma(clean))
    else:
        scores = trials.draw(sigma, _HELD_OUT_COPIES)
    return sigma, rule.formula.with_held_out(true_scores(scores, trials.labels))


def _trained_sigma(clean: CleanPass) -> Amount | None:
    """The sigma that the model was trained with, if that noise has the threat's shape."""
    trained_noise = getattr(clean.model, "trained_noise", None)
    if not trained_noise:
        return None
    noise = Noise(**trained_noise)
    threat = clean.threat
    if (noise.kind, noise.region) != (threat.kind, threat.region) or not np.all(noise.sigma):
        return None
    names = clean.model.bands
    return (
        noise.sigma
        if noise.indices(names, clean.band_count) == threat.indices(names, clean.band_count)
        else None
    )


def _certificate(
    clean: CleanPass, rows: np.ndarray, plain: Calibration, sigma: Amount, rule: Rule, engine: Engine | None
) -> Certificate:
    # The first few images keep every class's score, to show how large the sets will be.
    copies = max(rule.draws, rule.passes)
    parts = [clean.draws(rows[:_SIZE_SAMPLE], sigma, copies, copies, "Sampling")]
    if len(rows) > _SIZE_SAMPLE:
        parts.append(clean.draws(rows[_SIZE_SAMPLE:], sigma, rule.draws, 0, "Certifying", engine))
    unfitted = Certificate(
        plain=plain,
        threat=clean.threat,
        noise=clean.threat.noise(sigma),
        rule=rule,
        scores=np.concatenate([part.of_label[:, : rule.draws] for part in parts]),
        band_count=clean.band_count,
        tile_sizes=TileSizes.of(np.concatenate([part.sizes for part in parts])),
        band_statistics=np.concatenate([part.band_statistics for part in parts]),
        skipped=clean.skipped,
    )
    certificate = unfitted.with_alpha(plain.alpha)
    sample_scores = parts[0].of_all
    table_rows = plain.cells[:_SIZE_SAMPLE] // plain.partition.shape[1]
    certificate = replace(certificate, mean_size=mean_size(certificate.rule, sample_scores, table_rows))
    _warn_if_useless(certificate, clean, rows[:_SIZE_SAMPLE], sample_scores)
    return certificate


def _warn_if_useless(
    certificate: Certificate, clean: CleanPass, rows: np.ndarray, scores: np.ndarray
) -> None:
    """Advice only: nothing here changes a threshold."""
    plain_size = replace(certificate.plain, allow_empty=False).predict(clean.outputs[rows]).sizes.mean()
    useful = min((len(certificate.classes) + 1) / 2, _USELESS_GROWTH * plain_size)
    size = certificate.mean_size or 0.0
    if size <= useful or plain_size > useful or certificate.threat.largest == 0:
        return
    trials = clean.trials(rows, certificate.alpha, _cell_size(certificate.plain))
    found = trials.useful_threat(certificate.rule, certificate.threat, certificate.sigma, scores, useful)
    advice = "No smaller radius that was tried does better."
    if found:
        sigma = ", ".join(map(rounded, np.atleast_1d(found.sigma)))
        advice = f"A radius of {rounded(found.threat.largest)} with sigma {sigma} would give about {found.size:.1f}."
    values = certificate.image_record and certificate.image_record.value_range
    if values and certificate.threat.largest > values[1] - values[0]:
        advice += f" Check its units: in the model's, these images hold {values[0]:.3g} to {values[1]:.3g}."
    warn(
        f"The radius {rounded(certificate.threat.largest)} is too large for useful sets: they hold about "
        f"{size:.1f} of {len(certificate.classes)} classes. {advice} Training the model with this noise helps too."
    )
