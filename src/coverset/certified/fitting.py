"""`certify`: from clean labelled images and a threat to a `Certificate`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from coverset.certified.certificate import Certificate
from coverset.certified.rules import Rule
from coverset.certified.survey import Survey, check_threat, survey
from coverset.certified.threat import Threat
from coverset.certified.tuning import mean_size, true_scores, with_reference
from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, CoversetWarning, rounded, warn
from coverset.core.fitting import calibrate
from coverset.core.threshold import check_alpha
from coverset.data.sources import open_source
from coverset.models.network import Network, check_model

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.2, 12, 300
_SIZE_SAMPLE = 100
# Sets are of no use past half the classes, or at this many times the size of plain sets.
_USELESS_GROWTH = 10


def certify(
    model: Network,
    images: Any,
    threat: Threat,
    *,
    labels: Any = None,
    alpha: float = 0.1,
    sigma: Any = None,
    by: Any = "auto",
    groups: Any = None,
    method: str = "votes",
    draws: int | None = None,
    max_passes: int | None = None,
    lead: int | None = None,
    quantile: float | None = None,
    allow_empty: bool = False,
    image_bands: Any = None,
    seed: int | None = None,
) -> Certificate:
    """Calibrate sets that keep their coverage under every fault of `threat`, from clean labelled images.

    sigma: the noise level, in the units of the radius: one, or one for each threatened band. Without it,
        sigma and the draws are chosen on a fifth of the images, which are then left out of calibration.
    by, groups: as for `calibrate`. "auto" is per class, except for rscp-global.
    method: "votes", or a baseline: "rscp", "rscp-global", "rscp+", "bincp" or "rcp1".
    draws: noisy copies of each calibration image: 32, or more if the radius is past twice sigma.
    max_passes, lead: a class's vote ends when one side leads by `lead` (2), or after `max_passes` (15).
    quantile: BinCP's p (0.5).
    seed: repeats a run.
    """
    alpha = check_alpha(alpha)
    rule = Rule.named(method, draws=draws, max_passes=max_passes, lead=lead, quantile=quantile)
    if isinstance(by, str) and by == "auto":
        by = None if method == "rscp-global" else "class"
    check_threat(threat)
    if image_bands and threat.bands and not check_model(model).bands:
        # A model without band names takes the images' bands as they are.
        names = band_names(image_bands) or ()
        threat = replace(threat, bands=threat.indices(names, len(names)))
    if method == "rscp-global":
        threat = threat.everywhere()
    if sigma is None and threat.largest == 0:
        raise CoversetError("Every radius is 0, so there is nothing to certify. Use calibrate instead.")
    data = survey(
        model,
        open_source(images, labels),
        threat,
        [] if sigma is None else [sigma],
        by,
        groups,
        image_bands,
        seed,
    )

    rows = data.seeds.rng("split").permutation(len(data.outputs))
    tunes = sigma is None or method == "rscp+"
    held_out = min(round(_HELD_OUT_SHARE * len(rows)), _MOST_HELD_OUT) if tunes else 0
    if tunes and held_out < _FEWEST_HELD_OUT:
        remedy = "Give sigma" if method != "rscp+" else "Use another method"
        raise CoversetError(
            f"{len(rows)} images are too few to set some aside for tuning. {remedy}, or add images."
        )
    spare, rows = rows[:held_out], rows[held_out:]
    kept = data.outputs[rows]
    with warnings.catch_warnings(action="ignore", category=CoversetWarning):  # the certificate has its own
        plain = calibrate(
            kept,
            alpha=alpha,
            by="class" if data.by_class else None,
            groups=kept.groups,
            allow_empty=allow_empty,
        )
    cell_size = len(rows) / np.prod(plain.partition.shape)

    tuning: dict[str, Any] = {}
    free_draws = method == "votes" and draws is None
    if held_out:
        trials = data.trials(spare, alpha, cell_size)
        if sigma is None:
            sigma, rule, trial_scores, tuning["tried"] = trials.choose(
                rule, threat, _trained_sigma(data), free_draws
            )
        else:
            trial_scores = trials.draw(sigma, 16)
        rule, tuning["images"] = with_reference(rule, trial_scores, trials.labels), held_out

    if free_draws:
        rule = rule.with_enough_draws(
            threat.rho(threat.noise(sigma), data.threatened, plain.classes).max(), alpha
        )

    # The first few images keep every class's score, to show how large the sets will be.
    smoother, sample, rest = data.smoother(sigma), rows[:_SIZE_SAMPLE], rows[_SIZE_SAMPLE:]
    sampled = smoother.scores(data.indices[sample], max(rule.draws, rule.passes), "Sampling")
    scores = true_scores(sampled, data.labels[sample])[:, : rule.draws]
    if len(rest):
        scores = np.vstack(
            [scores, smoother.scores(data.indices[rest], rule.draws, "Certifying", data.labels[rest])]
        )
    certificate = Certificate(
        plain=plain,
        threat=threat,
        noise=threat.noise(sigma),
        rule=rule,
        scores=scores,
        band_count=data.band_count,
        tuning=tuning,
        skipped=data.skipped,
    ).fitted()
    _warn_if_useless(certificate, data, sample, sampled, cell_size)
    return certificate


def _trained_sigma(data: Survey) -> Any:
    """The sigma that the model was trained with, if that noise has the threat's shape."""
    noise, threat = data.model.trained_noise, data.threat
    if noise is None or (noise.kind, noise.region) != (threat.kind, threat.region) or not np.all(noise.sigma):
        return None
    same_bands = noise.indices(data.model.bands, data.band_count) == threat.indices(
        data.model.bands, data.band_count
    )
    return noise.sigma if same_bands else None


def _warn_if_useless(
    cert: Certificate, data: Survey, rows: np.ndarray, scores: np.ndarray, cell_size: float
) -> None:
    """Advice only: nothing here changes a threshold."""
    plain_size = replace(cert.plain, allow_empty=False).predict(data.outputs[rows]).sizes.mean()
    useful = min((len(cert.classes) + 1) / 2, _USELESS_GROWTH * plain_size)
    size = mean_size(cert.rule, scores, cert.plain.cells[: len(rows)] // cert.plain.partition.shape[1])
    if size <= useful or plain_size > useful or cert.threat.largest == 0:
        return
    found = data.trials(rows, cert.alpha, cell_size).useful_threat(
        cert.rule, cert.threat, cert.sigma, scores, useful
    )
    advice = "No smaller radius that was tried does better."
    if found:
        sigma = ", ".join(map(rounded, np.atleast_1d(found[1])))
        advice = (
            f"A radius of {rounded(found[0].largest)} with sigma {sigma} would give about {found[2]:.1f}."
        )
    warn(
        f"The radius {rounded(cert.threat.largest)} is too large for useful sets: they hold about "
        f"{size:.1f} of {len(cert.classes)} classes. {advice} Training the model with this noise helps too."
    )
