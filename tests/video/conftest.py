from pathlib import Path

import pytest

from darkcl.cli.main import main


@pytest.fixture
def arguments(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("obj.names").write_text("cat\ndog\nbird\n")
    Path("obj.data").write_text("names = obj.names\n")
    return ["detector", "demo", "obj.data", *map(str, detector), "-thresh", "0.6"]


@pytest.fixture
def demo(arguments):
    def run(*more):
        try:
            main([*arguments, *map(str, more)])
        except SystemExit as ending:
            return ending.code
        return 0

    return run
