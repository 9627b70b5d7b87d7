import numpy as np
import pandas
import pytest
from helpers import classified

import coverset as cs

NAMES = ["Forest", "Sea|Lake", "Crop, annual"]
LOGITS, LABELS = classified(600, 3)
IDS = [f"tile{row}" for row in range(300)]
OUTPUTS = cs.Outputs(LOGITS[300:], ids=IDS, classes=NAMES, skipped={"broken": "cut short"})
SETS = cs.calibrate(LOGITS[:300], LABELS[:300], classes=NAMES).predict(OUTPUTS)
TRUTH = dict(zip(IDS[:100], np.array(NAMES)[LABELS[300:400]], strict=True))


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for suffix in ("csv", "jsonl", "parquet"):
        cs.write_sets(SETS, f"sets.{suffix}")
    table = pandas.read_csv("sets.csv")
    table.to_excel("sets.xlsx", index=False)
    table.drop(columns=["note", "decision"]).to_csv("fewer.csv", index=False)


@pytest.mark.parametrize("name", ["sets.csv", "sets.jsonl", "sets.parquet", "sets.xlsx", "fewer.csv"])
def test_a_skipped_images_label_is_left_out_however_the_sets_were_saved(name):
    with pytest.warns(cs.CoversetWarning, match="1 of 101 labelled images that got no set: broken"):
        found = cs.assess(name, {"broken": "Forest"} | TRUTH)
    assert found.accuracy.value == pytest.approx(cs.assess(SETS, TRUTH).accuracy.value, abs=1e-4)


def test_an_id_that_was_never_seen_is_refused():
    with pytest.raises(cs.CoversetError, match="no prediction for 'other'"):
        cs.assess("sets.csv", {"other": "Forest"} | TRUTH)


def test_sets_are_not_taken_for_outputs():
    with pytest.raises(cs.CoversetError, match="holds prediction sets"):
        cs.workflows.compare("sets.csv")


@pytest.mark.parametrize("codes", [["10", "20", "30"], ["01", "02", "03"]])
def test_class_codes_survive_a_trip_through_pandas(codes):
    outputs = cs.Outputs(LOGITS[300:], ids=IDS, classes=codes, skipped={"broken": "cut short"})
    sets = cs.calibrate(LOGITS[:300], np.array(codes)[LABELS[:300]], classes=codes).predict(outputs)
    cs.write_sets(sets, "codes.csv")
    table = pandas.read_csv("codes.csv")
    assert table["top"].dtype == float
    table.to_csv("codes.csv", index=False)
    truth = dict(zip(IDS[:100], np.array(codes)[LABELS[300:400]], strict=True))
    expected = cs.assess(sets, truth).accuracy.value
    assert cs.assess("codes.csv", truth).accuracy.value == pytest.approx(expected, abs=1e-4)
