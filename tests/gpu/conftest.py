import pytest

from tests.clusters.conftest import cluster, shared_workspace  # noqa: F401


@pytest.fixture(autouse=True)
def _own_reservations(tmp_path, monkeypatch):
    """GPUs are reserved in the temporary folder, and the tests' processes must not wait for anybody else's."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
