"""What each column means. Every test runs on a data frame and on the same table as CSV."""

import numpy as np
import pandas as pd
import pytest
from helpers import classified, softmax

import coverset as cs
from coverset.core.classes import Classes
from coverset.core.tables.frames import frame_table
from coverset.core.tables.options import TableOptions
from coverset.core.tables.reading import table_outputs
from coverset.data.sheets import read_sheet

NAMES = ("Forest", "River", "Urban")
KNOWN = Classes(NAMES)
N = 300
LOGITS, LABELS = classified(N, 3)
P = softmax(LOGITS)
IDS = [f"i{row}" for row in range(N)]
RNG = np.random.default_rng(1)
EXTRAS = {
    "age": RNG.uniform(20, 80, N),
    "sex": RNG.integers(0, 2, N),
    "epoch": 30,
    "rate": 0.001,
    "loss": RNG.exponential(size=N),
    "cloud": RNG.random(N),
    "ndvi": RNG.uniform(-1, 1, N),
    "x": RNG.uniform(-120, -110, N),
}


def table(values, names=NAMES, labels="names"):
    frame = pd.DataFrame(values, columns=list(names))
    if labels:
        frame["label"] = np.array(names)[LABELS] if labels == "names" else LABELS
    return frame


@pytest.fixture(params=["frame", "csv"])
def read(request, tmp_path):
    def run(frame, **options):
        if request.param == "frame":
            return table_outputs(frame_table(frame), TableOptions(**options))
        frame.to_csv(tmp_path / "t.csv", index=False)
        return table_outputs(read_sheet(tmp_path / "t.csv"), TableOptions(**options))

    return run


@pytest.mark.parametrize("values", [LOGITS, P], ids=["logits", "probabilities"])
@pytest.mark.parametrize(
    "names",
    [
        ("X", "Y", "Z"),
        ("target", "class", "name"),
        ("group", "weight", "other"),
        ("long", "short", "index"),
        ("file", "image", "path"),
        ("P. vivax", "P. ovale", "Clear"),
        ("Class A", "Class B", "Other"),
        ("P1", "P2", "None of them"),
    ],
)
def test_classes_called_like_other_columns(read, names, values):
    for labels, known in [("names", None), ("indices", None), (None, Classes(names))]:
        outputs = read(table(values, names, labels), known=known)
        assert outputs.classes == names
        assert np.array_equal(outputs.logits, values)
        assert outputs.groups is None
        assert labels is None or np.array_equal(outputs.labels, LABELS)


@pytest.mark.parametrize("labels", ["names", "indices", None])
@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("extras", [*([name] for name in EXTRAS), list(EXTRAS)], ids="+".join)
def test_numbers_beside_probabilities_are_passed_over(read, extras, scale, labels):
    outputs = read(table(scale * P, labels=labels).assign(**{name: EXTRAS[name] for name in extras}))
    assert outputs.classes == NAMES
    assert outputs.logits == pytest.approx(P, rel=1e-6)


@pytest.mark.parametrize("labels", ["names", "indices"])
@pytest.mark.parametrize("name", EXTRAS)
def test_numbers_beside_logits_need_the_classes(read, name, labels):
    frame = table(LOGITS, labels=labels).assign(**{name: EXTRAS[name]})
    with pytest.raises(cs.CoversetError, match=f"'{name}'.*`classes=`"):
        read(frame)
    assert np.array_equal(read(frame, classes=KNOWN).logits, LOGITS)
    assert np.array_equal(read(frame, known=KNOWN).logits, LOGITS)


def test_documented_columns_beside_logits(read):
    frame = table(LOGITS, labels="indices").assign(
        lat=EXTRAS["ndvi"], long=EXTRAS["x"], Confidence=P.max(axis=1), prediction=P.argmax(axis=1)
    )
    outputs = read(frame.assign(weight=EXTRAS["loss"], group=np.resize([0.5, 1.5], N), note="fine"))
    assert outputs.classes == NAMES
    assert np.array_equal(outputs.labels, LABELS)
    assert outputs.signals.weight == pytest.approx(EXTRAS["loss"], rel=1e-12)
    assert set(outputs.groups) == {"0.5", "1.5"}


@pytest.mark.parametrize("values", [LOGITS, P, LOGITS - [0, 0, 6]])
def test_a_class_without_images_is_still_a_class(read, values):
    assert read(table(values)[LABELS != 2]).classes == NAMES


@pytest.mark.parametrize("prefix", ["", "p_"])
@pytest.mark.parametrize("convert", [np.asarray, softmax])
def test_a_model_with_a_further_class_is_refused(read, convert, prefix):
    frame = pd.DataFrame(convert(classified(N, 4)[0]), columns=[*NAMES, "Marsh"]).add_prefix(prefix)
    with pytest.raises(cs.CoversetError, match="has 3 classes.*Marsh"):
        read(frame, known=KNOWN)


def test_logits_beside_their_probabilities(read):
    frame = pd.concat([table(LOGITS, labels=None).add_prefix("logit_"), table(P).add_prefix("p_")], axis=1)
    assert np.array_equal(read(frame).logits, LOGITS)
    assert np.array_equal(read(frame, kind="probabilities").logits, P)
    with pytest.raises(cs.CoversetError, match="several sets of outputs"):
        read(frame.assign(p_Forest=P[:, 1], p_River=P[:, 0]))


@pytest.mark.parametrize("truth", ["true_label", "Ground truth", "checked by Ann"])
def test_two_label_columns_are_refused_only_where_labels_are_needed(read, truth):
    frame = table(P).rename(columns={"label": truth}).assign(label=np.array(NAMES)[P.argmax(axis=1)])
    with pytest.raises(cs.CoversetError, match=f"'{truth}'.*`label_column=`"):
        cs.calibrate(read(frame))
    assert np.array_equal(read(frame, label_column=truth).labels, LABELS)


def test_columns_that_repeat_the_labels_or_the_top_class_are_no_rivals(read):
    frame = table(P).assign(target=LABELS, best=np.array(NAMES)[P.argmax(axis=1)], truth="")
    assert np.array_equal(read(frame).labels, LABELS)


def test_indices_are_ambiguous_beside_reordered_columns(read):
    assert "indices" in read(table(P, labels="indices").iloc[:, ::-1], known=KNOWN).why_unlabelled
    assert np.array_equal(read(table(P).iloc[:, ::-1], known=KNOWN).labels, LABELS)


@pytest.mark.parametrize("name", ["image_name", "ImageID", "tile id", "fname", "Bild"])
def test_ids_under_another_name(read, name):
    assert read(table(LOGITS).assign(**{name: IDS}, scene_id="one", note=IDS)).ids.tolist() == IDS


def test_two_id_columns_need_the_option(read):
    frame = table(LOGITS).assign(tile_id=IDS, sample_id=np.arange(N) + 7)
    with pytest.raises(cs.CoversetError, match="'tile_id', 'sample_id'.*`id_column=`"):
        read(frame)
    assert read(frame, id_column="Sample ID").ids[0] == "7"
    with pytest.raises(cs.CoversetError, match="No column is called 'tile'"):
        read(frame, id_column="tile")


def test_a_frames_index_of_names_gives_the_ids():
    frame = pd.DataFrame(LOGITS, columns=NAMES, index=IDS)
    assert cs.calibrate(frame, LABELS).predict(frame).ids.tolist() == IDS


def test_true_and_false_as_labels(read):
    outputs = read(pd.DataFrame({"p": P[:, 0], "label": LABELS == 0}))
    assert np.array_equal(outputs.labels, LABELS == 0)


def test_percent_signs(read):
    cells = np.char.add((100 * P.astype(np.float64)).round(1).astype(str), "%")
    assert read(table(cells)).logits == pytest.approx(P, abs=0.00051)


def test_the_top_classes_alone_are_refused(read):
    order = np.argsort(-P, axis=1)
    ranked = pd.DataFrame(np.take_along_axis(P, order, axis=1), columns=["p1", "p2", "p3"])
    with pytest.raises(cs.CoversetError, match="top classes"):
        read(ranked.assign(top1=order[:, 0], top2=order[:, 1], top3=order[:, 2]), known=KNOWN)


@pytest.mark.parametrize(("name", "last"), [("Total", np.mean), ("", np.sum)])
def test_a_row_of_totals_is_no_image(read, name, last):
    frame = table(np.vstack([LOGITS, last(LOGITS, axis=0)]), labels=None).assign(id=[*IDS, name])
    with pytest.raises(cs.CoversetError, match="row 301 seems to hold totals"):
        read(frame)


def test_a_class_called_file_that_is_rounded_to_nothing(read):
    assert read(table(P).assign(file=0.0)).classes == (*NAMES, "file")
