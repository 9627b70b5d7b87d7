"""The rows of benchmarks/speed.py for further ways to speed a network up, each against coverset as it is."""

import time

import numpy as np
import torch
from certified import images_of, model_for
from common import best_times
from speed_images import MODELS, folder_of, load
from speed_rows import at_most, faster, under

import coverset as cs
from coverset.certified.faults import Fault


def compiled():
    """The module that coverset runs, compiled with frozen weights for one batch size."""
    for title, (_, name, count, _) in MODELS.items():
        usual, trial, folder = load(title), load(title), folder_of(name, count)
        for model in (usual, trial):
            cs.infer(model, sorted(folder.iterdir())[:2])
        trial._runner.module = torch.compile(trial._runner.module, options={"freezing": True}, dynamic=False)
        # Only whole batches are run, since another size would be compiled again.
        side, start = usual.preprocessing.size[0], time.perf_counter()
        batch = usual.batch_pixels // side**2
        paths = sorted(folder.iterdir())[: count // batch * batch]
        cs.infer(trial, paths[:batch])
        cs.infer(trial, paths[: 4 * batch])
        yield under(f"`torch.compile` of {title}: compiling", time.perf_counter() - start)
        ours, theirs = best_times(lambda: cs.infer(trial, paths), lambda: cs.infer(usual, paths), repeats=2)
        yield faster("once compiled", ours, "coverset", theirs, None, len(paths))


def voting():
    """The most that cheaper noise, or refilling a batch as images settle, could save."""
    model, (_, _, photos, labels) = model_for("eurosat_rgb", "l2"), images_of("eurosat_rgb")
    cert = cs.certify(model, photos[:200], cs.Threat(radius=0.25), labels=labels[:200], sigma=0.25)
    passes = int(cert.predict(model, photos[200:], seed=0).passes.sum())
    batch = torch.from_numpy(photos[: model.batch_pixels // 64**2])
    fault, clean = Fault(cert.noise, model.bands, 3), np.resize(photos, (passes, *photos.shape[1:]))

    def noise():
        for _ in range(passes // len(batch)):
            fault.add_noise(batch, np.full((1, 3), 0.25), torch.Generator())

    votes, plain, noisy = best_times(
        lambda: cert.predict(model, photos[200:], seed=0), lambda: cs.infer(model, clean), noise, repeats=2
    )
    yield at_most("voting", votes, "as many clean passes in full batches", plain, None, digits=2)
    yield at_most("its noise, on one thread", noisy, "voting", votes, None, digits=2)
