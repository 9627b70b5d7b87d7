import ntpath
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import classified

import coverset as cs
from coverset.core.classes import Classes
from coverset.core.provenance import ModelRecord
from coverset.core.steps import Steps

LOGITS, LABELS = classified(60, 3)
LOGITS[::7, 2] = -np.inf
# A long list of settings, which does not fit in one cell.
MODEL = ModelRecord(
    "a" * 64, "net.pt", "float32", Steps(), {"x": np.random.default_rng(0).bytes(40_000).hex()}
)
OUTPUTS = cs.Outputs(
    LOGITS,
    classes=Classes(["=cat", "P. vivax", "group"], [["n1"], ["n2"], ["n3"]]),
    ids=[f"{row:03}" for row in range(58)] + ["=1+1", "-a"],
    groups=["-20C", "+4C", "01"] * 20,
    signals={"digest": np.arange(60, dtype=np.uint64) + 2**63, "embedding": np.zeros((60, 4))},
    model=MODEL,
)


def write_sample(data, count, path, seed=None):
    if isinstance(data, cs.Outputs):
        cs.save(data, path.with_suffix(".out"))
        data = path.with_suffix(".out")
    cs.workflows.sample(data, output=path, count=count, seed=seed)


def labelled_in_a_spreadsheet(path, label):
    """Sort the rows, take what looks like a number for one, and save with semicolons and decimal commas."""
    frame = pd.read_csv(path, dtype={"id": str, "group": str}).assign(label=label).sort_values("id")
    for name in frame.columns.intersection(["id", "group"]):
        frame[name] = frame[name].str.lstrip("0")
    assert frame.astype(str).map(len).max().max() < 32_767
    frame.to_csv(path, sep=";", decimal=",", float_format="%.10G", index=False)


def test_a_sheet_brings_back_its_model_ids_and_groups(tmp_path):
    path = tmp_path / "s.csv"
    write_sample(OUTPUTS, 100, path, seed=0)
    assert path.read_text(encoding="utf-8-sig").startswith(
        "id,label,coverset_draw,coverset_outputs_1,coverset_outputs_2"
    )
    labelled_in_a_spreadsheet(path, "n2")
    back = cs.read_outputs(path)
    original = OUTPUTS[[OUTPUTS.ids.tolist().index(name) for name in back.ids]]
    assert np.array_equal(back.logits, original.logits)
    assert np.array_equal(back.groups, original.groups)
    assert np.array_equal(back.signals.digest, original.signals.digest)
    assert back.signals.embedding.shape == (60, 4)
    assert set(back.labels) == {1}
    with pytest.raises(cs.CoversetError, match="another model"):
        cs.calibrate(back).predict(replace(OUTPUTS, model=replace(MODEL, fingerprint="b" * 64)))


def test_a_sheet_brings_back_the_kind(tmp_path):
    write_sample(cs.Outputs([-3.0] + [0.5] * 999), 5, tmp_path / "s.csv", seed=0)
    labelled_in_a_spreadsheet(tmp_path / "s.csv", 1)
    assert cs.read_outputs(tmp_path / "s.csv").kind == "logits"


def test_rows_of_two_models_or_a_changed_column_are_refused(tmp_path):
    write_sample(OUTPUTS, 5, tmp_path / "a.csv")
    write_sample(replace(OUTPUTS, model=replace(MODEL, fingerprint="b" * 64)), 5, tmp_path / "b.csv")
    first = pd.read_csv(tmp_path / "a.csv")
    for frame, message in [
        (pd.concat([first, pd.read_csv(tmp_path / "b.csv")]), "several models"),
        (first.assign(coverset_outputs_1="vAAAA"), "was changed"),
        (first.assign(label="n1", coverset_draw="{"), "was changed in data row 1"),
    ]:
        frame.to_csv(tmp_path / "c.csv", index=False)
        with pytest.raises(cs.CoversetError, match=message):
            cs.read_outputs(tmp_path / "c.csv")


def test_an_image_on_another_drive_keeps_its_whole_path(tmp_path, monkeypatch):
    pytest.importorskip("PIL")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").touch()
    monkeypatch.setattr("os.path.relpath", lambda *_: ntpath.relpath("D:/a.png", "C:/jobs"))
    write_sample(tmp_path / "photos", 1, tmp_path / "s.csv")
    assert pd.read_csv(tmp_path / "s.csv").path.tolist() == [str(tmp_path / "photos" / "a.png")]
