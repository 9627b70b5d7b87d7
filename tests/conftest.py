import os
from pathlib import Path

import pytest
from hypothesis import settings

from coverset.cli import main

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
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run
