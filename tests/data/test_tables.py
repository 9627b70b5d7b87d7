import csv

import numpy as np
import pandas as pd
import pytest
from helpers import classified

import coverset as cs
from coverset.core.classes import Classes
from coverset.data.tables import read_labels

CLEAN = "id,label,Forêt,River\n007,Forêt,1.5,-0.25\n010,River,0.125,2.0\n1e3,River,-3.5,0.5\n"
VALUES = [[1.5, -0.25], [0.125, 2], [-3.5, 0.5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
INDEXED = "".join(f"{'' if row == 0 else row - 1},{line}\n" for row, line in enumerate(CLEAN.splitlines()))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", ", ").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("id,label", "ID,Label").encode(),
        GERMAN.encode(),
        f"Outputs, May;;;\n;;;\n{GERMAN};;;\n\n".encode("utf-8-sig"),
        f"Model outputs\n\n{CLEAN}".replace("\n010", "\n\n010").encode(),
        INDEXED.encode(),
    ],
)
def test_a_table_saved_any_way_reads_the_same(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    outputs = cs.read_outputs(tmp_path / "table.csv")
    assert (outputs.logits.tolist(), list(outputs.labels)) == (VALUES, [0, 1, 1])
    assert (list(outputs.ids), outputs.classes) == (["007", "010", "1e3"], ("Forêt", "River"))


def test_other_formats(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["logit_a", "logit_b"]).assign(label=[0, 1, 1], lat=48.1)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    np.savez(tmp_path / "a.npz", logits=VALUES, labels=["a", "b", "b"], classes=["a", "b"])
    for name in ("a.parquet", "a.csv", "a.npz"):
        outputs = cs.read_outputs(tmp_path / name)
        assert (outputs.logits.tolist(), list(outputs.labels), outputs.classes) == (
            VALUES,
            [0, 1, 1],
            ("a", "b"),
        )
    np.savetxt(tmp_path / "bare.csv", VALUES, delimiter=",")
    assert cs.read_outputs(tmp_path / "bare.csv").logits.tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.125", ""), "'Forêt' should hold numbers, but data row 2 is blank"),
        (CLEAN.replace("0.125", "n/a"), "data row 2 holds 'n/a'"),
        (CLEAN.replace("0.125", "0,125"), "Expected 4 columns, got 5"),
        (CLEAN.replace("010,River", "010,Lake"), "match no class: 'Lake'"),
        ("", "empty"),
    ],
)
def test_a_faulty_table_says_where(tmp_path, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(cs.CoversetError, match=message):
        cs.calibrate(cs.read_outputs(tmp_path / "table.csv"))


def test_names_stay_text_in_the_sets_file(tmp_path):
    outputs = cs.Outputs(
        [[9, 0], [0, 9]] * 5, ids=["=1+1", 'a,"b"'] * 5, labels=[0, 1] * 5, classes=["@x", "a|b"]
    )
    calibration = cs.calibrate(outputs.logits, outputs.labels, classes=outputs.classes)
    cs.write_sets(calibration.predict(outputs), tmp_path / "sets.csv")
    with (tmp_path / "sets.csv").open() as file:
        rows = list(csv.reader(file))
    assert [row[:5] for row in rows[1:3]] == [
        ["'=1+1", "'@x", "1", "exact", ""],
        ['a,"b"', "a\\|b", "1", "exact", ""],
    ]


def test_a_workbook(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["Forêt", "River"]).assign(
        id=["007", "010", "1e3"], label=[0, 1, 1], remark="ok"
    )
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Outputs of May"
    outputs = cs.read_outputs(tmp_path / "a.xlsx")
    assert (outputs.logits.tolist(), list(outputs.labels), list(outputs.ids)) == (
        VALUES,
        [0, 1, 1],
        ["007", "010", "1e3"],
    )
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        for month in ("May", "June"):
            frame.to_excel(book, sheet_name=month)
    with pytest.raises(cs.CoversetError, match="one sheet with data, but has May, June"):
        cs.read_outputs(tmp_path / "b.xlsx")


def test_sets_in_every_format_agree(tmp_path):
    outputs = cs.Outputs(
        [[9, 0], [1, 1]] * 5,
        ids=["007", "é"] * 5,
        labels=[0, 1] * 5,
        classes=["a", "b"],
        skipped={"x": "why"},
    )
    sets = cs.calibrate(outputs.logits, outputs.labels).predict(outputs)
    for name in ("s.parquet", "s.jsonl"):
        cs.write_sets(sets, tmp_path / name)
    for frame in (
        sets.to_pandas(),
        pd.read_parquet(tmp_path / "s.parquet"),
        pd.read_json(tmp_path / "s.jsonl", lines=True, dtype=False),
    ):
        assert [(row.id, list(row.classes), row.size) for row in frame[:2].itertuples()] == [
            ("007", ["a"], 1),
            ("é", ["a", "b"], 2),
        ]
        assert frame.iloc[-1]["note"] == "no set: why"


def test_numbers_beside_the_outputs_are_not_classes(cli):
    rng = np.random.default_rng(0)
    p, weights = rng.dirichlet([1, 1], 50), rng.random(50) + 1
    frame = pd.DataFrame(p, columns=["cat", "dog"]).assign(
        lat=48.1, Confidence=p.max(axis=1), weight=weights, label="dog"
    )
    frame.to_csv("t.csv")
    cli("calibrate", "t.csv", "--weighted", "-o", "w.cal")
    assert cs.load("w.cal").classes == ("cat", "dog")
    assert cs.load("w.cal").thresholds == cs.calibrate(p, [1] * 50, weights=weights).thresholds
    assert cli("predict", "w.cal", "t.csv").out.count("exact") == 50


def test_a_class_called_file_and_a_group_spelt_two_ways(tmp_path):
    (tmp_path / "a.csv").write_text("label,group,file,desk\nfile,north,1.5,0.5\ndesk,north,0.5,2.5\n")
    assert cs.read_outputs(tmp_path / "a.csv").classes == ("file", "desk")
    (tmp_path / "b.csv").write_text("label,group,file,desk\nfile,north,1.5,0.5\ndesk,North,0.5,2.5\n")
    with pytest.raises(cs.CoversetError, match="groups 'North' and 'north'"):
        cs.read_outputs(tmp_path / "b.csv")


@pytest.mark.parametrize("order", [1, -1])
def test_a_sheet_of_notes_is_passed_over(tmp_path, order):
    notes = pd.DataFrame({"Column": ["id", "label", "Version"], "Meaning": ["the tile", "its class", 3]})
    sheets = {"Notes": notes, "Data": pd.DataFrame(VALUES, columns=["a", "b"])}
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name in list(sheets)[::order]:
            sheets[name].to_excel(book, sheet_name=name, index=False)
    assert cs.read_outputs(tmp_path / "a.xlsx").logits.tolist() == VALUES


def test_parquet_with_images_in_it(tmp_path):
    images = [{"bytes": b"\xff", "path": name} for name in "xyz"]
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(image=images, label=pd.Categorical(list("abb")))
    frame.to_parquet(tmp_path / "a.parquet")
    outputs = cs.read_outputs(tmp_path / "a.parquet")
    assert (outputs.ids.tolist(), outputs.labels.tolist()) == (["x", "y", "z"], [0, 1, 1])


def test_arrays_beside_the_outputs_are_read_as_columns_are(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, logits=VALUES, labels=[0, 0, 1], y_true=[0, 1, 1], filenames=[b"x", b"y", b"z"])
    assert cs.read_outputs(path).ids.tolist() == ["x", "y", "z"]
    assert "`label_column=`" in cs.read_outputs(path).why_unlabelled
    assert cs.read_outputs(path, label_column="y_true").labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.xlsx", "a.parquet", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\x00\x81\xff" * 9])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(cs.CoversetError, match=name):
        cs.read_outputs(tmp_path / name)


def test_labels_for_a_stream(tmp_path):
    classes = Classes(["a", "b"])
    (tmp_path / "l.csv").write_text("tile,species\n'=1,B\n007,\n008,a\n")
    ids, labels = read_labels(tmp_path / "l.csv", classes, label_column="species")
    assert (ids.tolist(), labels.tolist()) == (["=1", "008"], ["b", "a"])
    (tmp_path / "l.csv").write_text("id,label\n1,a|b\n")
    with pytest.raises(cs.CoversetError, match="l.csv: Some images have several labels"):
        read_labels(tmp_path / "l.csv", classes)


def test_labels_in_savetxts_own_format(tmp_path):
    logits, labels = classified(50, 3)
    np.savetxt(tmp_path / "t.csv", np.c_[logits, labels], delimiter=",")
    assert np.array_equal(cs.read_outputs(tmp_path / "t.csv", label_column="4").labels, labels)


def test_the_row_names_of_rs_write_table(tmp_path):
    logits, labels = classified(50, 2)
    rows = [f'"{row + 1}" {labels[row]} {first} {second}' for row, (first, second) in enumerate(logits)]
    (tmp_path / "t.txt").write_text("\n".join(['"label" "a" "b"', *rows]))
    outputs = cs.read_outputs(tmp_path / "t.txt")
    assert (outputs.classes, outputs.ids[0]) == (("a", "b"), "1")
    assert np.array_equal(outputs.logits, logits) and np.array_equal(outputs.labels, labels)
