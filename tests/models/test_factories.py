import sys

import pytest
from pinned_weights import read_pinned, write_pinned

import coverset as cs


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def make():\n    return open('absent.pth')", "failed at line 2 of net.py: FileNotFoundError"),
        ("def make(size):\n    pass", "missing 1 required positional argument"),
        ("def make():\n    assert False", "line 2 of net.py: AssertionError"),
        ("def make():\n    pass", "returned NoneType"),
        ("def make(:", "Could not import .*net.py: SyntaxError"),
        ("import absent_library", "at line 1 of net.py: ModuleNotFoundError"),
        ("import sys\nsys.exit(2)", "SystemExit"),
        ("", "has no function 'make'"),
    ],
)
def test_a_fault_in_the_users_code_gets_one_line(code, message, tmp_path):
    (tmp_path / "net.py").write_text(code)
    search_path = list(sys.path)
    with pytest.raises(cs.CoversetError, match=message):
        cs.load_model(f"py:{tmp_path / 'net.py'}:make")
    assert sys.path == search_path


def test_a_function_imports_its_neighbours_and_the_search_path_is_restored(tmp_path):
    (tmp_path / "neighbour_of_net.py").write_text("from small_models import tile_model")
    (tmp_path / "net.py").write_text(
        "def make():\n    import neighbour_of_net as n\n    return n.tile_model()"
    )
    search_path = list(sys.path)
    model = cs.load_model(f"py:{tmp_path / 'net.py'}:make", subset=["Sand", "River"], size=8)
    assert (model.classes, model.bands) == (("Sand", "River"), ("red", "green", "blue"))
    assert sys.path == search_path


def test_a_trained_model_from_a_function_still_knows_its_training_images(tmp_path):
    pinned = read_pinned("v1-classifier")
    path = write_pinned(pinned, tmp_path / "w.safetensors")
    (tmp_path / "net.py").write_text(
        f"import coverset as cs\ndef make():\n    return cs.load_model({str(path)!r})"
    )
    assert cs.load_model(f"py:{tmp_path / 'net.py'}:make").trained_on.tolist() == pinned["trained_on"]
