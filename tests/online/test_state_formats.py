"""State files of each format keep opening.

All follow v1.cal, and were given LOGITS. A stream took 30 images, each with its label, and then 10 without.
The monitors took all 40, at a false alarm rate of 0.05. The one with an alarm took them a tenth as large.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import classified

import coverset as cs

FILES = Path(__file__).with_name("formats")
CALIBRATION = cs.load(FILES / "v1.cal")
LOGITS, LABELS = classified(40, 4, 1)
LABELS[:30:6] = LOGITS.argmin(axis=1)[:30:6]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("method", "threshold", "kept", "covered"),
    [
        ("aci", 1.91142905, 15, 22),
        ("quantile", 2.14697117, 18, 23),
        ("dtaci", 2.33299065, 19, 24),
        ("recency", 2.05648994, 17, 22),
    ],
)
def test_a_stream_goes_on(tmp_path, version, method, threshold, kept, covered):
    path = shutil.copy(FILES / f"v{version}-{method}.state", tmp_path)
    status = cs.Stream(path=path).status
    assert (status.method, status.issued, status.labelled) == (method, 40, 30)
    assert status.coverage == pytest.approx(covered / 30)

    stream = cs.Stream(CALIBRATION, path, method=method)
    assert cs.evaluate(stream.predict(LOGITS[:30], ids=range(30)), LABELS[:30]).coverage == covered / 30
    pending = stream.predict(1.001 * LOGITS[30:], ids=range(30, 40))
    assert pending.calibration.thresholds.item() == pytest.approx(threshold)
    assert pending.sizes.sum() == kept
    for used in (0, 35):
        with pytest.raises(cs.CoversetError, match="another image"):
            stream.predict(LOGITS[1], ids=[used])
    with pytest.raises(cs.CoversetError, match="was labelled"):
        stream.update([0], [LOGITS[0].argmax()])

    stream.update(range(30), LABELS[:30])
    assert stream.update(range(30, 40), LOGITS[30:].argmin(axis=1)).labelled == 40
    assert stream.predict(LOGITS[0]).calibration.thresholds.item() > threshold + 0.5


@pytest.mark.parametrize(
    ("name", "evidence", "alarm_after"),
    [
        ("v1-calm", -0.309221, None),
        ("v1-alarm", 5.330792, 11),
        ("v2-calm", -0.238337, None),
        ("v2-alarm", 14.123323, 3),
    ],
)
def test_a_monitor_goes_on(tmp_path, name, evidence, alarm_after):
    monitor = cs.Monitor(CALIBRATION, shutil.copy(FILES / f"{name}.state", tmp_path), seed=0)
    status = monitor.observe(cs.Outputs((0.1 if alarm_after else 1) * LOGITS, ids=np.arange(40)))
    assert (status.images, status.alarm_after, status.false_alarm_rate) == (40, alarm_after, 0.05)
    assert status.evidence == pytest.approx(evidence, abs=1e-6)
    assert monitor.observe(classified(200, 4, 2)[0]).alarm_after == alarm_after
    assert monitor.observe(0.1 * classified(30, 4, 3)[0]).alarm


@pytest.mark.parametrize(("name", "kind"), [("aci", cs.Stream), ("alarm", cs.Monitor)])
def test_an_old_file_that_is_refused_stays_as_it_was(tmp_path, name, kind):
    whole = (FILES / f"v1-{name}.state").read_bytes()
    garbled = whole.replace(b"wealth[[", b"wealth{[").replace(b'"alpha"', b'"alpho"')
    other = cs.calibrate(*classified(100, 4, 5))
    path = tmp_path / "old.state"
    for content, calibration, message in [
        (whole, other, "another calibration"),
        (whole[:-100], CALIBRATION, "damaged"),
        (garbled, CALIBRATION, "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(cs.CoversetError, match=message):
            kind(calibration, path)
        assert path.read_bytes() == content
