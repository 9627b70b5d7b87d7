"""Independent random generators for the parts of a job."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch

from coverset.core.errors import check_count


class Seeds:
    """Without a seed, nobody can foresee the generators."""

    def __init__(self, seed: int | None) -> None:
        if seed is not None:
            check_count("seed", seed, least=0)
        self._repeatable = seed is not None
        self._entropy = np.random.SeedSequence(seed).entropy

    def rng(self, purpose: str, part: int = 0, images: Iterable[np.ndarray] = ()) -> np.random.Generator:
        """The generator of one part of the job, whose noise goes on `images`.

        Every call's first image is part 0, so a seed alone would give the same noise to each image that
        arrives by itself. The pixels keep them apart.
        """
        hashes = [hashlib.sha256(image.tobytes()).digest() for image in images] if self._repeatable else []
        key = (*purpose.encode(), part, *(int.from_bytes(each[:8]) for each in hashes))
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=key))

    def generator(
        self, purpose: str, part: int, device: torch.device, images: Iterable[np.ndarray] = ()
    ) -> torch.Generator:
        return torch.Generator(device).manual_seed(int(self.rng(purpose, part, images).integers(2**63)))
