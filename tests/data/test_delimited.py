"""Tables as text: no row is lost, and no text is changed."""

import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import classified, softmax
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import coverset as cs

LOGITS, LABELS = classified(60, 3)
ROWS = [f"i{row},{a},{b},{c}" for row, (a, b, c) in enumerate(LOGITS.tolist())]
TEXTS = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;"|\t°€'), max_size=8)


@pytest.fixture
def read(tmp_path):
    def run(lines, **options):
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return cs.read_outputs(tmp_path / "t.csv", **options)

    return run


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(TEXTS.map(lambda text: f"a{text}z"), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_ids_come_back(tmp_path, ids, delimiter, encoding, quoting):
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        rows = [[name, *values] for name, values in zip(ids, LOGITS.tolist(), strict=False)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["id", "a", "b", "c"], *rows])
    outputs = cs.read_outputs(tmp_path / "t.csv")
    assert outputs.ids.tolist() == ids
    assert np.array_equal(outputs.logits, LOGITS[: len(ids)])


@pytest.mark.parametrize(
    "notes",
    [
        {11: '"blurry'},
        {59: '"blurry'},
        {3: '"blurry', 50: '"dark'},
        {3: '"Big" tree', 4: '5" wide', 9: '"one, two"'},
        {3: '"two\nlines, here"'},
        {0: '"' + "long, " * 50_000 + '"'},
    ],
)
def test_no_quote_loses_a_row(read, notes):
    outputs = read(["id,a,b,c,note", *(f"{row},{notes.get(place, 'ok')}" for place, row in enumerate(ROWS))])
    assert np.array_equal(outputs.logits, LOGITS)


@pytest.mark.parametrize("notes", [{11: '"blurry', 45: '5"'}, {50: '"', 51: '"'}])
def test_two_stray_quotes_that_enclose_rows_are_refused(read, notes):
    with pytest.raises(cs.CoversetError, match=f"t.csv: A quote in data row {min(notes) + 1}"):
        read(["id,a,b,c,note", *(f"{row},{notes.get(place, 'ok')}" for place, row in enumerate(ROWS))])


@pytest.mark.parametrize("header", ["10,20,30", "30,10,20", "1.0,2.0,3.0"])
@pytest.mark.parametrize("values", [LOGITS, softmax(LOGITS)])
def test_a_header_of_numbers(read, header, values):
    outputs = read([header, *(",".join(map(str, row)) for row in values.tolist())])
    assert outputs.classes == tuple(header.replace(".0", "").split(","))
    assert np.array_equal(outputs.logits, values)


def test_no_header(read):
    outputs = read([f"{row},{label}" for row, label in zip(ROWS, LABELS, strict=True)], label_column="5")
    assert np.array_equal(outputs.logits, LOGITS)
    assert np.array_equal(outputs.labels, LABELS)
    assert outputs.ids[0] == "i0"
    assert len(read(["1,0", "0.25,0.75", "0.5,0.5"])) == 3


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["10,20,70", "50,25,25", "5,5,90"], "could name the classes or be an image's outputs"),
        (["0", "0.25", "0.5"], "could name the classes or be an image's outputs"),
        (["p", "0,25", "0,5", "0,75"], "names 1 of the 2 columns"),
        (["id,a,b,weight", 'x,0.5,1.5,"1,234"', "y,0.5,2.5,12"], "decimals or for thousands"),
        (["id,a,b", "x,(0.5),1.5", "y,(1.5),2.5"], r"data row 1 holds '\(0.5\)'"),
    ],
)
def test_two_readings_are_refused(read, lines, message):
    with pytest.raises(cs.CoversetError, match=message):
        read(lines)


@pytest.mark.parametrize(
    "options", [{}, {"fmt": "%14.9f"}, {"header": "a b c"}, {"header": "made in May 2024"}]
)
def test_numpys_text(tmp_path, options):
    np.savetxt(tmp_path / "t.txt", LOGITS, **options)
    outputs = cs.read_outputs(tmp_path / "t.txt")
    assert outputs.logits == pytest.approx(LOGITS, abs=1e-8)
    assert outputs.classes.named == (options.get("header") == "a b c")


def test_memory_follows_the_size_of_the_file(tmp_path):
    frame = pd.DataFrame(
        {"id": np.arange(20_000).astype(str), "a": 0.5, "b": 1.5, "label": "a", "group": "g"}
    )
    frame.loc[7, ["id", "label", "group"]] = "x" * 5000
    frame.to_csv(tmp_path / "t.csv", index=False)
    read_outputs = cs.read_outputs
    tracemalloc.start()
    outputs = read_outputs(tmp_path / "t.csv", classes=["a", "b"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(outputs.ids[7]) == 5000
    assert peak < 30e6  # an array of fixed width takes 400 MB
