"""Whether aligning a model's norm layers with new images pays, judged by what it did in rehearsal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverset.core.adaptation import Rehearsal
from coverset.core.calibration import Calibration
from coverset.core.outputs import Outputs
from coverset.shift.default import displacement, sampled
from coverset.shift.detection import detect, shared_signals
from coverset.shift.rehearsal import Batch, clean_batch, regress, summarise, with_remixes

# The forecast must promise sets this much smaller, since it is uncertain and the switch is not free.
_WORTHWHILE = 0.75
# Aligning a clean batch of one class would erase that class, so a doubtful displacement is not enough.
_CLEARLY_CHANGED = 0.2


def rehearsed(
    calibration: Calibration,
    scenes: Sequence[Outputs],
    aligned: Sequence[Outputs] = (),
    statistics: Sequence[np.ndarray] = (),
) -> Calibration:
    """The calibration with what these labelled outputs teach. `aligned` are the same batches, aligned."""
    clean = clean_batch(calibration)
    plain, tuned = (
        [Batch.of(calibration, each.logits, each.labels) for each in side] for side in (scenes, aligned)
    )
    lesson = summarise(calibration, clean, plain)
    if tuned:
        sizes = [
            [
                max(batch.oracle_sets(calibration.alpha).sum(), 1)
                for batch in with_remixes(clean, side, calibration.seed)
            ]
            for side in (plain, tuned)
        ]
        gains = np.log(sizes[1]) - np.log(sizes[0])
        lesson = replace(
            lesson,
            aligned=summarise(calibration, clean, tuned),
            gains=gains,
            norm_statistics=list(statistics),
        )
    return replace(calibration, rehearsal=lesson)


def images_changed(calibration: Calibration, new: Outputs) -> bool:
    """Whether there is more to the shift than a new class mix, which alignment would wrongly undo."""
    if "moved" not in detect(calibration, *shared_signals(calibration, new)):
        return False
    part = sampled(calibration, new)
    return (
        displacement(calibration, part, clean_batch(calibration), Batch.of(calibration, part.logits))
        > _CLEARLY_CHANGED
    )


def pays(calibration: Calibration, lesson: Rehearsal, plain: Outputs, aligned: Outputs) -> bool:
    assert lesson.aligned is not None and lesson.gains is not None
    clean = clean_batch(calibration)
    before, after = (
        Batch.of(calibration, sampled(calibration, side).logits).descriptors(clean)
        for side in (plain, aligned)
    )
    known = np.hstack([lesson.descriptors, lesson.aligned.descriptors - lesson.descriptors])
    return regress(known, lesson.gains, lesson.images, np.hstack([before, after - before]))[0] < np.log(
        _WORTHWHILE
    )
