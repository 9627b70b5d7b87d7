import io
import json
import zipfile

import numpy as np
import pytest
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs

LOGITS, LABELS = classified(200, 3)
EXTRAS = {"groups": np.resize(["north", "süd"], 200), "weights": np.linspace(1, 2, 200)}
CALIBRATION = cs.calibrate(
    LOGITS, LABELS, score="raps", by="class", classes=["a", "007", "=b"], seed=5, **EXTRAS
)
EXPECTED = CALIBRATION.predict(LOGITS, **EXTRAS).mask


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "saved.cal"
    cs.save(CALIBRATION, path)
    return path


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def test_round_trip(saved):
    loaded = cs.load(saved)
    assert np.array_equal(loaded.predict(LOGITS, **EXTRAS).mask, EXPECTED)
    assert (loaded.classes, loaded.guarantee) == (CALIBRATION.classes, CALIBRATION.guarantee)


def test_outputs_round_trip(tmp_path):
    outputs = cs.Outputs(
        LOGITS, ids=[f"{n:03}" for n in range(200)], labels=LABELS, skipped={"record": "why"}
    )
    cs.save(outputs, tmp_path / "outputs")
    loaded = cs.load(tmp_path / "outputs")
    assert (loaded.ids[7], loaded.skipped) == ("007", {"record": "why"})
    assert np.array_equal(loaded.logits, LOGITS) and np.array_equal(loaded.labels, LABELS)


@given(st.floats(0, 1, exclude_max=True))
def test_a_truncated_file_is_refused(saved, share):
    content = saved.read_bytes()
    saved.with_name("cut.cal").write_bytes(content[: int(share * len(content))])
    with pytest.raises(cs.CoversetError, match="truncated"):
        cs.load(saved.with_name("cut.cal"))


@given(st.lists(st.tuples(st.integers(-600, 9000), st.integers(1, 255)), min_size=1, max_size=3))
def test_a_damaged_file_is_refused_or_reads_the_same(saved, flips):
    content = bytearray(saved.read_bytes())
    for place, bits in flips:
        content[place % len(content)] ^= bits
    saved.with_name("hit.cal").write_bytes(content)
    try:
        loaded = cs.load(saved.with_name("hit.cal"))
    except cs.CoversetError:
        return
    cs.save(loaded, saved.with_name("again.cal"))
    assert saved.with_name("again.cal").read_bytes() == saved.read_bytes()


def test_foreign_and_newer_files(saved, tmp_path):
    np.savez(tmp_path / "foreign.npz", a=LOGITS)
    with pytest.raises(cs.CoversetError, match="not a coverset file"):
        cs.load(tmp_path / "foreign.npz")
    newer = rewritten(
        saved, tmp_path / "newer", lambda name, data: json.dumps({"version": 99}) if "json" in name else data
    )
    with pytest.raises(cs.CoversetError, match="newer coverset"):
        cs.load(newer)


def test_loading_never_unpickles(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    buffer = io.BytesIO()
    np.save(buffer, np.array([Trap()], dtype=object))
    with pytest.raises(cs.CoversetError, match="damaged"):
        cs.load(
            rewritten(
                saved, tmp_path / "trap", lambda name, data: buffer.getvalue() if name == "0.npy" else data
            )
        )
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_previous_file(tmp_path, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    cs.save(CALIBRATION.with_alpha(0.3), tmp_path / "kept.cal")
    previous = (tmp_path / "kept.cal").read_bytes()
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(failure)):
        cs.save(CALIBRATION, tmp_path / "kept.cal")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("kept.cal", previous)]
