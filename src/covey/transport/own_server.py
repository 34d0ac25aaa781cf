"""The server that Covey starts by itself, for as long as jobs on other hosts need a folder."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from covey.errors import Unavailable
from covey.storage.tenancy import Tenancy
from covey.transport.address import Served, served_by

RESTART_PAUSE = 1.0
STEADY_SECONDS = 60.0
FAILURES_ALLOWED = 3  # in a row, each within STEADY_SECONDS of its start
STOP_SECONDS = 10.0


class OwnServer:
    """A child process, so that the user's code cannot stall it. It stands by while another host serves the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._closing = threading.Event()
        self._pid = self._port = 0
        self._thread = threading.Thread(target=self._keep_running, name="covey-server", daemon=True)

    @contextmanager
    def running(self) -> Iterator["OwnServer"]:
        self._thread.start()
        try:
            yield self
        finally:
            self._closing.set()
            self._thread.join()

    def await_address(self) -> Served:
        """Of whichever server other hosts now go through."""
        while self._thread.is_alive():
            for tenant in Tenancy(self._folder).servers():
                address = tenant.server
                if address and address.is_for_other_hosts:
                    if tenant.pid == self._pid:  # jobs that cannot see the folder know only this port
                        self._port = urlsplit(address.url).port or 0
                    with suppress(Unavailable):
                        return served_by(self._folder, tenant)
            time.sleep(0.05)
        raise Unavailable(f"the server for {self._folder} does not start; it has said why on stderr")

    def _keep_running(self) -> None:
        failures, command = 0, [sys.executable, "-P", "-m", "covey.server.standby", str(self._folder)]
        while failures < FAILURES_ALLOWED and not self._closing.wait(failures and RESTART_PAUSE):
            started = time.monotonic()
            # It ends when its stdin closes, so also if this process is killed. Ctrl-C is for this process to act on.
            with subprocess.Popen(
                [*command, str(self._port)], stdin=subprocess.PIPE, start_new_session=True
            ) as process:
                self._pid = process.pid
                while process.poll() is None and not self._closing.wait(0.1):
                    pass
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_SECONDS)
                process.kill()
            failures = 1 if time.monotonic() > started + STEADY_SECONDS else failures + 1
