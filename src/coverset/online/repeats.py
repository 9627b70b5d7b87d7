"""Find the images that a monitor has not met. One that is counted twice would look like drift."""

from typing import NamedTuple

import numpy as np

from coverset.core.outputs import Outputs
from coverset.online.identity import digests_as_bytes, id_keys, identities, same_image
from coverset.online.monitor_records import outputs_key, pixels_key
from coverset.storage.archive import digest
from coverset.storage.state_tables import Entries


def record_images(entries: Entries, new: Outputs, kind: str) -> np.ndarray:
    """Record the images, and return which (n,) were not met before."""
    met = np.zeros(len(new), dtype=bool)
    pixels = digests_as_bytes(new)
    if new.signals.digest is not None:
        rows = np.flatnonzero(new.signals.digest)
        known = [pixels[row] for row in rows]
        met[rows] = _look_up(entries, [pixels_key(each) for each in known], known, kind).same
    if new.ids is None:
        return ~met
    exact = [
        outputs_key(digest(name.encode(errors="replace") + values.astype("<f4", copy=False).tobytes()))
        for name, values in zip(new.ids.tolist(), new.logits, strict=True)
    ]
    # Rounding is allowed for against the last image of an id alone: among many, one would be alike by chance.
    by_id = _look_up(entries, id_keys(new.ids), identities(new, kind), kind)
    alike = by_id.same | _look_up(entries, exact, pixels, kind).same
    # Ids that mostly name other images now are row numbers. The few that are alike are so by chance, and
    # leaving out those would thin the commonest outputs, which would look like drift.
    if 2 * np.count_nonzero(alike) >= np.count_nonzero(by_id.used):
        met |= alike
    return ~met


class _Found(NamedTuple):
    """For each key (n,): whether it was in use, and whether by the same image."""

    used: np.ndarray
    same: np.ndarray


def _look_up(entries: Entries, keys: list[bytes], images: list[bytes], kind: str) -> _Found:
    """Compare each image's identity with that under its key. From now on, the key holds that image."""
    known = entries.find(keys)
    added: dict[bytes, bytes] = {}
    found = _Found(np.zeros(len(keys), dtype=bool), np.zeros(len(keys), dtype=bool))
    for row, (key, image) in enumerate(zip(keys, images, strict=True)):
        earlier = added.get(key) or known.get(key)
        if earlier is not None:
            found.used[row] = True
            found.same[row] = same_image(earlier, image, kind)
        if not found.same[row]:
            added[key] = image
    entries.put(added)
    return found
