"""Run by test_ray.py inside a network namespace that has only loopback. It fails by assertion."""

import os
import signal
import sys
from pathlib import Path

import helpers
import landscapes
import numpy as np
import ray
import small_models
import torch
from helpers import COLOURS, tiles
from image_files import write_folder, write_raster
from ray.cluster_utils import Cluster
from small_models import nearest_colour

import coverset as cs
from coverset.cli import main


class Witness(torch.nn.Module):
    """Notes which nodes ran it, and kills the first worker that reaches its eighth batch."""

    def __init__(self):
        super().__init__()
        self.folder, self.driver, self.calls = Path.cwd(), os.getpid(), 0

    def forward(self, images):
        if os.getpid() != self.driver:
            self.calls += 1
            (self.folder / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            if self.calls == 8 and not (self.folder / "killed").exists():
                (self.folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return images


def job(model):
    outputs = cs.infer(model, "tiles")
    threat = cs.Threat(kind="offset", bands=["red"], radius=0.1)
    certificate = cs.certify(model, "tiles", threat, sigma=0.15, draws=8, by=None, seed=1)
    sets = certificate.predict(model, cs.Scene("scene.tif", 8), seed=2)
    return (
        outputs.ids,
        outputs.logits,
        list(outputs.skipped),
        certificate.scores,
        sets.ids,
        sets.mask,
        sets.passes,
    )


def two_nodes():
    ray.cloudpickle.register_pickle_by_value(helpers)
    ray.cloudpickle.register_pickle_by_value(small_models)
    module = torch.nn.Sequential(Witness(), nearest_colour())
    model = cs.Model(module, classes=list(COLOURS), bands="rgb", size=256)
    local = job(model)
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        cluster.add_node(num_cpus=1)
        cluster.wait_for_nodes()
        with cs.Ray(cluster.address):
            spread = job(model)
    finally:
        cluster.shutdown()
    assert Path("killed").exists() and len(list(Path().glob("node-*"))) == 2
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(local, spread, strict=True))


def pixel_map():
    counts, truth = landscapes.landscape()
    landscapes.write_scene("fields.tif", counts)
    model = cs.Model(landscapes.nearest_spectrum(), classes=landscapes.NAMES, bands=landscapes.BANDS)
    threat = cs.Threat(kind="offset", bands=["red"], radius=100)
    points = landscapes.write_points("points.gpkg", truth, 30)
    job = {"labels": points, "window": 128, "threat": threat, "sigma": 200, "draws": 8, "by": None, "seed": 1}
    certificate = cs.workflows.certify("fields.tif", model=model, **job).calibration
    cs.workflows.predict(certificate, "fields.tif", model=model, seed=2, output="local.tif")
    cs.workflows.predict(certificate, "fields.tif", model=model, seed=2, output="ray.tif", engine="ray")
    np.testing.assert_equal(landscapes.read_map("ray.tif"), landscapes.read_map("local.tif"))


def command_line():
    infer = ["infer", "tiles", "--model", f"py:{small_models.__file__}:tile_model"]
    assert main([*infer, "-o", "local.out"]) == main([*infer, "--engine", "ray", "-o", "ray.out"]) == 3
    assert cs.load("local.out").model == cs.load("ray.out").model
    assert Path("local.out").read_bytes() == Path("ray.out").read_bytes()


if __name__ == "__main__":
    images, labels = tiles(240, side=8)
    write_folder(Path("tiles"), images, labels)
    Path("tiles/Sand/broken.png").write_text("broken")
    write_raster(Path("scene.tif"), np.concatenate(images, axis=1))
    {"two_nodes": two_nodes, "command_line": command_line, "pixel_map": pixel_map}[sys.argv[1]]()
