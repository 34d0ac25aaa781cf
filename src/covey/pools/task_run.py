"""What the handles of pools and studies share, since both kinds of run hold tasks."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress

from covey.client.handle import RunHandle, run_folder
from covey.core import run_folders, runs
from covey.core.loops import batches
from covey.errors import Error
from covey.pools.ops import logs
from covey.pools.workers.orphans import end_orphans

FOLLOW_INTERVAL = 0.2


class TaskRun(RunHandle):
    """Its jobs end when it is stopped or deleted, even if their worker is dead."""

    def stop(self) -> None:
        """Hand back the work in progress, end its jobs and start no more. Nothing stored is lost.

        Raises `NotFound` if there is no such run.
        """
        super().stop()
        self._end_orphans()

    def delete(self) -> None:
        """Stop the run, and delete all that it stored. Raises `NotFound` if there is no such run."""
        self.stop()
        super().delete()

    def _collect_folders(self) -> None:
        """Those of removed tasks on this machine, which a server cannot reach."""
        session = self._session
        if (session.backend.scratch / run_folders.RUNS).is_dir():
            with suppress(Error):  # the tasks are removed all the same
                folder = run_folder(session.backend.scratch, session.call(runs.key, runs.Named(self.name)))
                for names in batches(run_folders.names_in(folder), run_folders.MOST_NAMES):
                    request = run_folders.Names(self.name, names)
                    for name in set(session.call(run_folders.unused, request)).intersection(names):
                        shutil.rmtree(folder / name, ignore_errors=True)
        session.backend.collect_blobs()

    def _end_orphans(self) -> None:
        end_orphans(self._session, self.name)

    def _log(self, task: int, attempt: int | None, follow: bool) -> Iterator[bytes]:
        request = logs.ReadLog(self.name, task, attempt)
        while True:
            page = self._session.call(logs.read, request, patient=follow)
            request.attempt, request.position = page.attempt, page.position
            if page.skipped:
                yield b"[the %d bytes before this are no longer kept]\n" % page.skipped
            if page.data:
                yield page.data
            elif follow and attempt is None and page.attempt < page.attempts:
                request.attempt, request.position = page.attempt + 1, 0
            elif follow and page.is_unfinished and page.attempt == page.attempts:
                time.sleep(FOLLOW_INTERVAL)
            else:
                return
