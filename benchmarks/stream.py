"""EuroSAT under growing haze, with labels 200 images late: python benchmarks/stream.py"""

import numpy as np
import torch
from common import cached, print_table, stored, thumbnails
from shift_data import listed, model_for, outputs_for, vae_for

import coverset as cs
from coverset.shift.corruptions import corrupt, haze

ALPHA, DELAY, BATCH, IMAGES, REPEATS = 0.1, 200, 20, 6000, 5
MODEL = ("eurosat", "cnn")


def hazy(images, strengths, seed):
    generator = torch.Generator().manual_seed(seed)
    batches = zip(torch.from_numpy(images).split(BATCH), strengths, strict=True)
    return torch.cat([corrupt(batch / 255, haze, strength, (0, 1), generator) for batch, strength in batches])


def unseen():
    """The western tiles that the model neither trained nor calibrated on."""
    paths, labels = listed("eurosat_rgb")
    return cached("stream-tiles", lambda: {"images": thumbnails(paths[2300:], 64), "labels": labels[2300:]})


def tracking():
    tiles, results = unseen(), {}
    calibration = cs.calibrate(outputs_for(*MODEL, "calibration"))
    for seed in range(REPEATS):
        rows = np.random.default_rng(seed).integers(len(tiles["labels"]), size=IMAGES)

        def compute(rows=rows, seed=seed):
            images = hazy(tiles["images"][rows], np.linspace(0, 0.6, IMAGES // BATCH), seed)
            return cs.infer(model_for(*MODEL), images, labels=tiles["labels"][rows])

        outputs = stored(f"shift-stream-{seed}", compute)
        masks = {"fixed sets": calibration.predict(outputs).mask}
        for method in ("aci", "dtaci", "quantile", "recency"):
            stream, parts = cs.Stream(calibration, method=method), []
            for start in range(0, IMAGES, BATCH):
                parts.append(stream.predict(outputs[start : start + BATCH]).mask)
                if (late := start - DELAY) >= 0:
                    stream.update(outputs.ids[late : late + BATCH], outputs.labels[late : late + BATCH])
            masks[method] = np.vstack(parts)
        for method, mask in masks.items():
            covered = mask[np.arange(IMAGES), outputs.labels]
            results.setdefault(method, []).append(
                (covered.mean(), covered.reshape(-1, 500).mean(axis=1).min(), mask.sum() / IMAGES)
            )
    rows = [
        [method, *np.mean(found, axis=0), np.abs(np.array(found)[:, 0] - 1 + ALPHA).max()]
        for method, found in results.items()
    ]
    print_table(
        "Tracking", ["method", "coverage", "worst 500 images", "mean size", "largest gap of a run"], rows
    )


def monitoring(runs=300):
    clean, tiles = outputs_for(*MODEL, "calibration"), unseen()
    strong = stored(
        "shift-stream-strong",
        lambda: cs.infer(
            model_for(*MODEL), hazy(tiles["images"][:400], [0.5] * 20, 0), vae=vae_for(MODEL[0])
        ),
    )
    false_alarms, delays = [], []
    for seed in range(runs):
        order = np.random.default_rng(seed).permutation(len(clean))
        monitor = cs.Monitor(cs.calibrate(clean[order[:200]]), seed=seed)
        false_alarms.append(monitor.observe(clean[order[200:]]).alarm)
        if seed < 30 and not false_alarms[-1]:
            delays.append((monitor.observe(strong).alarm_after or np.inf) - 600)
    header = ["runs of 600 unshifted images", "false alarms", "images to an alarm under haze: median", "most"]
    print_table(
        "Monitoring at a false alarm rate of 0.01",
        header,
        [[runs, sum(false_alarms), np.median(delays), max(delays)]],
    )


if __name__ == "__main__":
    tracking()
    monitoring()
