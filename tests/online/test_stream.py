import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import classified, softmax

import coverset as cs
from coverset.online.trackers import TRACKERS, Tracker

LOGITS, LABELS = classified(500, 8)
CALIBRATION = cs.calibrate(LOGITS, LABELS)


def jittered(logits):
    """As another batch size would give them in bfloat16."""
    return logits + 0.01 * np.abs(logits).max() * np.random.default_rng(0).uniform(-0.5, 0.5, logits.shape)


@pytest.mark.parametrize(
    ("method", "kind"),
    [("aci", "long-run"), ("quantile", "long-run"), ("dtaci", "estimated"), ("recency", "estimated")],
)
def test_late_shuffled_and_missing_labels(method, kind):
    rng = np.random.default_rng(0)
    logits, labels = classified(6000, 8, 1)
    logits = logits + np.linspace(0, 3, 6000)[:, None] * rng.normal(size=logits.shape)
    due = np.where(rng.random(6000) < 0.2, -1, np.arange(6000) // 50 + rng.integers(0, 4, 6000))
    stream = cs.Stream(CALIBRATION, method=method)
    masks = []
    for call, batch in enumerate(np.split(logits, 120)):
        sets = stream.predict(batch)
        masks.append(sets.mask)
        ready = rng.permutation(np.flatnonzero(due == call))
        status = stream.update(ready, labels[ready])
    covered = np.vstack(masks)[np.arange(6000), labels]
    assert cs.evaluate(CALIBRATION.predict(logits), labels).coverage < 0.8
    assert status.coverage == pytest.approx(covered[(due >= 0) & (due < 120)].mean())
    assert status.coverage == pytest.approx(0.9, abs=0.03 if method == "recency" else 0.015)
    assert sets.guarantee.kind == kind
    assert np.array_equal(sets.calibration.predict(batch).mask, sets.mask)


def test_labels_count_once_and_bad_ones_change_nothing(cli):
    ids = [f"{n:03}" for n in range(40)]
    np.savez("day.npz", logits=LOGITS[:40], ids=ids)
    cs.save(CALIBRATION, "a.cal")
    predict = ["predict", "a.cal", "day.npz", "--stream", "s.state"]
    first = cli(*predict, "--step", "0.05").out
    Path("labels.csv").write_text("id,label\n" + "".join(f"{n:03},{LOGITS[n].argmin()}\n" for n in range(20)))
    for expected in (20, 0):
        assert json.loads(cli("update", "s.state", "labels.csv", "--json").out)["new_labels"] == expected
    before = Path("s.state").read_bytes()
    for rows, message in [
        ("030,1\n999,1", "No set was issued for '999'"),
        (f"030,1\n000,{LOGITS[0].argmax()}", "was labelled"),
        ("030,1\n030,2", "was labelled"),
    ]:
        Path("bad.csv").write_text(f"id,label\n{rows}\n")
        assert message in cli("update", "s.state", "bad.csv", status=2).err
    assert "started with the aci tracker" in cli(*predict, "--tracker", "dtaci", status=2).err
    assert Path("s.state").read_bytes() == before
    assert cli(*predict).out == first
    assert cli(*predict, "--id-prefix", "tue/").out.count("|") > 40 * 6


@pytest.mark.parametrize(
    "form",
    [
        lambda logits: logits,
        softmax,
        lambda logits: np.where(np.arange(8) == 3, -np.inf, logits),
        lambda logits: np.tile(logits, 50),
    ],
    ids=["logits", "probabilities", "masked", "many classes"],
)
def test_an_image_gets_the_same_set_in_another_batch_and_another_image_is_refused(form):
    stream = cs.Stream(cs.calibrate(form(LOGITS), LABELS), step=0.05)
    first = stream.predict(form(LOGITS[:100]))
    stream.update(first.ids[:50], LOGITS[:50].argmin(axis=1))
    again = stream.predict(form(jittered(LOGITS[:101])), ids=range(101))
    assert np.array_equal(again.mask[:100], first.mask)
    assert again.mask[100].all()
    for row in range(100):
        with pytest.raises(cs.CoversetError, match=f"'{row}' was already used for another image"):
            stream.predict(form(LOGITS[200 + row : 201 + row]), ids=[row])
    assert stream.status.issued == 101


def test_pixels_tell_images_apart_where_both_have_a_digest():
    def image(logits, digest):
        return cs.Outputs(logits[None], ids=["a"], signals={"digest": np.array([digest])})

    stream = cs.Stream(CALIBRATION)
    first = stream.predict(image(LOGITS[0], -7))
    assert stream.predict(image(2 * LOGITS[0], -7))[0] == first[0]
    assert stream.predict(image(LOGITS[0], 0))[0] == first[0]
    for other in (image(LOGITS[0], 8), image(LOGITS[1], 0)):
        with pytest.raises(cs.CoversetError, match="another image"):
            stream.predict(other)


def test_odd_ids_and_a_repeat_within_a_batch(tmp_path):
    ids = ["", "caf\udce9.png", "caf\udce8.png", "007", "7", "7"]
    stream = cs.Stream(CALIBRATION, tmp_path / "state")
    stream.predict(LOGITS[[0, 1, 2, 3, 4, 4]], ids=ids)
    status = stream.update(ids, LABELS[[0, 1, 2, 3, 4, 4]])
    assert (status.issued, status.labelled) == (5, 5)


def test_several_labels_for_an_image_are_refused():
    stream = cs.Stream(CALIBRATION)
    stream.predict(LOGITS[:1])
    with pytest.raises(cs.CoversetError, match="one label an image"):
        stream.update([0], [[1, 2]])
    with pytest.raises(cs.CoversetError, match="match no class"):
        stream.update([0], ["1|2"])


@pytest.mark.parametrize("method", TRACKERS)
def test_a_group_that_was_never_calibrated_moves_nothing(method):
    calibration = cs.calibrate(LOGITS, LABELS, by=np.arange(500) % 2)
    stream = cs.Stream(calibration, method=method)
    with pytest.warns(cs.CoversetWarning, match="group new"):
        sets = stream.predict(LOGITS[:50], groups=["new"] * 50)
    assert stream.update(sets.ids, LABELS[:50]).coverage == 1
    assert np.array_equal(
        stream.predict(LOGITS[50], groups=[0]).calibration.thresholds, calibration.thresholds
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "acl"}, "Unknown tracker 'acl'. Choose from: aci, dtaci"),
        ({"method": "dtaci", "step": 0.1}, "`step=` would have no effect on the dtaci tracker"),
        ({"step": 0}, "`step=` must be a number above 0"),
    ],
)
def test_bad_options_leave_no_file(tmp_path, options, message):
    with pytest.raises(cs.CoversetError, match=message):
        cs.Stream(CALIBRATION, tmp_path / "state", **options)
    assert not list(tmp_path.iterdir())


def test_a_file_keeps_its_options_once_it_has_issued_a_set(tmp_path):
    path = tmp_path / "state"
    mistaken = cs.Stream(cs.calibrate(*classified(100, 3)), path)
    with pytest.raises(cs.CoversetError, match="3 classes"):
        mistaken.predict(LOGITS)
    cs.Stream(CALIBRATION, path, method="quantile", step=0.3)
    cs.Stream(CALIBRATION, path).predict(LOGITS[:3])
    assert cs.Stream(path=path).status.method == "quantile"
    with pytest.raises(cs.CoversetError, match="started with `step=0.3`"):
        cs.Stream(CALIBRATION, path, step=0.2)
    with pytest.raises(cs.CoversetError, match="its alpha"):
        cs.Stream(CALIBRATION.with_alpha(0.2), path)
    with pytest.raises(cs.CoversetError, match="now holds another stream"):
        mistaken.predict(LOGITS[:1, :3])


def test_a_stream_with_an_own_score_opens_with_it(tmp_path):
    def score(probabilities):
        return 1000 * (2 - probabilities)

    calibration = cs.calibrate(LOGITS, LABELS, score=score)
    sets = cs.Stream(calibration, tmp_path / "state", method="quantile").predict(LOGITS[:9])
    assert np.array_equal(sets.mask, calibration.predict(LOGITS[:9]).mask)
    assert cs.Stream(path=tmp_path / "state", score=score).update(sets.ids, LABELS[:9]).labelled == 9


def test_a_new_tracker_is_one_class(tmp_path, monkeypatch):
    monkeypatch.setattr(TRACKERS, "_methods", dict(TRACKERS))

    @dataclass
    class Highest:
        score: float

    @TRACKERS.register("highest")
    class HighestSoFar(Tracker):
        def start(self):
            return Highest(0.0)

        def update(self, state, feedback):
            return Highest(max(state.score, feedback.scores.max()))

        def thresholds(self, state):
            return np.full(self.cell_count, state.score)

    stream = cs.Stream(CALIBRATION, tmp_path / "state", method="highest")
    stream.update(stream.predict(LOGITS).ids, LABELS)
    sets = cs.Stream(path=tmp_path / "state").predict(LOGITS[0])
    assert sets.calibration.thresholds == CALIBRATION.scores.max()
    assert sets.guarantee.kind == "estimated"
