import tempfile

import pytest


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    """Targets work in the test's folder, and every probe must remove what it made there."""
    monkeypatch.chdir(tmp_path)
    tempfile.gettempdir()  # this process keeps its own
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert not list(tmp_path.rglob("circle-probe-*"))
