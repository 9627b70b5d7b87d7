"""`stress`: put faults from a threat into labelled images, at random and at their worst."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from coverset.certified.certificate import Certificate
from coverset.certified.smoothing import Smoother
from coverset.certified.voting import groups_of, smoother_for
from coverset.core.errors import CoversetError, check_count
from coverset.core.metrics import Evaluation, evaluate
from coverset.core.outputs import Outputs
from coverset.core.sets import PredictionSets
from coverset.data.sources import open_source
from coverset.execution.loop import chunked, map_chunks
from coverset.models.network import Network
from coverset.models.preprocessing import as_float

CONDITIONS = ("clean", "random", "attack")
# All steps together can cross the allowed ball, and a little more.
_TRAVEL = 2.5


@dataclass(frozen=True)
class Stress:
    """The `Evaluation` of plain and of certified sets under each condition: clean, random and attack.

    attacked: the certified sets under attack.
    """

    plain: dict[str, Evaluation]
    certified: dict[str, Evaluation]
    skipped: dict[str, str]
    attacked: PredictionSets = field(repr=False)


class Attacker:
    """Faults for some images (bands, h, w), each within its own `radii` (n, threatened bands)."""

    def __init__(
        self,
        smoother: Smoother,
        images: Sequence[torch.Tensor],
        radii: np.ndarray,
        per_band: bool,
        generator: torch.Generator,
    ) -> None:
        self._smoother, self._generator = smoother, generator
        self._images = [as_float(image[None].to(smoother.model.device)) for image in images]
        self._radii = torch.tensor(radii, dtype=torch.float32, device=smoother.model.device)[
            :, None, :, None, None
        ]
        self._axes = (2, 3) if per_band else (1, 2, 3)

    def _unit(self, direction: torch.Tensor, least: float = 1e-30) -> torch.Tensor:
        """`direction` on the surface of the unit ball or, with `least` = 1, projected into it."""
        length = torch.linalg.vector_norm(direction, dim=self._axes, keepdim=True, dtype=torch.float64)
        return (direction / length.clamp(min=least)).float()

    def _apply(self, images: list[torch.Tensor], directions: list[torch.Tensor]) -> list[torch.Tensor]:
        fault = self._smoother.fault
        return [fault.apply(x, d * r)[0] for x, d, r in zip(images, directions, self._radii, strict=True)]

    def _zeros(self) -> list[torch.Tensor]:
        return [x.new_zeros(self._smoother.fault.parameter_shape(x)) for x in self._images]

    def random(self) -> list[torch.Tensor]:
        """Faults of the full radius, in random directions."""
        return self._apply(
            self._images, [self._unit(z.normal_(generator=self._generator)) for z in self._zeros()]
        )

    def worst(self, labels: np.ndarray, steps: int, copies: int) -> list[torch.Tensor]:
        """Projected gradient descent on the true class's probability, averaged over `copies` noisy copies.

        With no copies, it attacks the model itself.
        """
        smoother, count = self._smoother, max(1, copies)
        truth = torch.tensor(labels, device=smoother.model.device).repeat_interleave(count)[:, None]
        filled = [x.nan_to_num(float(x.nanmean())) for x in self._images]  # NaN has no gradient

        def noisy(stack: torch.Tensor, _: list[int]) -> torch.Tensor:
            return smoother.fault.add_noise(stack, smoother.levels, self._generator) if copies else stack

        directions = self._zeros()
        for _ in range(steps):
            with torch.enable_grad():
                faulty = self._apply(filled, [direction.requires_grad_() for direction in directions])
                outputs = smoother.model.run_changed([x for x in faulty for _ in range(count)], noisy)
                logits = _as_logits(outputs, smoother.kind)
                # log(1 - p) keeps a gradient where p rounds to 1.
                missed = logits.scatter(1, truth, -torch.inf).logsumexp(1)
                odds = missed - logits.gather(1, truth)[:, 0]
                loss = torch.nn.functional.logsigmoid(odds).view(-1, count).logsumexp(1).sum()
                if not loss.requires_grad:
                    raise CoversetError("The model gives no gradients, so it cannot be attacked.")
                gradients = torch.autograd.grad(loss, directions)
            directions = [
                self._unit(direction.detach() + _TRAVEL / steps * self._unit(gradient.nan_to_num()), least=1)
                for direction, gradient in zip(directions, gradients, strict=True)
            ]
        return self._apply(self._images, directions)


def _as_logits(outputs: torch.Tensor, kind: str) -> torch.Tensor:
    if outputs.shape[1] == 1:
        outputs = torch.cat([torch.zeros_like(outputs) if kind == "logits" else 1 - outputs, outputs], dim=1)
    return outputs if kind == "logits" else outputs.clamp(min=1e-30).log()


def stress(
    cert: Certificate,
    model: Network,
    images: Any,
    *,
    labels: Any = None,
    groups: Any = None,
    steps: int = 10,
    copies: int = 4,
    image_bands: Any = None,
    seed: int | None = None,
) -> Stress:
    """Check a certificate on labelled images that it was not calibrated on.

    Each image gets a fault as large as its class's radius: once at random, and once by `steps` steps of
    gradient descent. Plain sets are attacked through the model, and certified sets through its mean over
    `copies` noisy copies. An attack can only show a failure; surviving one proves nothing.
    """
    if not isinstance(cert, Certificate):
        raise CoversetError("stress needs a certificate, which names the threat. Make one with certify.")
    check_count("steps", steps)
    check_count("copies", copies)
    source = open_source(images, labels)
    truth = source.labels(cert.classes)
    smoother = smoother_for(cert, model, source, image_bands, seed)
    table_rows, members = groups_of(cert, source, groups)

    def work(chunk: Sequence[int]) -> list[np.ndarray]:
        if not (loaded := smoother.read(chunk)):
            return []
        rows, clean = np.array([image.index for image in loaded]), [image.pixels for image in loaded]
        generator = smoother.generator("Attacking", chunk[0])
        attacker = Attacker(smoother, clean, cert.radii[truth[rows]], bool(cert.threat.per_band), generator)
        random = attacker.random()
        found = [rows, np.array([image.nodata for image in loaded])]
        for faulty in (clean, random, attacker.worst(truth[rows], steps, 0)):
            found.append(smoother.model.run_changed(faulty, lambda stack, _: stack).cpu().numpy())
        for faulty in (clean, random, attacker.worst(truth[rows], steps, copies)):
            found += cert.rule.decide(smoother.drawer(faulty, generator), table_rows[rows])[:2]
        return found

    size = smoother.chunk_size(4 * copies)  # gradients hold every layer's output
    parts = [part for part in map_chunks(work, chunked(len(source), size), "Attacking") if part]
    if not parts:
        raise CoversetError("There is no image to stress that can be read.")
    rows, nodata, *columns = map(np.concatenate, zip(*parts, strict=True))
    smoother.reader.finish(nodata)
    plain, certified, skipped = {}, {}, smoother.reader.skipped
    known: dict[str, Any] = {"labels": truth[rows], "groups": None if members is None else members[rows]}
    for place, condition in enumerate(CONDITIONS):
        plain[condition] = evaluate(
            cert.plain.predict(Outputs(columns[place], kind=cert.plain.kind, **known))
        )
        mask, top = columns[3 + 2 * place : 5 + 2 * place]
        sets = cert.as_sets(
            mask, top, given_ids=np.array(source.ids, dtype=str)[rows], skipped=skipped, **known
        )
        certified[condition] = evaluate(sets)
    return Stress(plain, certified, skipped, sets)
