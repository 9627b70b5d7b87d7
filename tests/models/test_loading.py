from dataclasses import replace
from pathlib import Path

import pytest
from helpers import COLOURS, tiles
from hypothesis import given
from hypothesis import strategies as st
from small_models import nearest_colour

import coverset as cs
from coverset.core.steps import Steps
from coverset.models.loading import model_files, reload
from coverset.models.settings import COMMON_SETTINGS

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
WRONG = [
    3,
    -1,
    0.5,
    10**400,
    True,
    "x",
    "",
    [],
    {},
    {"a": 1},
    [None, None],
    [[1], [2, 3]],
    [{}, {}],
    [0.5, 1.5],
]
IMAGES, _ = tiles(3, side=4)


@pytest.mark.parametrize("source", ["timm:hf-hub:someone/model", "timm:local-dir:/tmp", "os:system"])
def test_a_calibration_cannot_choose_what_is_fetched_or_imported(source, tmp_path):
    record = replace(cs.Model(nearest_colour()).record, source=source)
    with pytest.raises(cs.CoversetError, match="timm has no model|no longer at"):
        reload(record, "classifier", None, tmp_path, None)


def runs_or_is_refused_in_one_line(name, value):
    try:
        settings = {"classes": list(COLOURS), "size": 4, name: value}
        model = cs.load_model("py:small_models:nearest_colour", **settings)
        if max(model.preprocessing.size_before_crop if model.preprocessing.size else [0]) < 100:
            cs.infer(model, IMAGES)
        str(model.preprocessing)
    except cs.CoversetError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("name", [*COMMON_SETTINGS, "precision"])
def test_a_setting_of_the_wrong_type_gets_one_line(name):
    for value in WRONG:
        runs_or_is_refused_in_one_line(name, value)


@given(st.sampled_from(COMMON_SETTINGS), JSON)
def test_no_json_setting_gives_a_traceback(name, value):
    runs_or_is_refused_in_one_line(name, value)


def test_a_setting_of_another_kind_of_model_is_refused():
    with pytest.raises(cs.CoversetError, match="Unknown model setting output_name"):
        cs.load_model("py:small_models:nearest_colour", output_name="logits")


def test_a_reloaded_model_has_the_units_of_its_calibration(tmp_path):
    units = {"scale": 10000, "offset": -1000, "nodata": 0, "use_tags": False}
    record = cs.Model(nearest_colour(), **units).record
    model = reload(record, "classifier", "py:small_models:nearest_colour", tmp_path, None)
    assert model.record.preprocessing == Steps(**units)


def test_a_function_that_now_preprocesses_otherwise_is_refused(tmp_path):
    record = cs.Model(nearest_colour(), bands="rgb", mean=0.5).record
    with pytest.raises(cs.CoversetError, match="mean was .0.5,."):
        reload(record, "classifier", "py:small_models:tile_model", tmp_path, None)


def test_the_files_of_a_model_are_found_without_running_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "net.py",
        "nets/__init__.py",
        "nets/deep.py",
        "w.pth",
        "hub/config.json",
        "m.onnx",
        "m.onnx.data",
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("raise SystemExit('location')")
    for source, expected in {
        "py:net.py:make": ["net.py"],
        "py:nets.deep:make": ["nets/deep.py"],
        "py:absent.deep:make": [],
        "timm:resnet18@w.pth": ["w.pth"],
        "timm:resnet18": [],
        "hf:hub": ["hub/config.json"],
        "hf:someone/model": [],
        "m.onnx": ["m.onnx", "m.onnx.data"],
        "absent.safetensors": [],
    }.items():
        assert [file.resolve() for file in model_files(source)] == [Path(name).resolve() for name in expected]
