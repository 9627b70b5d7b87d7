import hashlib
import json
import pickle
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import COLOURS, tiles
from image_files import write_folder
from onnx import TensorProto, helper, numpy_helper
from small_models import nearest_colour

import coverset as cs
from coverset.models.loading import model_files, reload

IMAGES, LABELS = tiles(240, side=24)
WEIGHTS = np.array([[4, -4], [-4, 4], [1, 0]], dtype=np.float32)
SHAPES = {"label": ["n"], "pooled": ["n", 3], "scores": ["n", 2], "logits": ["n", 2], "negated": ["n", 2]}
FLOATS = np.random.default_rng(0).random((5, 3, 6, 8), dtype=np.float32)
EXPECTED = FLOATS.mean(axis=(2, 3)) @ WEIGHTS


def write_graph(path, outputs=("scores",), shape=("n", 3, 6, 8), axes=(2, 3), weights=WEIGHTS, **saving):
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["pooled"], axes=axes, keepdims=0),
        helper.make_node("MatMul", ["pooled", "weights"], ["scores"]),
        helper.make_node("Identity", ["scores"], ["logits"]),
        helper.make_node("Neg", ["scores"], ["negated"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
    ]
    types = defaultdict(lambda: TensorProto.FLOAT, label=TensorProto.INT64)
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, types[name], SHAPES[name]) for name in outputs],
        [numpy_helper.from_array(weights, "weights")],
    )
    path.parent.mkdir(exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, path, size_threshold=0, **saving)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fixed_batch", [False, True])
def test_onnx_gives_torchs_coverage_without_importing_torch(cli, tmp_path, fixed_batch):
    axes = None if fixed_batch else {"images": {0: "n"}}
    torch.onnx.export(
        nearest_colour(),
        torch.zeros(7, 3, 16, 16),
        "m.onnx",
        input_names=["images"],
        dynamic_axes=axes,
        dynamo=False,
    )
    settings = {
        "classes": list(COLOURS),
        "size": 16,
        "crop": 0.9,
        "mean": [0.02, 0, 0.01],
        "std": 1.1,
        "bands": "rgb",
    }
    Path("m.json").write_text(json.dumps(settings))
    write_folder(tmp_path / "old", IMAGES[:120], LABELS[:120])
    write_folder(tmp_path / "new", IMAGES[120:], LABELS[120:])
    code = """if True:
        import sys
        from coverset.cli import main
        model = "--model m.onnx --model-settings m.json --witness none"
        assert not main(f"calibrate old {model} --allow-empty -o a.cal".split())
        assert not main("evaluate a.cal new --json".split())
        assert "torch" not in sys.modules
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    model = cs.Model(nearest_colour(), **settings)
    expected = cs.evaluate(
        cs.calibrate(cs.infer(model, "old"), allow_empty=True).predict(cs.infer(model, "new"))
    )
    assert json.loads(printed[printed.index("{") :])["coverage"] == expected.coverage
    cli(
        "certify",
        "old",
        "--model",
        "m.onnx",
        "--model-settings",
        "m.json",
        "--radius",
        "0.1",
        "--sigma",
        "0.2",
        "-o",
        "c.cal",
    )
    assert json.loads(cli("evaluate", "c.cal", "new", "--json").out)["coverage"] > 0.85


@pytest.mark.parametrize(
    ("outputs", "settings"),
    [
        (["label", "scores"], {}),
        (["pooled", "logits"], {}),
        (["pooled", "scores"], {"classes": ["cat", "dog"]}),
        (["negated", "scores"], {"output_name": "scores"}),
    ],
)
def test_the_scores_are_found_among_the_outputs(outputs, settings, tmp_path):
    model = cs.load_model(write_graph(tmp_path / "m.onnx", outputs), **settings)
    for each in (model, model.in_torch(), pickle.loads(pickle.dumps(model))):
        assert each.predict(FLOATS)[0] == pytest.approx(EXPECTED, abs=1e-5)


@pytest.mark.parametrize(
    ("outputs", "settings", "message"),
    [
        (["label"], {}, "no score for each class"),
        (["pooled", "scores"], {}, 'outputs pooled, scores. .*"output_name"'),
        (["label", "scores"], {"output_name": "label"}, "Choose from: scores"),
        (["scores"], {"size": 6}, r"takes is \(6, 8\)"),
        (["scores"], {"bands_last": "yes"}, "true or false"),
    ],
)
def test_what_leaves_a_doubt_is_refused(outputs, settings, message, tmp_path):
    with pytest.raises(cs.CoversetError, match=message):
        cs.load_model(write_graph(tmp_path / "m.onnx", outputs), **settings)


def test_a_calibration_keeps_its_output(tmp_path):
    path = write_graph(tmp_path / "m.onnx", ["scores", "negated"])
    first = cs.load_model(path, output_name="scores").record
    second = cs.load_model(path, output_name="negated").record
    assert first.fingerprint != second.fingerprint
    format_1 = replace(first, settings={}, preprocessing=replace(first.preprocessing, use_tags=False))
    for record, expected in ((second, -EXPECTED), (format_1, EXPECTED)):
        model = reload(record, "classifier", None, tmp_path, None)
        assert model.predict(FLOATS)[0] == pytest.approx(expected, abs=1e-5)
        assert model.preprocessing == record.preprocessing


@pytest.mark.parametrize(
    ("sides", "axes"),
    [
        ((6, 8, 3), (1, 2)),
        (("h", "w", 3), (1, 2)),
        ((6, "w", 3), (1, 2)),
        (("h", 8, 3), (1, 2)),
        ((3, "h", "w"), (2, 3)),
        (("bands", 6, 8), (2, 3)),
        (("bands", "h", "w"), (2, 3)),
    ],
)
def test_the_bands_may_be_first_or_last(sides, axes, tmp_path):
    model = cs.load_model(write_graph(tmp_path / "m.onnx", shape=("n", *sides), axes=axes))
    assert cs.infer(model, FLOATS).logits == pytest.approx(EXPECTED, abs=1e-5)


def test_a_cube_needs_its_layout_named(tmp_path):
    path = write_graph(tmp_path / "m.onnx", shape=("n", 3, 3, 3), axes=(1, 2))
    with pytest.raises(cs.CoversetError, match="bands_last"):
        cs.load_model(path)
    cubes = FLOATS[:, :, :3, :3]
    found = cs.load_model(path, bands_last=True).predict(cubes)[0]
    assert found == pytest.approx(cubes.mean(axis=(2, 3)) @ WEIGHTS, abs=1e-5)


def test_bands_can_be_reversed(tmp_path):
    model = cs.load_model(write_graph(tmp_path / "m.onnx"), mean=[0.1, 0.2, 0.3], reverse_bands=True)
    expected = (FLOATS.mean(axis=(2, 3)) - [0.1, 0.2, 0.3])[:, ::-1] @ WEIGHTS
    for each in (model, model.in_torch()):
        assert each.predict(FLOATS)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("saving", [{"location": "w.bin"}, {"all_tensors_to_one_file": False}])
def test_the_fingerprint_covers_weights_in_any_file(saving, tmp_path):
    paths = [
        write_graph(
            tmp_path / name / "m.onnx", weights=factor * WEIGHTS, save_as_external_data=True, **saving
        )
        for name, factor in (("a", 1), ("same", 1), ("other", 2))
    ]
    first, same, other = (cs.load_model(path).fingerprint for path in paths)
    assert first == same != other
    assert set(model_files(paths[0])) == set(paths[0].resolve().parent.iterdir())


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "m.onnx.data"}])
def test_the_fingerprint_is_that_of_format_1(saving, tmp_path):
    path = write_graph(tmp_path / "m.onnx", **saving)
    digests = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in sorted(tmp_path.iterdir()))
    assert cs.load_model(path).fingerprint == hashlib.sha256(digests).hexdigest()
