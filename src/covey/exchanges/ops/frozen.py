"""The frozen entries of the weights, which come with the first version and are part of every one."""

from msgspec import Struct

from covey.core.blobs import Stored
from covey.core.operations import Id, Role, RunRequest, Transaction, operation
from covey.core.rows import insert_row
from covey.errors import Conflict, Invalid
from covey.exchanges.ops.state import State
from covey.exchanges.rules import Patterns


class Frozen(Struct, forbid_unknown_fields=True):
    """Which of an exchange's entries are frozen."""

    run_id: Id
    patterns: Patterns
    digests: Stored | None = None  # of each entry, by its path
    entries: Stored | None = None  # a `Base`


@operation("exchange.frozen", Role.VIEWER, writes=False)
def frozen(tx: Transaction, request: RunRequest) -> Frozen:
    """What a learner must leave out of the weights that it sends, and once there is a version, the digests of that."""
    exchange = State.find(tx, request.run)
    row = tx.one("SELECT digests, digests_blob FROM exchange_bases WHERE run_id = :run_id", run_id=exchange.run.id)
    return Frozen(exchange.run.id, exchange.settings.frozen, row and Stored(*row))


def accept(tx: Transaction, exchange: State, given: Frozen | None) -> None:
    """Before a version is stored. The first brings the entries, and the learner of any other has compared its own."""
    run, patterns, is_first = exchange.run, exchange.settings.frozen, not exchange.ledger.version
    if given is None:
        if patterns:
            raise Conflict(_unaware(exchange))
        return
    brought = [each is not None for each in (given.entries, given.digests)]
    if (given.run_id, given.patterns, brought) != (run.id, patterns, [is_first] * 2):
        raise Conflict(f"the frozen entries of {run.name!r} are not those that this learner last looked up")
    if is_first:
        insert_row(tx, run, "exchange_bases", entries=given.entries, digests=given.digests)


def entries(tx: Transaction, exchange: State, *, with_base: bool) -> Stored | None:
    """A reader that does not ask for them would take a part of the model for the whole."""
    if not exchange.settings.frozen:
        return None
    if not with_base:
        raise Invalid(_unaware(exchange))
    sql = "SELECT entries, entries_blob FROM exchange_bases WHERE run_id = :run_id"
    return Stored(*tx.all(sql, run_id=exchange.run.id)[0])


def _unaware(exchange: State) -> str:
    return f"{exchange.run.name!r} has frozen entries, of which this client knows nothing; upgrade its Covey"
