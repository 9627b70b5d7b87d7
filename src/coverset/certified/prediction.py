"""Prediction with a certificate."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.certificate import Certificate
from coverset.certified.excess import excess_shift
from coverset.certified.proof_gaps import Gap, gaps_of, with_gaps
from coverset.certified.smoothing import Smoother, own_statistics
from coverset.core.conform import check_same_classes
from coverset.core.errors import CoversetError, listing, warn
from coverset.core.image_record import check_same_units
from coverset.core.inputs import as_names, text_array
from coverset.core.sets import PredictionSets, fill_empty
from coverset.core.shift_result import Shift, Verdict
from coverset.data.sources import Source
from coverset.execution.engines import Engine
from coverset.execution.inference import reader_for
from coverset.execution.job import Job
from coverset.execution.journal import Journal
from coverset.execution.reading import Loaded, Reader
from coverset.execution.seeds import Seeds
from coverset.execution.spool import Columns
from coverset.models.network import Network, check_model

# The job is refused if none of this many first images has the tiles' size.
_SIZE_PROBES = 16


def smoother_for(certificate: Certificate, network: Network, source: Source, seed: int | None) -> Smoother:
    """A smoother as at calibration, for images that are of the certificate's kind."""
    model = check_model(network).in_torch().as_recorded(certificate.model)
    if model.classes:
        check_same_classes(certificate.classes, model.classes)
    record = certificate.image_record
    reader = reader_for(model, source.expecting(record) if record else source)
    if reader.first and not certificate.tile_sizes.include(reader.first.size):
        probes = itertools.islice(reader.read(range(len(source))), _SIZE_PROBES)
        certificate.tile_sizes.check_some([image.size for image in probes])
    return Smoother(
        model, reader, certificate.noise, certificate.band_count, certificate.plain.kind, Seeds(seed)
    )


class Voter:
    """A certificate at work on the images of one source."""

    def __init__(
        self,
        certificate: Certificate,
        model: Network,
        source: Source,
        groups: ArrayLike | None,
        seed: int | None,
    ) -> None:
        self.certificate = certificate
        self.smoother = smoother_for(certificate, model, source, seed)
        self.reader = self.smoother.reader
        table_rows = certificate.plain.partition.rows_for(groups, source.groups, len(source))
        self.table_rows = np.zeros(len(source), dtype=np.int64) if table_rows is None else table_rows
        self.groups = source.groups if groups is None else as_names(groups, len(source), "groups")

    def vote(self, images: list[Loaded]) -> Columns:
        """The sets of some of the source's images, and what is known of each."""
        rows = np.array([image.index for image in images])
        draw = self.smoother.drawer(images, self.smoother.generator("Voting", images))
        return {
            **self.certificate.rule.decide(draw, self.table_rows[rows])._asdict(),
            "index": rows,
            "nodata": np.array([image.nodata for image in images]),
            "digest": np.array([image.identity for image in images]),
            "size": np.array([image.size for image in images]),
            "statistics": own_statistics(images),
            "gap": gaps_of(self.certificate, images),
        }

    def sets_of(self, voted: Columns) -> PredictionSets:
        """The sets of `vote`'s columns."""
        certificate = self.certificate
        source = self.reader.source
        rows = voted["index"]
        if not certificate.plain.allow_empty:
            fill_empty(voted["mask"], voted["top"])
        try:
            labels = source.labels(certificate.classes)[rows]
        except CoversetError:  # new images need no labels
            labels = None
        sets = PredictionSets(
            voted["mask"],
            certificate.classes,
            certificate.guarantee,
            voted["top"],
            given_ids=text_array(source.ids)[rows],
            labels=labels,
            groups=None if self.groups is None else self.groups[rows],
            passes=voted["passes"],
            nodata=voted["nodata"],
            digests=voted["digest"],
            polygons=None if source.polygons is None else source.polygons[rows],
            skipped=self.reader.skipped,
            calibration=certificate,
        )
        return with_gaps(sets, voted["gap"])


def predict(
    certificate: Certificate,
    model: Network,
    source: Source,
    groups: ArrayLike | None,
    seed: int | None,
    journal: Journal | None,
    engine: Engine | None,
) -> PredictionSets:
    voter = Voter(certificate, model, source, groups, seed)
    smoother = voter.smoother
    rule = certificate.rule
    if journal:
        options = (certificate.noise, rule.method, rule.passes, rule.lead, rule.alpha)
        journal.begin(
            model=smoother.model.identity,
            images=source.ids,
            reading=source.description,
            certificate=(*options, certificate.thresholds.tolist(), voter.table_rows.tolist()),
            seed=seed,
        )
    job = Job(
        description="Voting",
        reader=voter.reader,
        read=smoother.read,
        run=voter.vote,
        chunk_size=smoother.chunk_size(rule.lead or rule.draws),
        on_gpu=smoother.model.on_gpu,
    )
    voted = job.collect(engine, journal) or _no_votes(len(certificate.classes))
    voter.reader.finish(voted["nodata"])
    check_units(certificate, voter.reader)
    sets = voter.sets_of(voted)
    proved = voted["gap"] == Gap.NONE
    return tested(
        sets, certificate, excess_shift(certificate, voted["statistics"], voted["size"], sets.mask, proved)
    )


def _no_votes(classes: int) -> Columns:
    names = ("top", "passes", "index", "nodata", "digest", "size", "statistics", "gap")
    return {
        "mask": np.zeros((0, classes), dtype=bool),
        **{name: np.zeros(0, dtype=np.int64) for name in names},
    }


def check_units(certificate: Certificate, reader: Reader) -> None:
    """A fault within the threat may move the values far, and must not be taken for other units."""
    usual = certificate.image_record and certificate.image_record.value_range
    if usual and reader.value_range:
        extent = max(map(abs, usual))
        if not extent < max(map(abs, reader.value_range)) <= extent + certificate.threat.largest:
            check_same_units(usual, reader.value_range, "the calibration images held")


def tested(sets: PredictionSets, certificate: Certificate, shift: Shift) -> PredictionSets:
    """The sets with the result of `excess_shift`. Beyond the threat, none is certified."""
    if shift.verdict is not Verdict.BEYOND_THREAT:
        return replace(sets, shift=shift)
    finding = f"These images have moved further than the threat allows, in the {listing(shift.moved, 3)}"
    warn(f"{finding}, so no set is certified. Check their units and offset, or certify a wider threat.")
    return replace(sets, shift=shift, guarantee=certificate.guarantee.as_estimate(f"{finding}."), unproved={})
