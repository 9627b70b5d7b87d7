import numpy as np
import pandas as pd
import pytest
from helpers import classified, softmax

import coverset as cs
from coverset.core.classes import Classes
from coverset.data.manifest import read_manifest
from coverset.storage.outputs import saved_outputs

NAMES = Classes(["Forest", "River", "Urban"])
LOGITS, LABELS = classified(50, 3)
FRAME = pd.DataFrame({"path": [f"a {row}.jpg" for row in range(50)], "label": np.array(NAMES)[LABELS]})


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("known", [None, NAMES])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"cloud": softmax(LOGITS)[:, 0]},
        {"cloud": softmax(LOGITS)[:, 0], "sun": 40 + LOGITS[:, 1], "size": np.arange(50)},
        {name: (place == LABELS).astype(int) for place, name in enumerate(NAMES)},
    ],
)
def test_further_numbers_leave_it_a_manifest(saved, more, known):
    path = saved(FRAME.assign(**more))
    assert saved_outputs(path, known) is None
    assert read_manifest(path).label_texts().tolist() == FRAME.label.tolist()


@pytest.mark.parametrize("known", [None, NAMES])
@pytest.mark.parametrize("values", [LOGITS, softmax(LOGITS)])
def test_outputs_may_have_paths_for_ids(saved, values, known):
    path = saved(FRAME[["path"]].assign(**dict(zip(NAMES, values.T, strict=True))))
    assert np.array_equal(saved_outputs(path, known).logits, values)


def test_paths_under_another_name(saved):
    frame = FRAME.rename(columns={"path": "photo"})
    assert read_manifest(saved(frame.assign(image=np.arange(50)))).paths == FRAME.path.tolist()
    with pytest.raises(cs.CoversetError, match="t.csv.*'photo', 'mask'.*`id_column=`"):
        read_manifest(saved(frame.assign(mask="m.png")))
    assert read_manifest(saved(frame.assign(mask="m.png")), id_column="photo").paths[0] == "a 0.jpg"


def test_two_label_columns(saved):
    path = saved(FRAME.assign(true_label="River"))
    manifest = read_manifest(path)
    with pytest.raises(cs.CoversetError, match="t.csv.*`label_column=`"):
        manifest.label_texts()
    assert set(read_manifest(path, label_column="true_label").label_texts()) == {"River"}


def test_details_above_two_columns(tmp_path):
    (tmp_path / "t.csv").write_text("Exported,May\nBy,Ann\n\npath,label\na.jpg,x|y|z\nb.jpg,x|y|w\n")
    manifest = read_manifest(tmp_path / "t.csv")
    assert manifest.paths == ["a.jpg", "b.jpg"]
    assert manifest.label_texts().tolist() == ["x|y|z", "x|y|w"]


def test_a_manifest_without_a_header_keeps_its_first_image(tmp_path):
    (tmp_path / "t.csv").write_text("a.jpg,Forest\nb.jpg,River\n")
    manifest = read_manifest(tmp_path / "t.csv", label_column="2")
    assert (manifest.paths, manifest.label_texts().tolist()) == (["a.jpg", "b.jpg"], ["Forest", "River"])
