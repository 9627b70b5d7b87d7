"""State files: damage, other calibrations, and sharing."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.storage import state

LOGITS, LABELS = classified(500, 8)
CALIBRATION = cs.calibrate(LOGITS, LABELS)
FLAT = cs.Outputs(0.05 * LOGITS[:60], ids=np.arange(60))


def use_stream(path):
    stream = cs.Stream(CALIBRATION, path)
    first = stream.predict(LOGITS[:60], ids=range(60))
    status = stream.update(range(40), LABELS[:40])
    return first.mask.tolist(), status


def use_monitor(path):
    return cs.Monitor(CALIBRATION, path, seed=0).observe(FLAT)


def change(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(statement)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live.state"


@pytest.mark.parametrize("use", [use_stream, use_monitor])
def test_a_file_of_another_length_is_refused_and_left_alone(path, use):
    use(path)
    whole = path.read_bytes()
    for content in (b"", whole[:1], whole[:100], whole[:4096], whole[:-4096], whole[:-1], whole + b"\n"):
        path.write_bytes(content)
        with pytest.raises(cs.CoversetError, match=r"live\.state cannot be used as a .* damaged"):
            use(path)
        assert path.read_bytes() == content


@pytest.mark.parametrize("use", [use_stream, use_monitor])
@pytest.mark.parametrize("small", [True, False])
def test_an_altered_byte_is_refused_or_changes_nothing(path, use, small, monkeypatch):
    if not small:
        monkeypatch.setattr(state, "_CHECKED_WHOLE_BYTES", 0)
    expected = use(path)
    # Some builds of SQLite leave old rows in free space, where damage does no harm.
    change(path, "PRAGMA secure_delete = ON; VACUUM")
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    messages = []
    for place in rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 150):
        altered = bytearray(whole)
        altered[place] ^= 1 << rng.integers(8)
        path.write_bytes(altered)
        try:
            assert use(path) == expected
        except cs.CoversetError as error:
            messages.append(str(error))
    assert len(messages) > (130 if small else 15)
    assert all("live.state" in message and "\n" not in message for message in messages)


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM entries WHERE key = CAST('i17' AS BLOB)",
        "DELETE FROM entries",
        "DELETE FROM facts WHERE name = 'progress'",
        "UPDATE facts SET value = CAST('[60, null]' AS BLOB) WHERE name = 'progress'",
        "DROP TABLE facts",
    ],
)
def test_an_edit_is_noticed_by_a_monitor_that_is_already_open(path, statement):
    monitor = cs.Monitor(CALIBRATION, path)
    assert monitor.observe(FLAT).alarm
    whole = path.read_bytes()
    change(path, statement)
    with pytest.raises(cs.CoversetError, match="damaged") as kept:
        monitor.observe(FLAT)
    path.write_bytes(whole)
    assert monitor.observe(FLAT).alarm, kept


def test_a_removed_file_does_not_silence_an_open_monitor(path):
    monitor = cs.Monitor(CALIBRATION, path)
    monitor.observe(FLAT)
    path.unlink()
    with pytest.raises(cs.CoversetError, match="was removed"):
        monitor.observe(LOGITS)
    assert not path.exists()


def test_a_failed_first_call_leaves_no_file(path):
    with pytest.raises(cs.CoversetError, match="NaN"):
        cs.Monitor(CALIBRATION, path).observe(np.full((3, 8), np.nan))
    assert not list(path.parent.iterdir())


def test_a_foreign_or_newer_file_is_refused(path, tmp_path):
    use_stream(path)
    with pytest.raises(cs.CoversetError, match="state of a stream, not of a monitor"):
        use_monitor(path)
    change(path, "UPDATE facts SET value = '3' WHERE name = 'version'")
    with pytest.raises(cs.CoversetError, match="newer coverset"):
        use_stream(path)
    cs.save(CALIBRATION, tmp_path / "a.cal")
    with pytest.raises(cs.CoversetError, match="cannot be used as a stream's state"):
        use_stream(tmp_path / "a.cal")
    assert cs.load(tmp_path / "a.cal").alpha == 0.1


@pytest.mark.parametrize("use", [use_stream, use_monitor])
@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"classes": list("abcdefgh")}, "classes"),
        ({"score": "aps"}, "score"),
        ({"allow_empty": True}, "choice to allow empty sets"),
        ({"by": "class"}, "division"),
        ({"by": np.arange(500) % 2}, "division"),
        ({"labels": LOGITS.argmax(axis=1)}, "images"),
    ],
)
def test_another_calibration_is_refused(path, use, options, part):
    use(path)
    other = cs.calibrate(LOGITS, **{"labels": LABELS, **options})
    with pytest.raises(cs.CoversetError, match=f"another calibration, which differs in its {part}"):
        (cs.Stream if use is use_stream else cs.Monitor)(other, path)


@pytest.mark.parametrize("options", [{}, {"score": "raps", "by": "class"}, {"score": "prior"}])
def test_a_saved_copy_is_the_same_calibration(path, tmp_path, options):
    calibration = cs.calibrate(LOGITS, LABELS, **options)
    cs.Stream(calibration, path).predict(LOGITS[:2])
    cs.save(calibration, tmp_path / "a.cal")
    assert cs.Stream(cs.load(tmp_path / "a.cal"), path).status.issued == 2


@pytest.mark.parametrize("on_file", [False, True])
def test_threads_share_a_stream_and_a_monitor(tmp_path, on_file):
    stream = cs.Stream(CALIBRATION, tmp_path / "stream" if on_file else None)
    monitor = cs.Monitor(CALIBRATION, tmp_path / "monitor" if on_file else None)

    def serve(row):
        sets = stream.predict(LOGITS[row])
        stream.update(sets.ids, [LABELS[row]])
        monitor.observe(LOGITS[row])
        return sets.mask[0, LABELS[row]]

    with ThreadPoolExecutor(8) as pool:
        covered = list(pool.map(serve, range(100)))
    assert (stream.status.issued, stream.status.labelled, monitor.observe(LOGITS[:0]).images) == (
        100,
        100,
        100,
    )
    assert stream.status.coverage == pytest.approx(np.mean(covered))


def test_processes_share_files_that_they_all_set_out_to_make(tmp_path):
    cs.save(CALIBRATION, tmp_path / "a.cal")
    code = """if True:
        import sys, coverset as cs
        calibration, stream, monitor = cs.load(sys.argv[1] + "/a.cal"), cs.Stream, cs.Monitor
        print(flush=True), input()
        stream, monitor = stream(calibration, sys.argv[1] + "/s"), monitor(calibration, sys.argv[1] + "/m")
        for row in calibration.sample[:30]:
            stream.update(stream.predict(row).ids, [0])
            monitor.observe(row)
    """
    command = [sys.executable, "-c", code, tmp_path]
    workers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(3)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
    for worker in workers:
        worker.communicate()
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    assert cs.Stream(path=tmp_path / "s").status.labelled == 90
    assert cs.Monitor(CALIBRATION, tmp_path / "m").observe(LOGITS[:0]).images == 90
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.cal", "m", "s"]


def test_a_writer_that_never_finishes_is_given_up_on(path, monkeypatch):
    monkeypatch.setattr(state, "_WAIT_SECONDS", 0.05)
    use_stream(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(cs.CoversetError, match="Another process is writing"):
            use_stream(path)


@given(
    st.lists(st.dictionaries(st.text("abc", min_size=1, max_size=3).map(str.encode), st.binary()), max_size=6)
)
def test_entries_behave_as_a_dict(batches):
    file = state.StateFile(None, "stream", None)
    expected = {}
    for batch in batches:
        with file.changing(lambda tables: None) as tables:
            keys = [*batch, b"b", b"ab"]
            assert tables.entries.find(keys) == {key: expected[key] for key in keys if key in expected}
            tables.entries.put(batch)
            tables.entries.check_all()
        expected |= batch
