import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest
from helpers import tiles
from small_models import BandMeans

import coverset as cs

MODEL = cs.Model(BandMeans(), size=448, precision="float32", device="cpu")  # two images a chunk
IMAGES = tiles(6)[0]


@pytest.fixture
def interrupted(tmp_path):
    path = tmp_path / "a.progress"
    with suppress(KeyboardInterrupt), cs.Journal(path) as journal:
        cs.infer(MODEL, IMAGES, journal=journal)
        raise KeyboardInterrupt
    return path


@pytest.mark.parametrize("near", [None, b"logits.npy", b'"rows"'])
def test_a_damaged_chunk_is_done_again(interrupted, near):
    if near:
        content = bytearray(interrupted.read_bytes())
        content[content.rindex(near) + 12] ^= 1
        interrupted.write_bytes(content)
    with cs.Journal(interrupted) as journal:
        outputs = cs.infer(MODEL, IMAGES, journal=journal)
    expected = cs.infer(MODEL, IMAGES)
    assert journal.resumed == (2 if near else 3) and outputs.image_record == expected.image_record
    np.testing.assert_array_equal(outputs.logits, expected.logits)


def test_another_description_of_the_files_is_another_job(interrupted):
    with pytest.raises(cs.CoversetError, match="differs in its reading"), cs.Journal(interrupted) as journal:
        cs.infer(MODEL, IMAGES, nodata=0, journal=journal)
    assert interrupted.exists()


def test_another_database_is_left_as_it_is(tmp_path):
    path = tmp_path / "labels.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE labels (id)")
    before = path.read_bytes()
    with pytest.raises(cs.CoversetError, match="no progress file"), cs.Journal(path) as journal:
        cs.infer(MODEL, IMAGES, journal=journal)
    assert path.read_bytes() == before
