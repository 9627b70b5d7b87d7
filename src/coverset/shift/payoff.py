"""Whether aligning a model's norm layers with new images pays, judged by what it did in rehearsal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError
from coverset.core.outputs import Outputs
from coverset.shift.detection import shift_of
from coverset.shift.diagnosis import diagnose
from coverset.shift.rehearsal import Batch, clean_batch, regress, summarise, with_remixes
from coverset.shift.samples import samples_of

# The forecast must promise sets this much smaller, since it is uncertain and the switch is not free.
_WORTHWHILE = 0.75


def rehearsed(
    calibration: Calibration,
    corrupted: Sequence[Outputs],
    aligned: Sequence[Outputs] = (),
    statistics: Sequence[np.ndarray] = (),
) -> Calibration:
    """The calibration with what these labelled outputs show. `aligned` are the same batches, aligned."""
    clean = clean_batch(calibration)
    plain_batches = [Batch.of(calibration, each.logits, each.labels) for each in corrupted]
    aligned_batches = [Batch.of(calibration, each.logits, each.labels) for each in aligned]

    def log_sizes(batches: list[Batch]) -> np.ndarray:
        remixes = with_remixes(clean, batches, calibration.seed)
        return np.log([max(batch.oracle_sets(calibration.alpha).sum(), 1) for batch in remixes])

    rehearsal = summarise(calibration, clean, plain_batches)
    if aligned_batches:
        rehearsal = replace(
            rehearsal,
            aligned=summarise(calibration, clean, aligned_batches),
            gains=log_sizes(aligned_batches) - log_sizes(plain_batches),
            norm_statistics=list(statistics),
        )
    return replace(calibration, rehearsal=rehearsal)


def rehearsed_alignment(calibration: Calibration) -> Rehearsal:
    """The calibration's rehearsal, if that included adapting the model."""
    if calibration.rehearsal is None or calibration.rehearsal.aligned is None:
        raise CoversetError(
            "This calibration has not rehearsed adapting the model. Calibrate, or rehearse, with `adapt_model=True`."
        )
    return calibration.rehearsal


def images_changed(calibration: Calibration, new: Outputs) -> bool:
    """Whether there is more to the shift than a new class mix, which alignment would wrongly undo."""
    return shift_of(calibration, new).found and diagnose(*samples_of(calibration, new)).damage == 1


def pays(calibration: Calibration, rehearsal: Rehearsal, plain: Outputs, aligned: Outputs) -> bool:
    assert rehearsal.aligned is not None and rehearsal.gains is not None
    clean = clean_batch(calibration)
    before = Batch.of(calibration, samples_of(calibration, plain).new.outputs).descriptors(clean)
    after = Batch.of(calibration, samples_of(calibration, aligned).new.outputs).descriptors(clean)
    known = np.hstack([rehearsal.descriptors, rehearsal.aligned.descriptors - rehearsal.descriptors])
    gain = regress(known, rehearsal.gains, rehearsal.images, np.hstack([before, after - before]))[0]
    return bool(gain < np.log(_WORTHWHILE))
