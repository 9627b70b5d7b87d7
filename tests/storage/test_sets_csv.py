import csv
import io
from dataclasses import replace

import numpy as np
from helpers import classified
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.core.sets import Record
from coverset.storage.sets import inert, write_csv

TEXTS = st.text('ab1 ,"\r\n\t=-|\\é', max_size=4)
NAMES = st.lists(st.sampled_from("abcde") | TEXTS, min_size=3, max_size=3, unique=True)


def by_the_csv_module(sets):
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(Record._fields)
    for row in sets.records():
        names = "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in row.classes or ())
        row = row._replace(classes=names, unusual=row.unusual and 1)
        writer.writerow(
            [inert(cell) if isinstance(cell, str) else 0 if cell is False else cell for cell in row]
        )
    return file.getvalue()


@given(NAMES, st.lists(TEXTS, min_size=6, max_size=6), st.booleans(), st.booleans())
def test_a_file_of_sets_is_what_the_csv_module_would_write(classes, texts, decided, bare):
    logits, labels = classified(200, 3)
    calibration = cs.calibrate(
        logits, labels, alpha=0.3, allow_empty=True, max_error=0.3 if decided else None
    )
    sets = calibration.predict(cs.Outputs(logits[:4] * [[1], [0], [1], [30]], ids=np.array(texts[:4])))
    sets = replace(sets, classes=type(sets.classes)(classes), skipped={texts[4]: texts[5]})
    sets = replace(sets, outputs=None, unproved={1: texts[5]}) if bare else sets
    file = io.StringIO()
    write_csv(sets, file)
    assert file.getvalue() == by_the_csv_module(sets)
