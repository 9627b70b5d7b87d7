"""Tell whether an image, or a calibration, is the one that was met before."""

import json
from collections.abc import Mapping

import numpy as np

from coverset.core.calibration import Calibration
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.storage.archive import digest

NO_DIGEST = bytes(8)
_SKETCHED_RUNS = 10
# A model's outputs differ between batch sizes, by about 1% of the largest in bfloat16.
_TOLERANCE = 0.05
# The largest logit is taken to lie in this range. Probabilities hide its size, and -inf may mask a class.
_LEAST_SIZE = {"logits": 1, "probabilities": 4}
_MOST_SIZE = 20
_LEAST_LOGIT = -1e30
# float16 holds no smaller probability.
_LEAST_PROBABILITY = 1e-7


def id_keys(ids: np.ndarray) -> list[bytes]:
    """Ids as keys of a state file. The letter keeps them apart from other keys, and from the empty one."""
    return [b"i" + name.encode(errors="surrogatepass") for name in ids.tolist()]


def rows_as_bytes(array: np.ndarray) -> list[bytes]:
    content = array.tobytes()
    width = len(content) // max(len(array), 1)
    return [content[row * width : (row + 1) * width] for row in range(len(array))]


def digests_as_bytes(outputs: Outputs) -> list[bytes]:
    """The digest of each image's pixels, or `NO_DIGEST` where they cannot tell it from others."""
    digests = outputs.signals.digest
    return [NO_DIGEST] * len(outputs) if digests is None else rows_as_bytes(digests.astype("<i8"))


def identities(outputs: Outputs, kind: str) -> list[bytes]:
    """What each image is known by: the digest of its pixels, and then a sketch of its outputs."""
    sketches = rows_as_bytes(_sketches(outputs.logits, kind))
    return [pixels + sketch for pixels, sketch in zip(digests_as_bytes(outputs), sketches, strict=True)]


def _sketches(values: np.ndarray, kind: str) -> np.ndarray:
    """A few numbers for each image that change no more than its logits do."""
    columns = values.shape[1]
    if columns > 2 * _SKETCHED_RUNS:  # the first and the largest of each run of classes
        starts = np.arange(_SKETCHED_RUNS) * columns // _SKETCHED_RUNS
        values = np.hstack([values[:, starts], np.maximum.reduceat(values, starts, axis=1)])
    values = values.astype("<f4")
    if kind == "logits":
        return np.maximum(values, _LEAST_LOGIT)
    if columns == 1:
        values = np.hstack([values, 1 - values])
    return np.log(np.maximum(values, _LEAST_PROBABILITY))


def same_image(earlier: bytes, later: bytes, kind: str) -> bool:
    """Whether two identities could be of one image, run in different batches."""
    if earlier == later:
        return True
    digests = (earlier[: len(NO_DIGEST)], later[: len(NO_DIGEST)])
    if NO_DIGEST not in digests:
        return digests[0] == digests[1]
    first = np.frombuffer(earlier, "<f4", offset=len(NO_DIGEST))
    second = np.frombuffer(later, "<f4", offset=len(NO_DIGEST))
    size = min(np.abs(first).max(initial=_LEAST_SIZE[kind]), _MOST_SIZE)
    return bool((np.abs(first - second) <= _TOLERANCE * np.maximum(size, np.abs(first))).all())


def fingerprint(calibration: Calibration | MultiLabelCalibration) -> dict[str, str]:
    """A hash of each part of a calibration but alpha, under the name that a message gives it."""
    parts: dict[str, object] = {
        "classes": list(calibration.classes),
        "kind of outputs": calibration.kind,
        "model": calibration.model and calibration.model.fingerprint,
        "choice to allow empty sets": bool(calibration.allow_empty),
    }
    if isinstance(calibration, Calibration):
        score = calibration.score
        numbers = (
            score.temperature,
            score.randomize,
            score.penalty,
            score.free_ranks,
            score.prior,
            score.rank_caps,
        )
        partition = calibration.partition
        groups = None if partition.groups is None else partition.groups.tolist()
        parts["score"] = [score.name, calibration.seed, *(_hash_of(each) for each in numbers)]
        parts["division by class or group"] = [
            groups,
            _hash_of(partition.columns),
            _hash_of(calibration.cells),
        ]
    parts["images"] = _hash_of(calibration.scores)
    return {name: digest(json.dumps(part).encode()).hex() for name, part in parts.items()}


def _hash_of(numbers: object) -> str | None:
    return None if numbers is None else digest(np.asarray(numbers, "<f8").tobytes()).hex()


def other_calibration(stored: Mapping[str, str], given: Mapping[str, str]) -> str | None:
    """The end of a message that says how two fingerprints differ, if they do."""
    for name in (*stored, *given):
        if stored.get(name) != given.get(name):
            return f"follows another calibration, which differs in its {name}. Use that one, or start a new state file."
    return None
