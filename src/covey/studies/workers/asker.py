"""Gets the next trials for a driver: those that are waiting, or else what the study's algorithm suggests."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from covey.client.notices import notify
from covey.client.session import Session
from covey.client.time_limit import TimeLimit
from covey.client.user_code import raise_if_interrupt, summarize_error
from covey.core.forks import ForkAware
from covey.core.loops import back_off
from covey.core.notices import Notice
from covey.core.runs import Missing
from covey.errors import Error, Invalid, Timeout
from covey.pools.messages import Claim, Want
from covey.pools.task import hand_back
from covey.studies.algorithms.base import Algorithm, Suggestion, Wait
from covey.studies.algorithms.blind import Ahead
from covey.studies.ops import ask as ask_ops
from covey.studies.ops.ask import Proposal
from covey.studies.records import TrialRecord
from covey.studies.spec import Spec
from covey.studies.workers.advisor import Advisor, proposal_for
from covey.studies.workers.leaderboard import Leaderboard
from covey.studies.workers.replica import Replica

FIRST_RETRY, LAST_RETRY = 0.25, 5.0  # seconds between calls of an algorithm that keeps raising
WAIT_RECHECK = 1.0  # an algorithm that says `Wait` may be waiting for something outside the study
LARGEST_BATCH = 200

log = logging.getLogger("covey")


@dataclass(frozen=True)
class Assigned:
    """A trial, and its holder's claim on it."""

    record: TrialRecord
    claim: Claim
    repeats: int | None = None  # For a repeat, which only looks like a trial: the number of the one that it repeats.

    @property
    def label(self) -> str:
        number = self.record.number
        return f"trial {number}" if self.repeats is None else f"repeat {number} of trial {self.repeats}"


@dataclass(frozen=True)
class _Delay:
    reason: str  # completes "waiting for ..."
    seconds: float = math.inf  # when to try again, even if the study has not changed


class Asker(ForkAware):
    """Safe to share between threads. `given` is the algorithm's class or sampler, if the spec held an object."""

    def __init__(self, session: Session, name: str, given: object | None, timeout: float | None = None) -> None:
        self.replica = Replica(session, name, timeout)
        self._advisor = Advisor(self.replica, given)
        self.session = session
        self.name = name
        self.given = given
        self._notified: set[str] = set()  # the keys of notices
        self._spares = 0  # proposals beyond those wanted, in case other drivers get to the first ones
        self._retry_at, self._pauses = 0.0, back_off(FIRST_RETRY, LAST_RETRY)
        self._failure = ""
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self.leaderboard = Leaderboard(self.session, self.name, self.spec.objective[0])

    @property
    def spec(self) -> Spec:
        return self.replica.spec

    @property
    def algorithm(self) -> Algorithm:
        return self._advisor.algorithm

    def step_limit(self, trial: TrialRecord) -> float | None:
        """The trial's budget, unless the algorithm of its revision passed that as a parameter."""
        algorithm = self.algorithm
        if trial.budget is not None and trial.revision != self._advisor.revision:
            with suppress(Invalid):  # it was an object that this driver does not have
                algorithm = self._advisor.made_for(self.replica.spec_of(trial), trial.revision)
        return None if algorithm.budget_parameter else trial.budget

    def notify(self, *doubts: Notice) -> None:
        """Store those notices with the study that it has not stored before."""
        if new := [doubt for doubt in doubts if doubt.key not in self._notified]:
            notify(self.session, self.name, *new)
            self._notified.update(doubt.key for doubt in new)

    def refresh(self) -> bool:
        """Returns whether the study still exists."""
        with self._lock, suppress(Missing):
            self.replica.refresh()
            return True
        return False

    def ask(self, lease: str, want: Want, timeout: float | None, *, linger: bool) -> list[Assigned]:
        """At least one trial, or none if the study will have no more or is stopped. Raises `Missing` if it is gone.

        With `linger`, it also waits for the trials that others are running, since those may yet come back.
        """
        time_limit = TimeLimit(timeout)
        while True:
            with self._lock:
                found = self._try(lease, want, linger)
                revision = self.replica.view.revision
            if not isinstance(found, _Delay):
                return found
            time_limit.check(found.reason)
            seconds = time_limit.at_most(found.seconds)
            with suppress(Timeout):
                request = ask_ops.Watch(self.name, revision, found.reason)
                self.session.wait(ask_ops.watch, request, None if seconds == math.inf else seconds)

    def _try(self, lease: str, want: Want, linger: bool) -> list[Assigned] | _Delay:
        replica = self.replica
        replica.refresh()
        while not replica.view.stopped:
            if replica.view.has_waiting:
                proposals: list[Proposal] | _Delay | None = []
            elif replica.view.is_open:
                proposals = self._propose(want.limit)
            elif linger and replica.view.has_running:
                return _Delay(f"the last trials of {self.name!r}, which others are running")
            else:
                break
            if isinstance(proposals, _Delay):
                return proposals
            if proposals is None:
                request = ask_ops.Exhaust(self.name, len(replica.history), replica.view.spec_revision)
                self.session.call(ask_ops.exhaust, request, patient=True)
                replica.refresh()
            elif assigned := self._send(lease, want, proposals):
                return assigned
        return []

    def _send(self, lease: str, want: Want, proposals: list[Proposal]) -> list[Assigned]:
        replica = self.replica
        known = len(replica.history)
        request = ask_ops.Ask(self.name, lease, want, replica.cursor, known, proposals, self.algorithm.concurrent)
        request.spec_revision = replica.view.spec_revision
        answer = self.session.wait(ask_ops.ask, request, 0, patient=True, hand_back=self._hand_back)
        replica.absorb(answer.view)
        if proposals and not answer.assignments and request.spec_revision == replica.view.spec_revision:
            self._spares = min(2 * self._spares + want.limit, ask_ops.MOST_PROPOSALS - LARGEST_BATCH)
            self.algorithm.diverge()
        else:
            self._spares = self._spares * 7 // 8
        return [Assigned(replica.history[each.number], each.claim) for each in answer.assignments]

    def _hand_back(self, answer: ask_ops.Answer) -> None:
        hand_back(self.session, self.name, [each.claim for each in answer.assignments])

    def _propose(self, count: int) -> list[Proposal] | _Delay | None:
        """None if the algorithm has nothing more."""
        if time.monotonic() < self._retry_at:
            return _Delay(self._failure, self._retry_at - time.monotonic())
        try:
            self._advisor.catch_up()
            history, answer = self._advisor.history, None
            if isinstance(self.algorithm, Ahead):
                upcoming = itertools.islice(self.algorithm.upcoming(len(history), history), count + self._spares)
                proposals = [Proposal(params) for params in upcoming] or None
            else:
                answer = self.algorithm.suggest(len(history), history)
                proposals = None if answer is None or isinstance(answer, Wait) else [self._proposal(answer)]
        except BaseException as error:
            raise_if_interrupt(error)
            return self._pause(error)
        self._recover()
        return _Delay(f"the algorithm: {answer.reason}", WAIT_RECHECK) if isinstance(answer, Wait) else proposals

    def _proposal(self, answer: object) -> Proposal:
        suggestion = Suggestion(answer) if isinstance(answer, Mapping) else answer
        if not isinstance(suggestion, Suggestion):
            raise Invalid(f"it suggested {answer!r:.200}, which is neither a mapping of parameters nor a Suggestion")
        history = self.replica.history
        if suggestion.parent is not None and not 0 <= suggestion.parent < len(history):
            raise Invalid(f"it named {suggestion.parent!r} as a parent, and there is no such trial")
        return proposal_for(self.algorithm, suggestion)

    def _pause(self, error: BaseException) -> _Delay:
        algorithm = self.spec.algorithm.get("class") or self.spec.algorithm["name"]
        cause = str(error) if isinstance(error, Error) else summarize_error(error)
        reason = f"the algorithm {algorithm} cannot suggest a trial: {cause}"
        if not self._failure:
            log.warning("study %r is paused, and will keep trying: %s", self.name, reason)
            log.debug("the algorithm's traceback", exc_info=error)
        self.session.call(ask_ops.pause, ask_ops.Pause(self.name, reason), patient=True)
        self._failure = f"study {self.name!r}, which is paused: {reason}"
        delay = next(self._pauses)
        self._retry_at = time.monotonic() + delay
        return _Delay(self._failure, delay)

    def _recover(self) -> None:
        if self._failure:
            log.warning("study %r goes on", self.name)
            self.session.call(ask_ops.pause, ask_ops.Pause(self.name, None), patient=True)
            self._failure, self._pauses = "", back_off(FIRST_RETRY, LAST_RETRY)
