"""`certify`, and prediction with a certificate."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coverset.core.bands import band_names
from coverset.core.errors import CoversetError, CoversetWarning, warn
from coverset.core.fitting import calibrate, labels_for
from coverset.core.inputs import as_names
from coverset.core.outputs import Outputs, check_same_classes, unseen_rows
from coverset.core.partition import read_by
from coverset.core.provenance import check_same_units
from coverset.core.rows import guess_kind
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.threshold import check_alpha
from coverset.io.journal import Journal
from coverset.io.sources import Source, open_source
from coverset.robust.certificate import Certificate
from coverset.robust.methods import Rule
from coverset.robust.threat import Threat
from coverset.robust.tuning import Trials, mean_size, true_scores, with_reference
from coverset.vision.faults import Fault, Seeds
from coverset.vision.inference import check_labelled, reader_for, run_source
from coverset.vision.loop import Columns, collect
from coverset.vision.model import Model
from coverset.vision.network import Network, check_model
from coverset.vision.reading import Reader
from coverset.vision.smoothing import Smoother, check_certifiable

_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.2, 12, 300
_SIZE_SAMPLE = 100
# Sets are of no use past half the classes, or at this many times the size of plain sets.
_USELESS_GROWTH = 10


@dataclass(frozen=True)
class Survey:
    """Labelled images after one clean pass. `indices` are the places in the source of the outputs' rows."""

    model: Model
    reader: Reader
    threat: Threat
    outputs: Outputs
    indices: np.ndarray
    by_class: bool
    band_count: int
    threatened: int
    seeds: Seeds
    skipped: dict[str, str]

    @property
    def labels(self) -> np.ndarray:
        return labels_for(self.outputs, None)

    def smoother(self, sigma: Any) -> Smoother:
        kind = self.outputs.kind or "logits"
        return Smoother(self.model, self.reader, self.threat.noise(sigma), self.band_count, kind, self.seeds)

    def trials(self, rows: np.ndarray, alpha: float, cell_size: float) -> Trials:
        rounds = itertools.count(1)

        def draw(sigma: Any, copies: int) -> np.ndarray:
            return self.smoother(sigma).scores(self.indices[rows], copies, f"Trial {next(rounds)}")

        return Trials(
            draw, self.labels[rows], self.outputs.classes, self.threatened, alpha, self.by_class, cell_size
        )


def survey(
    model: Network,
    source: Source,
    threat: Threat,
    sigmas: Sequence[Any],
    by: Any,
    groups: Any,
    image_bands: Any,
    seed: int | None,
) -> Survey:
    """Check the whole job on its first image, and then run the clean pass."""
    model = check_model(model).in_torch()
    if not isinstance(threat, Threat):
        raise CoversetError(f"Expected a cs.Threat, not {type(threat).__name__}.")
    seeds = Seeds(seed)
    check_labelled(model, source)
    by_class, members = read_by(by, groups, source.groups, len(source))
    reader = reader_for(model, source, image_bands)
    if (first := reader.first) is None:
        raise CoversetError("There is no image to certify on that can be read.")
    fault = Fault(threat, model.bands, len(first.pixels))
    fault.parameter_shape(first.pixels[None])
    width = model.run_changed([first.pixels], lambda stack, _: stack).shape[1]
    classes = Outputs(np.empty((0, width)), classes=model.classes).classes
    threat.radii(len(fault.bands), classes)
    for sigma in sigmas:
        threat.rho(threat.noise(sigma), len(fault.bands), classes)
    check_certifiable(model, first.pixels)

    outputs = run_source(model, source, None, image_bands)
    labels_for(outputs, None)
    skipped = outputs.skipped
    indices = np.flatnonzero([name not in skipped for name in source.ids])
    outputs = replace(
        outputs, kind=guess_kind(outputs.logits), groups=None if members is None else members[indices]
    )
    if (unseen := unseen_rows(outputs)) is not None:
        outputs, indices = outputs[unseen], indices[unseen]
    return Survey(
        model,
        reader,
        threat,
        outputs,
        indices,
        bool(by_class),
        len(first.pixels),
        len(fault.bands),
        seeds,
        skipped,
    )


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
    if image_bands and isinstance(threat, Threat) and threat.bands and not check_model(model).bands:
        names = (
            band_names(image_bands) or ()
        )  # a model without band names takes the images' bands as they are
        threat = replace(threat, bands=threat.indices(names, len(names)))
    if method == "rscp-global" and isinstance(threat, Threat):
        threat = threat.everywhere()
    if sigma is None and isinstance(threat, Threat) and threat.largest == 0:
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
    held_out = (
        min(round(_HELD_OUT_SHARE * len(rows)), _MOST_HELD_OUT) if sigma is None or method == "rscp+" else 0
    )
    if (sigma is None or method == "rscp+") and held_out < _FEWEST_HELD_OUT:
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
        sigma = ", ".join(f"{level:.3g}" for level in np.atleast_1d(found[1]))
        advice = f"A radius of {found[0].largest:.3g} with sigma {sigma} would give about {found[2]:.1f}."
    warn(
        f"The radius {cert.threat.largest:.3g} is too large for useful sets: they hold about {size:.1f} of "
        f"{len(cert.classes)} classes. {advice} Training the model with this noise helps too."
    )


def prepare(
    cert: Certificate, model: Network, source: Source, groups: Any, image_bands: Any, seed: int | None
) -> tuple[Smoother, np.ndarray, np.ndarray | None]:
    """A smoother as at calibration, each image's row of the thresholds, and its group."""
    model = check_model(model).in_torch().as_recorded(cert.model)
    if model.classes:
        check_same_classes(cert.classes, model.classes)
    table_rows = cert.plain.partition.rows_for(groups, source.groups, len(source))
    reader = Reader(source, model.preprocessing, model.likely_band_count, image_bands)
    return (
        Smoother(model, reader, cert.noise, cert.band_count, cert.plain.kind, Seeds(seed)),
        np.zeros(len(source), dtype=np.int64) if table_rows is None else table_rows,
        source.groups if groups is None else as_names(groups, len(source), "groups"),
    )


def predict(
    cert: Certificate,
    model: Network,
    images: Any,
    groups: Any,
    image_bands: Any,
    seed: int | None,
    journal: Journal | None,
) -> PredictionSets:
    source = open_source(images)
    smoother, table_rows, members = prepare(cert, model, source, groups, image_bands, seed)
    reader, rule = smoother.reader, cert.rule
    if journal:
        tables = (
            cert.noise,
            rule.method,
            rule.passes,
            rule.lead,
            rule.alpha,
            cert.thresholds.tolist(),
            table_rows.tolist(),
        )
        journal.begin(
            model=smoother.model.identity,
            images=source.ids,
            image_bands=image_bands,
            certificate=tables,
            seed=seed,
        )

    def work(chunk: Sequence[int]) -> Columns:
        if not (loaded := smoother.read(chunk)):
            return {}
        rows = np.array([image.index for image in loaded])
        draw = smoother.drawer([image.pixels for image in loaded], smoother.generator("Voting", chunk[0]))
        decided = dict(zip(("mask", "top", "passes"), rule.decide(draw, table_rows[rows]), strict=True))
        return decided | {"index": rows, "nodata": np.array([image.nodata for image in loaded])}

    found = collect(work, reader, smoother.chunk_size(rule.lead or rule.draws), "Voting", journal)
    done, top, passes, nodata = (
        found.get(name, np.zeros(0, dtype=int)) for name in ("index", "top", "passes", "nodata")
    )
    mask = found.get("mask", np.zeros((0, len(cert.classes)), dtype=bool))
    reader.finish(nodata)
    if cert.plain.value_range and reader.value_range:
        # A fault within the threat may move the values far, and must not be taken for other units.
        low, high = cert.plain.value_range
        reach = cert.threat.largest * (cert.threat.kind != "gain")
        if not max(map(abs, (low, high))) < max(map(abs, reader.value_range)) <= max(-low, high) + reach:
            check_same_units((low, high), reader.value_range, "the calibration images held")
    if not cert.plain.allow_empty:
        fill_empty(mask, top)
    try:
        labels = source.labels(cert.classes)[done]
    except CoversetError:  # new images need no labels
        labels = None
    return PredictionSets(
        mask,
        cert.classes,
        cert.guarantee,
        top,
        given_ids=np.array(source.ids, dtype=str)[done],
        labels=labels,
        groups=None if members is None else members[done],
        passes=passes,
        nodata=nodata,
        skipped=reader.skipped,
        calibration_images=len(cert.scores),
    )
