"""A place in one generation of a group."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from covey.client.session import Session
from covey.client.time_limit import TimeLimit
from covey.client.value_store import ValueStore
from covey.core.blobs import Stored
from covey.errors import CollectiveFailed, Error, Invalid, LeaseLost, MemberLost, Regroup, Stopped
from covey.groups.collectives import Collectives, is_failed_collective
from covey.groups.ops import alarms, checkpoints, members, steps
from covey.groups.ops.state import FromMember, InGeneration


class Member:
    """All members must make the same calls in the same order, each from one thread at a time.

    A call that raises `Timeout` stays open: calling it again goes on waiting. After `MemberLost` this member has left.
    A collective of PyTorch's that fails for want of a member leaves the `with` block as a `MemberLost`.
    """

    def __init__(self, session: Session, ticket: members.Ticket, place: members.Place, *, elastic: bool) -> None:
        self.rank, self.size = place.rank, place.size
        self.local_rank, self.local_size = place.local_rank, place.local_size
        self.generation = place.generation
        self._session = session
        self._ticket = ticket
        self._run, self._run_id = ticket.run, place.run_id
        self._elastic = elastic
        self._process = os.getpid()
        self._passed = 0
        self._ended: Error | None = None  # what any further call raises
        self._collectives: Collectives | None = None

    def __repr__(self) -> str:
        return f"<Member {self.rank} of {self.size} in {self._run!r}, generation {self.generation}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        try:
            if error is not None and self._is_present() and is_failed_collective(error) and (loss := self._diagnose()):
                self._end(loss)
                raise loss from error
        finally:
            self._leave(abruptly=error is not None and not isinstance(error, SystemExit))

    def barrier(self, timeout: float | None = None) -> None:
        """Wait until every member has come here.

        Args:
            timeout: The seconds to wait. None waits for ever.

        Raises:
            MemberLost: A member died or left. The error's `rank` says which.
            Regroup: All came, and others wait to join this elastic group. It is a `MemberLost`: join again.
            Stopped: The group was stopped.
            Timeout: Not all came in time.
        """
        self._meet(TimeLimit(timeout), lambda store: None)

    def gather(self, value: Any, timeout: float | None = None) -> list[Any]:
        """A barrier that returns everyone's `value`, by rank.

        `timeout` and the errors are as in `barrier`, except that it never raises `Regroup`.
        """
        return self._meet(TimeLimit(timeout), lambda store: store.put(value))

    def save(self, state: Any) -> None:
        """Replace the group's one checkpoint, which outlasts this generation. One rank is enough, usually rank 0.

        Args:
            state: Any value that Covey can store, such as a mapping of state dicts and a step.

        Raises:
            Invalid: The state cannot be stored.
            MemberLost: The group has given this member up, so the checkpoint stays as it was.

        Example:
            >>> with covey.connect().group("trainers").join(size=1) as member:
            ...     member.save({"step": 7})
            ...     member.restore()
            {'step': 7}
        """
        with self._taking_part(), ValueStore(self._session, self._run, patient=True) as store:
            try:
                stored = store.put(state, "checkpoint")
            except LeaseLost as error:  # during the upload, and the rank went with the lease
                raise MemberLost(f"this member was lost to group {self._run!r}: {error}") from None
            request = checkpoints.Save(self._run, self._run_id, self.generation, self._ticket.ticket, stored)
            self._session.call(checkpoints.save, request, patient=True)

    def restore(self) -> Any:
        """What a member of this or an earlier generation saved last, or None. Raises `MemberLost` as `save` does."""
        with self._taking_part():
            return TimeLimit(None).fetch(
                self._session,
                self._run,
                lambda: self._session.call(checkpoints.restore, self._from_member(), patient=True),
                ValueStore.get,
            )

    def init_torch(self, backend: str = "gloo", timeout: float | None = None, address: str | None = None) -> None:
        """Make the members `torch.distributed`'s default process group, until they leave.

        Args:
            backend: PyTorch's, such as "gloo" or "nccl". With NCCL each member takes the GPU of its `local_rank`.
            timeout: The seconds to wait for the others, here and in PyTorch's collectives.
            address: This host's, as the other hosts reach it.

        Raises:
            Invalid: PyTorch lacks that backend or has a default process group already, or NCCL's members share a GPU.
            MemberLost, Stopped, Timeout: As in `barrier`.
        """
        self._collectives = Collectives(self, backend, timeout, address, elastic=self._elastic)
        self._collectives.watch(self._answer_alarm)

    def leave(self) -> None:
        """Give up the rank. Members that still expect this one get `MemberLost`."""
        self._leave(abruptly=False)

    def _leave(self, *, abruptly: bool) -> None:
        self._end(Invalid(f"this member has left group {self._run!r}; join it again"), abruptly=abruptly)

    def _is_present(self) -> bool:
        """A forked child that exits through the block leaves the membership to its parent."""
        return self._ended is None and os.getpid() == self._process

    def _end(self, cause: Error, *, abruptly: bool = True) -> None:
        """An orderly end severs nothing, since the others may still be reading the last collective."""
        if self._is_present():
            self._ended = cause
            try:
                self._session.give_up(members.leave, self._ticket)
            finally:
                if abruptly:
                    self._sever()
                if self._collectives is not None:
                    self._collectives.close()

    def _sever(self) -> None:
        if self._collectives is not None:
            self._collectives.sever()

    def _from_member(self) -> FromMember:
        return FromMember(self._run, self._run_id, self.generation, self._ticket.ticket)

    def _in_generation(self) -> InGeneration:
        return InGeneration(self._run, self._run_id, self.generation)

    def _answer_alarm(self) -> bool:
        """Show that this member is alive if the collectives are broken, and return whether they are."""
        execute = self._session.backend.execute
        try:
            if is_broken := execute(alarms.is_broken, self._in_generation(), None, 0):
                execute(alarms.alarm, self._from_member(), None, 0)
        except Error as error:
            return self._elastic and isinstance(error, MemberLost)
        return is_broken

    def _diagnose(self) -> CollectiveFailed | None:
        """The loss for which a collective failed, if there was one."""
        session, lost, cause = self._session, None, ""
        with suppress(Error):  # PyTorch's error then stands
            try:
                session.call(alarms.alarm, self._from_member(), patient=True)
                self._sever()
                # Only members that did not call `init_torch` can stay silent and yet outlast their lease.
                outcome = session.wait(alarms.diagnose, self._in_generation(), 2 * session.period + 5, patient=True)
                lost, cause = outcome.lost, self._describe(outcome)
            except MemberLost as error:
                lost, cause = self.rank, str(error)
        if lost is None:
            return None
        loss = CollectiveFailed(cause)
        loss.rank = lost
        return loss

    def _describe(self, outcome: steps.Outcome) -> str:
        return f"group {self._run!r} lost a member: {outcome.loss}"

    @contextmanager
    def _taking_part(self) -> Iterator[None]:
        """Around a call that needs the membership, and that ends it on hearing that the generation is over."""
        if os.getpid() != self._process:
            raise Invalid(f"rank {self.rank} of {self._run!r} belongs to the process that joined, not to its child")
        if self._ended is not None:
            raise self._ended
        try:
            yield
        except (MemberLost, Stopped) as cause:
            if isinstance(cause, MemberLost) and not isinstance(cause, Regroup) and cause.rank is None:
                cause.rank = self.rank
            self._end(cause)
            raise

    def _meet(self, time_limit: TimeLimit, put: Callable[[ValueStore], Stored | None]) -> list[Any]:
        with self._taking_part():
            values = self._complete(self._passed + 1, time_limit, put)
        self._passed += 1
        return values

    def _complete(self, step: int, time_limit: TimeLimit, put: Callable[[ValueStore], Stored | None]) -> list[Any]:
        arrival = steps.Arrive(self._run, self._run_id, self.generation, step, self._ticket.ticket)

        def arrive(store: ValueStore) -> None:
            arrival.value = put(store)
            self._session.wait(steps.arrive, arrival, time_limit.left)

        time_limit.with_store(self._session, self._run, arrive)
        stored = self._page(step, 0, time_limit)
        while arrival.value is not None and len(stored) < self.size:
            if not (page := self._page(step, len(stored), time_limit)):
                raise MemberLost(f"this member was lost to group {self._run!r}, which has gone on without it")
            stored += page
        return time_limit.with_store(self._session, self._run, lambda store: [store.get(value) for value in stored])

    def _page(self, step: int, start: int, time_limit: TimeLimit) -> list[Stored]:
        passage = steps.Passage(self._run, self._run_id, self.generation, step, start)
        outcome = self._session.wait(steps.passage, passage, time_limit.left)
        if outcome.lost is not None:
            error = MemberLost(self._describe(outcome))
            error.rank = outcome.lost
            raise error
        return outcome.values
