"""Faults from a threat for labelled images: at random, and at their worst."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import torch

from coverset.certified.faults import as_stored, own_bands
from coverset.certified.smoothing import Smoother
from coverset.core.errors import CoversetError
from coverset.core.steps import in_own_units
from coverset.execution.reading import Loaded
from coverset.models.preprocessing import as_float

# All steps together can cross the allowed ball, and a little more.
_TRAVEL = 2.5
# Rounding may lengthen a fault. It is then shortened to the first of these shares that fits again.
_SHARES = np.linspace(1, 0, 129)


class Attacker:
    """Faults for some images, each within its own `radii` (n, threatened bands)."""

    def __init__(
        self,
        smoother: Smoother,
        images: list[Loaded],
        radii: np.ndarray,
        per_band: bool,
        generator: torch.Generator,
    ) -> None:
        self._smoother = smoother
        self._generator = generator
        self._loaded = images
        self._images = [as_float(own_bands(image)[None].to(smoother.model.device)) for image in images]
        self._radii = [
            smoother.fault.amounts_for(image, own[None])
            for image, own in zip(self._images, radii, strict=True)
        ]
        self._axes = (-2, -1) if per_band else (-3, -2, -1)

    def random(self) -> list[Loaded]:
        """The images with faults of the full radius, in random directions."""
        return self._stored([self._unit(zeros.normal_(generator=self._generator)) for zeros in self._zeros()])

    def worst(self, labels: np.ndarray, steps: int, copies: int) -> list[Loaded]:
        """Projected gradient descent on the true class's probability, averaged over `copies` noisy copies.

        With no copies, it attacks the model itself.
        """
        filled = [image.nan_to_num(float(image.nanmean())) for image in self._images]  # NaN has no gradient
        directions = self._zeros()
        for _ in range(steps):
            with torch.enable_grad():
                faulty = self._apply(filled, [direction.requires_grad_() for direction in directions])
                gradients = torch.autograd.grad(self._log_miss_chance(faulty, labels, copies), directions)
            directions = [
                self._unit(direction.detach() + _TRAVEL / steps * self._unit(gradient.nan_to_num()), least=1)
                for direction, gradient in zip(directions, gradients, strict=True)
            ]
        return self._stored(directions)

    def _log_miss_chance(self, images: list[torch.Tensor], labels: np.ndarray, copies: int) -> torch.Tensor:
        smoother = self._smoother
        count = max(1, copies)

        def for_model(stack: torch.Tensor, _: list[int]) -> torch.Tensor:
            return smoother.noisy(stack, self._generator) if copies else smoother.fault.for_model(stack)

        outputs = smoother.model.run_changed([image for image in images for _ in range(count)], for_model)
        logits = _as_logits(outputs, smoother.kind)
        truth = torch.tensor(labels, device=logits.device).repeat_interleave(count)[:, None]
        # By way of the odds, log(1 - p) keeps a gradient where p rounds to 1.
        log_odds = logits.scatter(1, truth, -torch.inf).logsumexp(1) - logits.gather(1, truth)[:, 0]
        total = torch.nn.functional.logsigmoid(log_odds).view(-1, count).logsumexp(1).sum()
        if not total.requires_grad:
            raise CoversetError("The model gives no gradients, so it cannot be attacked.")
        return total

    def _unit(self, direction: torch.Tensor, least: float = 1e-30) -> torch.Tensor:
        """`direction` on the surface of the unit ball or, with `least` = 1, projected into it."""
        length = torch.linalg.vector_norm(direction, dim=self._axes, keepdim=True, dtype=torch.float64)
        return (direction / length.clamp(min=least)).float()

    def _zeros(self) -> list[torch.Tensor]:
        return [image.new_zeros(self._smoother.fault.parameter_shape(image)) for image in self._images]

    def _apply(self, images: list[torch.Tensor], directions: list[torch.Tensor]) -> list[torch.Tensor]:
        faults = zip(images, directions, self._radii, strict=True)
        return [
            self._smoother.fault.apply(image, direction * radius)[0] for image, direction, radius in faults
        ]

    def _stored(self, directions: list[torch.Tensor]) -> list[Loaded]:
        faulty = self._apply(self._images, directions)
        return [
            replace(image, values=self._rounded_within(image, ideal.cpu().numpy()))
            for image, ideal in zip(self._loaded, faulty, strict=True)
        ]

    def _rounded_within(self, image: Loaded, ideal: np.ndarray) -> np.ndarray:
        """The faulty values as the image's file would hold them, and no farther from it than `ideal` is."""
        clean = in_own_units(image.values[: len(ideal)])
        allowed = np.nansum(np.square(ideal - clean), axis=self._axes) * (1 + 1e-4)

        def at(share: float) -> np.ndarray:
            return clean + np.float32(share) * (ideal - clean)

        def fits(share: float) -> bool:
            change = image.encoding.as_stored(at(share)) - clean
            return bool(np.all(np.nansum(np.square(change), axis=self._axes) <= allowed + 1e-12))

        if not image.encoding.whole or fits(1):
            return as_stored(image, ideal)
        return as_stored(image, at(_SHARES[bisect_left(_SHARES, True, hi=len(_SHARES) - 1, key=fits)]))


def _as_logits(outputs: torch.Tensor, kind: str) -> torch.Tensor:
    if outputs.shape[1] == 1:
        outputs = torch.cat([torch.zeros_like(outputs) if kind == "logits" else 1 - outputs, outputs], dim=1)
    return outputs if kind == "logits" else outputs.clamp(min=1e-30).log()
