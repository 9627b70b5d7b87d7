"""Streams with and without drift, and the monitor: python benchmarks/stream.py"""

import numpy as np
import torch
from common import cached, data, print_table, stored, thumbnails
from shift_data import listed, model_for, outputs_for, vae_for, with_reconstruction

import coverset as cs
from coverset.shift.corruptions import corrupt, haze

ALPHA = 0.1
DELAY = 200
BATCH = 20
IMAGES = 6000
REPEATS = 5
MODEL = ("eurosat", "cnn")
TRACKERS = ("aci", "dtaci", "quantile", "recency")


def hazy(images, strengths, seed):
    generator = torch.Generator().manual_seed(seed)
    batches = zip(torch.from_numpy(images).split(BATCH), strengths, strict=True)
    return torch.cat([corrupt(batch / 255, haze, strength, (0, 1), generator) for batch, strength in batches])


def unseen():
    """The western tiles that the model neither trained nor calibrated on."""
    paths, labels = listed("west")
    return cached("stream-tiles", lambda: {"images": thumbnails(paths[2300:], 64), "labels": labels[2300:]})


def follow(stream, values, labels, batch, delay):
    """The sets of a stream that gets each batch's labels `delay` images after the batch."""
    masks = []
    for start in range(0, len(labels), batch):
        masks.append(stream.predict(values[start : start + batch]).mask)
        if start >= delay:
            due = np.arange(start - delay, start - delay + batch)
            stream.update(due, labels[due])
    return np.vstack(masks)


def growing_haze(seed):
    tiles = unseen()
    rows = np.random.default_rng(seed).integers(len(tiles["labels"]), size=IMAGES)
    images = hazy(tiles["images"][rows], np.linspace(0, 0.6, IMAGES // BATCH), seed)
    return cs.infer(model_for(*MODEL), images, labels=tiles["labels"][rows])


def tracking():
    calibration = cs.calibrate(outputs_for(*MODEL, "calibration"), alpha=ALPHA)
    results = {}
    for seed in range(REPEATS):
        outputs = stored(f"shift-stream-{seed}", lambda: growing_haze(seed))
        masks = {"fixed sets": calibration.predict(outputs).mask}
        for method in TRACKERS:
            stream = cs.Stream(calibration, method=method)
            masks[method] = follow(stream, outputs.logits, outputs.labels, BATCH, DELAY)
        for method, mask in masks.items():
            covered = mask[np.arange(IMAGES), outputs.labels]
            worst = covered.reshape(-1, 500).mean(axis=1).min()
            results.setdefault(method, []).append((covered.mean(), worst, mask.sum() / IMAGES))
    rows = [
        [method, *np.mean(found, axis=0), np.abs(np.array(found)[:, 0] - 1 + ALPHA).max()]
        for method, found in results.items()
    ]
    header = ["method", "coverage", "worst 500 images", "mean size", "largest gap of a run"]
    print_table("Tracking", header, rows)


def steadiness(alpha=0.02):
    """A CIFAR-10 classifier's outputs without drift. At an alpha of 0.1, its sets would all be one class."""
    saved = np.load(data("cifar10_probabilities.npz"))
    rng = np.random.default_rng(0)
    held, rest = np.split(rng.permutation(len(saved["labels"])), [2000])
    calibration = cs.calibrate(saved["probs"][held], saved["labels"][held], alpha=alpha)
    rows = []
    for batch, delay in [(1, 0), (10, 5000), (1000, 0), (1000, 3000), (10_000, 0)]:
        drawn = rng.choice(rest, max(20_000, 10 * batch))
        values = saved["probs"][drawn]
        labels = saved["labels"][drawn]
        plain_size = calibration.predict(values).sizes.mean()
        cells = []
        for method in TRACKERS:
            mask = follow(cs.Stream(calibration, method=method), values, labels, batch, delay)
            days = mask[np.arange(len(labels)), labels].reshape(-1, max(batch, 1000)).mean(axis=1)
            size = mask.sum(axis=1).mean() / plain_size
            cells.append(f"{size:.2f}, {days.min():.3f} to {days.max():.3f}")
        rows.append([batch, delay, *cells])
    title = f"No drift, alpha {alpha}: size over the plain sets', and coverage of each batch or 1,000 images"
    print_table(title, ["batch", "delay", *TRACKERS], rows)


def under_haze(strength):
    def compute():
        images = hazy(unseen()["images"][:400], [strength] * (400 // BATCH), 0)
        return cs.infer(model_for(*MODEL), images, vae=vae_for(MODEL[0]))

    return stored(f"shift-stream-haze-{strength}", compute)


def calm_monitor(clean, seed):
    """A monitor, and its status after the 600 unshifted images that it was not calibrated on."""
    order = np.random.default_rng(seed).permutation(len(clean))
    monitor = cs.Monitor(cs.calibrate(clean[order[:200]]), seed=seed)
    return monitor, monitor.observe(clean[order[200:]])


def monitoring(runs=1000):
    clean = with_reconstruction(outputs_for(*MODEL, "calibration"), MODEL[0], "calibration")
    false_alarms = sum(calm_monitor(clean, seed)[1].alarm for seed in range(runs))
    title = "False alarms at a rate of 0.01"
    print_table(title, ["runs of 600 unshifted images", "false alarms"], [[runs, false_alarms]])
    rows = []
    for strength in (0.15, 0.25, 0.5):
        shifted = under_haze(strength)
        delays = []
        for seed in range(30):
            monitor, calm = calm_monitor(clean, seed)
            if not calm.alarm:
                delays.append((monitor.observe(shifted).alarm_after or np.inf) - calm.images)
        rows.append([f"{strength:g}", f"{np.median(delays):.0f}", f"{max(delays):.0f}"])
    print_table("Images to an alarm, in 30 runs", ["haze", "median", "most"], rows)


if __name__ == "__main__":
    tracking()
    steadiness()
    monitoring()
