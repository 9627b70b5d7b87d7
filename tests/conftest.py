import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from coverset.core.registry import import_members
from coverset.execution import witnessing

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if "COVERSET_DATA" not in os.environ:
        pytest.skip("COVERSET_DATA does not name the real data sets")
    return Path(os.environ["COVERSET_DATA"])


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, check its exit status, and return what it printed."""
    from coverset.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


@pytest.fixture
def add_method(tmp_path, monkeypatch):
    """Put one new file in a package of methods, for the length of a test."""

    def add(package, registry, code):
        (tmp_path / "new_method.py").write_text(code)
        monkeypatch.setattr(registry, "_methods", dict(registry))
        monkeypatch.setattr(sys.modules[package], "__path__", [str(tmp_path)])
        try:
            import_members(package)
        finally:
            sys.modules.pop(f"{package}.new_method", None)

    return add


@pytest.fixture(autouse=True)
def small_witness(request, monkeypatch):
    """A tiny network stands in for the witness that would be downloaded, except on real data."""

    def load(name, device):
        from small_models import tiny_witness

        return tiny_witness()

    if "data" not in request.fixturenames:
        monkeypatch.setattr(witnessing, "_load", load)
