import threading

import pytest

import covey


def test_a_ctrl_c_as_the_heartbeat_starts_leaves_the_workspace_usable(folder, monkeypatch):
    def be_interrupted(_):
        raise KeyboardInterrupt

    with covey.connect(folder) as ws:
        with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
            patches.setattr(threading.Thread, "start", be_interrupted)
            ws.pool("p").submit([1])
        ws.pool("p").submit([1])
        assert ws._session.heartbeat._thread.is_alive()
