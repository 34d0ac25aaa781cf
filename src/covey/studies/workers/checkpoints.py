"""Keeps the checkpoints of a study's best trials, and removes the others, if the spec has `keep_checkpoints`."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from covey.core.notices import Notice
from covey.core.runs import Missing
from covey.pools.messages import MOST_IDS
from covey.studies.ops import checkpoints as checkpoint_ops
from covey.studies.records import merit, pareto_front
from covey.studies.workers.asker import Asker

UNKNOWN_PARENTS = Notice(
    "unknown parents",
    "keep_checkpoints has no effect, since the algorithm might go on from any trial's checkpoint; "
    "give its class a method possible_parents(trials)",
)


class Pruner:
    """`folder_of` gives a trial's folder on this machine, if the trials are commands."""

    def __init__(self, asker: Asker, folder_of: Callable[[int], Path] | None = None) -> None:
        self._asker = asker
        self._folder_of = folder_of
        self._seen = (-1, -1)  # the history's revision, and the setting
        self._dropped: set[tuple[int, int]] = set()  # numbers and attempts

    def prune(self) -> None:
        """By what the asker knows."""
        replica, most = self._asker.replica, self._asker.spec.keep_checkpoints
        if most is None or self._seen == (replica.history.revision, most):
            return
        self._seen = (replica.history.revision, most)
        with suppress(Missing):
            spare = self._spare(most)
            request = checkpoint_ops.Drop(replica.name, list(spare)[:MOST_IDS])
            for number in self._asker.session.call(checkpoint_ops.drop, request, patient=True) if spare else ():
                self._dropped.add((number, spare[number]))
                if self._folder_of:
                    shutil.rmtree(self._folder_of(number), ignore_errors=True)

    def _spare(self, most: int) -> dict[int, int]:
        """The trials whose checkpoints can go and have not, with their attempts."""
        history, objectives = self._asker.replica.history, self._asker.spec.objective
        if (parents := self._asker.algorithm.possible_parents(history)) is None:
            self._asker.notify(UNKNOWN_PARENTS)
            return {}
        held = [trial for trial in history if trial.finished and (trial.number, trial.attempts) not in self._dropped]
        best = sorted((trial for trial in held if not trial.added), key=lambda trial: merit(trial, objectives[0]))
        front = pareto_front(held, objectives) if len(objectives) > 1 and most else []
        kept = {*parents, *(trial.number for trial in best[:most] + front)}
        return {trial.number: trial.attempts for trial in held if trial.number not in kept}
