"""What a GPU changes. All but the last tests run that code without one."""

import numpy as np
import pytest
import torch
from helpers import COLOURS, classified, softmax, tiles
from image_files import write_folder
from small_models import nearest_colour, tile_model

import coverset as cs
from coverset.certified import votes
from coverset.certified.rules import replay
from coverset.core.rows import Rows
from coverset.execution import job

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_votes_on_tensors_are_those_on_arrays(device):
    rng = np.random.default_rng(0)
    scores, limits = rng.exponential(size=(300, 15, 4)).astype(np.float32), rng.exponential(size=(300, 4))
    limits[:, 3] = np.inf
    expected = votes.vote(replay(scores), limits, 15, 2)
    found = votes.vote(replay(torch.tensor(scores, device=device)), limits, 15, 2)
    assert len(set(expected[2])) > 3
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("columns", [1, 5])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_scores_of_tensors_are_those_of_arrays(device, columns, kind):
    logits = classified(50, spread=20)[0]
    values = np.ascontiguousarray((logits if kind == "logits" else softmax(logits))[:, :columns])
    expected, found = Rows(values, kind), Rows(torch.tensor(values, device=device), kind)
    np.testing.assert_allclose(
        found.neg_log_prob(found.values).cpu(), expected.neg_log_prob(expected.values), rtol=1e-5, atol=1e-37
    )
    values[7] = np.nan
    with pytest.raises(cs.CoversetError, match="Row 7"):
        Rows(torch.tensor(values, device=device), kind)


@pytest.fixture
def read_by(monkeypatch):
    """Make small chunks, and choose how many processes read them, as they would for a GPU."""
    monkeypatch.setattr(cs.Model, "on_gpu", True)
    monkeypatch.setattr(cs.Model, "batch_pixels", 4 * 16 * 16)
    return lambda count: monkeypatch.setattr(job, "reader_count", lambda _: count)


def test_processes_read_what_threads_do(tmp_path, read_by):
    folder, model, found = write_folder(tmp_path, *tiles(90)), tile_model(), []
    (folder / "River" / "broken.png").write_bytes(b"no image")
    state = torch.get_rng_state()
    for readers in (0, 2):
        read_by(readers)
        with pytest.warns(cs.CoversetWarning, match="broken.png"):
            outputs = cs.infer(model, folder)
            cert = cs.certify(model, folder, cs.Threat(radius=0.2), sigma=0.5, by=None, seed=0)
            sets = cert.predict(model, folder, seed=1)
        found.append(
            (outputs.ids, outputs.logits, outputs.image_record, list(outputs.skipped), sets.mask, sets.passes)
        )
    np.testing.assert_equal(*found)
    assert torch.equal(state, torch.get_rng_state())


def test_a_mistake_in_a_reading_process_arrives_as_itself(tmp_path, read_by):
    folder = write_folder(tmp_path, *tiles(30))
    np.save(folder / "Sand" / "wide.npy", np.zeros((5, 16, 16), dtype=np.uint8))
    read_by(2)
    with pytest.raises(cs.CoversetError, match=r"^Image Sand/wide.npy: it has 5 bands"):
        cs.infer(tile_model(), folder)


def small_cnn():
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv2d(3, 256, 3),
        torch.nn.BatchNorm2d(256),
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool2d(1),
    ]
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(256, 3)).eval()


@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 1e-2)])
def test_a_gpu_gives_the_outputs_of_a_cpu(precision, tolerance):
    images = tiles(1500)[0]
    cpu, gpu = (
        cs.infer(cs.Model(small_cnn(), size=24, mean=0.5, std=0.2, device=device, precision=kind), images)
        for device, kind in (("cpu", "float32"), ("cuda", precision))
    )
    np.testing.assert_allclose(gpu.logits, cpu.logits, atol=tolerance)


@needs_gpu
def test_a_batch_that_overflows_a_gpu_is_halved():
    images, model = tiles(64, side=224)[0], cs.Model(small_cnn(), device="cuda")
    expected, failures = cs.infer(model, images).logits, torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (400 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = cs.infer(model, images).logits
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    np.testing.assert_allclose(found, expected, atol=1e-2)


@needs_gpu
def test_a_certificate_from_a_cpu_covers_alike_on_a_gpu():
    cpu, gpu = (cs.Model(nearest_colour(), classes=list(COLOURS), device=each) for each in ("cpu", "cuda"))
    (images, labels), (new, truth) = tiles(900), tiles(3000, seed=1)
    cert = cs.certify(cpu, images, cs.Threat(radius=0.3), labels=labels, sigma=0.5, seed=0)
    here, there = (cs.evaluate(cert.predict(model, new, seed=0), truth) for model in (cpu, gpu))
    assert there.coverage == pytest.approx(here.coverage, abs=0.015)
    assert there.mean_size == pytest.approx(here.mean_size, abs=0.03)
