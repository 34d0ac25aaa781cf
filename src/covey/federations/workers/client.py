"""Takes part in a federation: as one client, or as a simulation of many."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from covey.client.cuda import CudaBroken, tidy_gpus
from covey.client.notices import notify
from covey.client.session import Session
from covey.client.user_code import leave_ctrl_c_to_supervisor, raise_if_interrupt
from covey.client.value_store import ValueStore
from covey.core import runs
from covey.core.blobs import Stored
from covey.core.leases import Holder
from covey.core.runs import Missing
from covey.core.settings import checked
from covey.errors import Denied, Invalid, LeaseLost, NotFound, RemoteError
from covey.federations.answers import Evaluate, Round, Train, round_config
from covey.federations.codecs import Codec, codec_for
from covey.federations.numerics.model import Model
from covey.federations.ops import clients as clients_ops
from covey.federations.ops.clients import EDITION, AboutAssignment, Answer, Assignment, Join, Joined
from covey.federations.workers.attempt import Attempt, Site
from covey.federations.workers.local_state import LocalState
from covey.values.frozen import Base

log = logging.getLogger("covey")

DEATHS_ALLOWED = 3  # of one simulating process in one round
STATUS_INTERVAL = 0.25

MakeClient = Callable[[int], tuple[Train, Evaluate | None] | Train]


@dataclass(frozen=True)
class Manner:
    """The arguments that `join` and `simulate` share."""

    codec: Codec | None = None
    share_errors: bool = False
    reset: bool = False


@dataclass(frozen=True)
class Membership:
    """All that a process needs in order to answer for a seat."""

    join: Join
    joined: Joined
    functions: Callable[[str], tuple[Train, Evaluate | None]]  # by the client's name
    manner: Manner


class Client:
    def __init__(self, session: Session, membership: Membership, seat: str) -> None:
        self._session = session
        self._membership = membership
        self._run = membership.join.run
        self._seated = (self._run, membership.joined.run_id, seat)
        self._settings = membership.joined.settings
        manner, privacy, stored = membership.manner, self._settings.privacy, membership.joined.base
        codec = codec_for(self._settings, manner.codec)
        base = Base.from_value(ValueStore(session, self._run, patient=True).get(stored)) if stored else None
        self._site = Site(codec, base, privacy.clip if privacy else None, manner.reset)
        self._model: tuple[Stored, Model] | None = None
        self._bases: dict[str, int] = {}  # the model that each client has, to count downloads as on separate machines

    def work(self, until: Literal["done", "forever"]) -> None:
        """Answer assignments until the run ends or, with "forever", until it is deleted."""
        join, request = self._membership.join, clients_ops.Next(*self._seated, until, EDITION)
        while (assignment := self._session.wait(clients_ops.next_assignment, request, None)) != "ended":
            with suppress(Missing):  # it was deleted, as the next call will say
                if isinstance(assignment, Assignment):
                    self._answer(assignment)
                    tidy_gpus()
                else:
                    presence = clients_ops.Presence(self._run, join.seats, join.lease)
                    self._session.call(clients_ops.presence, presence, patient=True)

    def _answer(self, assignment: Assignment) -> None:
        train, evaluate = self._membership.functions(assignment.client)
        if assignment.task == "evaluate" and evaluate is None:
            self._session.call(clients_ops.answer, Answer(*self._seated, assignment.id, "declined"), patient=True)
            return
        if (model := self._fetch(assignment)) is None:
            return
        answer = Answer(*self._seated, assignment.id, "answered", assignment.base)
        joined = self._membership.joined
        if joined.base is not None and assignment.client not in self._bases:
            answer.bytes_down = joined.base.size
        if self._bases.get(assignment.client) != assignment.base:
            self._bases[assignment.client] = assignment.base
            answer.bytes_down += assignment.model.size
        state = LocalState(self._session, joined.key, assignment.client)
        attempt, is_wanted = Attempt(self._site, assignment, answer, model, state), True

        def still_wanted() -> bool:
            nonlocal is_wanted
            is_wanted = is_wanted and self._is_wanted(assignment)
            return is_wanted

        config = round_config(
            self._settings, assignment.config or joined.config, allow_pickle=self._session.allow_pickle
        )
        round = Round(assignment.round, config, still_wanted)
        try:
            if evaluate is not None and assignment.task == "evaluate":
                attempt.evaluate(evaluate, round)
            else:
                attempt.train(train, round)
        except BaseException as error:
            raise_if_interrupt(error)
            if is_wanted:
                attempt.give_up(error, share_errors=self._membership.manner.share_errors)
        if is_wanted:  # or else the work was cut short, and must not count if the run is resumed
            self._send(assignment, attempt)

    def _is_wanted(self, assignment: Assignment) -> bool:
        try:
            return self._session.call(clients_ops.wanted, AboutAssignment(*self._seated, assignment.id), patient=True)
        except Missing:
            return False

    def _fetch(self, assignment: Assignment) -> Model | None:
        """None if the run has moved on, and no longer keeps that model."""
        if self._model is None or self._model[0] != assignment.model:
            self._model, store = None, ValueStore(self._session, self._run, patient=True)
            try:
                self._model = assignment.model, Model(store.fetch(assignment.model), self._settings)
            except (NotFound, Denied):
                request = clients_ops.Next(*self._seated, edition=EDITION)
                if assignment == self._session.wait(clients_ops.next_assignment, request, None):
                    raise
                return None
        return self._model[1]

    def _send(self, assignment: Assignment, attempt: Attempt) -> None:
        for _ in range(2):  # an upload is collected if the lease lapses on the way, which is no reason to train again
            with suppress(LeaseLost), ValueStore(self._session, self._run, patient=True) as store:
                attempt.answer.upload = None if attempt.upload is None else store.put_parts(attempt.upload)
                outcome = self._session.call(clients_ops.answer, attempt.answer, patient=True)
                if self._membership.join.name is not None:
                    news = "sent" if outcome in ("answered", "counted") else outcome
                    log.info(
                        "round %d: %s, %.1f s, %s", assignment.round, assignment.task, attempt.answer.seconds, news
                    )
                return


def join(
    session: Session,
    run: str,
    name: str,
    functions: tuple[Train, Evaluate | None],
    until: Literal["done", "forever"],
    manner: Manner,
) -> None:
    while True:
        with _present(session, run, seats=1, name=name, evaluates=functions[1] is not None) as (request, joined, _):
            log.info("joined %r as %r", run, name)
            if joined.settings.rate is not None:
                notify(session, run)  # joining may have added one
            membership = Membership(request, joined, lambda _: functions, manner)
            Client(session, membership, request.seats[0]).work(until)
        if until == "done":
            return


def simulate(
    session: Session,
    run: str,
    make_client: MakeClient,
    clients: int,
    processes: int,
    manner: Manner,
) -> None:
    """All the clients join in one transaction and under one lease, so no draw ever sees only some of them."""
    with _present(session, run, seats=min(processes, clients), simulated=clients) as (request, joined, holder):
        settings = joined.settings
        codec_for(settings, manner.codec)
        if clients < (wanted := settings.clients_per_round):
            log.warning("a round of %r takes %d clients, so the %d simulated wait for others", run, wanted, clients)
        functions = _Made(make_client, clients_ops.simulated_names(settings, clients))
        membership = Membership(request, joined, functions, manner)
        if processes == 1:
            Client(session, membership, request.seats[0]).work("done")
        else:
            _supervise(session, holder, membership)


@contextmanager
def _present(session: Session, run: str, *, seats: int, **who: Any) -> Iterator[tuple[Join, Joined, Holder]]:
    """Under a lease of its own, so that leaving the block is leaving the federation."""
    holder = session.heartbeat.new_lease()
    try:
        keys = [secrets.token_hex(8) for _ in range(seats)]
        request = checked(Join, run=run, lease=holder.lease, seats=keys, edition=EDITION, **who)
        yield request, session.wait(clients_ops.join, request, None), holder
    finally:
        session.heartbeat.close_lease(holder.lease)


class _Made:
    """Each simulated client's functions, made when it is first drawn, and kept."""

    def __init__(self, make_client: MakeClient, names: list[str]) -> None:
        self._make_client = make_client
        self._indices = {name: index for index, name in enumerate(names)}
        self._made: dict[str, tuple[Train, Evaluate | None]] = {}

    def __call__(self, name: str) -> tuple[Train, Evaluate | None]:
        if name not in self._made:
            made: Any = self._make_client(self._indices[name])
            match (made, None) if callable(made) else made:
                case (train, evaluate) if callable(train) and (evaluate is None or callable(evaluate)):
                    self._made[name] = train, evaluate
                case _:
                    raise Invalid(f"make_client must return the functions (train, evaluate), not {made!r:.80}")
        return self._made[name]


def _supervise(session: Session, holder: Holder, membership: Membership) -> None:
    """Keep a process on each seat until the run ends. One that dies is replaced, and its clients miss nothing."""
    from covey.launchers.child_process import ChildProcess, wait_for_news

    def spawn(seat: str) -> ChildProcess:
        return ChildProcess(partial(_work_in_child, session, holder, membership, seat), session.environment())

    children: dict[str, ChildProcess] = {}
    deaths: Counter[tuple[str, int]] = Counter()
    named = runs.Named(membership.join.run)
    try:
        while (status := session.call(runs.status, named, patient=True)).state == "running":
            for seat in membership.join.seats:
                if seat in children and children[seat].poll():
                    (ended := children.pop(seat)).close()
                    deaths[seat, status.finished] += not ended.has_returned
                    if deaths[seat, status.finished] >= DEATHS_ALLOWED:
                        raise RemoteError(
                            f"a simulating process died {DEATHS_ALLOWED} times in round {status.finished + 1}; "
                            f"the last {ended.cause_of_death}"
                        )
                elif seat not in children:
                    children[seat] = spawn(seat)
            wait_for_news(children.values(), STATUS_INTERVAL)
        for child in children.values():
            child.poll()  # for what it has logged
    finally:
        for child in children.values():
            child.close()


def _work_in_child(session: Session, holder: Holder, membership: Membership, seat: str) -> None:
    leave_ctrl_c_to_supervisor()
    session.borrow_lease(holder)
    with suppress(CudaBroken):  # another process takes the seat
        Client(session, membership, seat).work("done")
