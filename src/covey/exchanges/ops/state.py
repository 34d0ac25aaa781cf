"""Where an exchange stands: its settings and counters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import msgspec

from covey.core import leases, restores, runs
from covey.core.operations import Id, Key, Role, RunRequest, Transaction, operation
from covey.core.runs import Run, RunState
from covey.errors import Invalid
from covey.exchanges.ops import learners
from covey.exchanges.rules import Ledger, Settings, refuse_unused

KIND = "exchange"

_FIELDS = Ledger.__struct_fields__
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM exchange_ledgers WHERE run_id = :run_id"
_UPDATE = f"UPDATE exchange_ledgers SET {', '.join(f'{name} = :{name}' for name in _FIELDS)} WHERE run_id = :run_id"
_INSERT = f"""INSERT INTO exchange_ledgers (run_id, {", ".join(_FIELDS)})
              VALUES (:run_id, {", ".join(f":{name}" for name in _FIELDS)}) ON CONFLICT (run_id) DO NOTHING"""
_decode_settings = msgspec.json.Decoder(Settings).decode


class Seen(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The newest version that a caller has read. After a restore, its number may go to other weights."""

    run_id: Id
    revision: Id  # the run's, at the reading
    published: float


class State(RunState):
    """An exchange, within one transaction."""

    kind = KIND

    def __init__(self, tx: Transaction, run: Run) -> None:
        super().__init__(tx, run)
        self.settings = _decode_settings(run.settings)
        self.ledger = Ledger(*tx.cursor(_SELECT, {"run_id": run.id}).fetchall()[0])

    def require_queue(self) -> None:
        if self.settings.replay:
            raise Invalid(f"{self.run.name!r} keeps a replay, not a queue: use extend and sample, not submit and drain")

    def require_replay(self) -> int:
        """How many rows it keeps."""
        if not self.settings.replay:
            raise Invalid(f"{self.run.name!r} is a queue: use submit and drain, or create an exchange with replay=N")
        return self.settings.replay

    def has_undone(self, version: int, seen: Seen | None) -> bool:
        """Whether a restore has undone the version that a caller knows by this number, up to the one `seen`."""
        if not (version and seen and seen.run_id == self.run.id):
            return False
        if not restores.lies_between(seen.revision, self.run.revision):
            return False
        sql = "SELECT published FROM exchange_versions WHERE run_id = :run_id AND version = :version"
        published: float | None = self.tx.scalar(sql, run_id=self.run.id, version=version)
        return published is None or published > seen.published

    @classmethod
    def create(cls, tx: Transaction, name: str, settings: Settings) -> Self:
        """Lock an exchange, creating it if need be. One that exists keeps its settings."""
        run = runs.create(tx, name, KIND, settings)
        tx.execute(_INSERT, run_id=run.id, **msgspec.structs.asdict(Ledger()))
        return cls(tx, run)

    @classmethod
    @contextmanager
    def changing(cls, tx: Transaction, name: str) -> Iterator[Self]:
        """Lock an exchange, and store its ledger at the end of the block."""
        exchange = cls.lock(tx, name)
        yield exchange
        tx.execute(_UPDATE, run_id=exchange.run.id, **msgspec.structs.asdict(exchange.ledger))


# Every setting, with None for one that is to stay as it is.
_SomeSettings: Any = msgspec.defstruct(
    "SomeSettings",
    [(each.name, each.type | None, None) for each in msgspec.structs.fields(Settings)],
    bases=(RunRequest,),
)


class Declare(_SomeSettings):  # type: ignore[misc]
    lease: Key | None = None  # the learner's


@operation("exchange.declare", Role.ADMIN)
def declare(tx: Transaction, request: Declare) -> None:
    """Create an exchange, or change those of its settings that may change. One that is left out stays as it is."""
    given = {name: value for name in Settings.__struct_fields__ if (value := getattr(request, name)) is not None}
    if request.lease:
        leases.require(tx, request.lease)
    exchange = State.create(tx, request.run, Settings(**given))
    unused = () if exchange.ledger.version else ("frozen",)  # so that a pattern with a typo can be put right
    settings = msgspec.structs.replace(exchange.settings, **given)
    runs.configure(tx, exchange.run, settings, allowed=unused)
    refuse_unused(settings, given)
    if request.lease:
        learners.enrol(tx, exchange.run.id, request.lease)
