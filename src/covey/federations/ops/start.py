"""Creating a federation, and carrying on with one."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

import msgspec
from msgspec import Meta

from covey.core import notices, runs
from covey.core.blobs import INLINE_LIMIT, Stored
from covey.core.operations import Role, RunRequest, Transaction, operation
from covey.core.rows import insert_row
from covey.core.runs import Missing, Run
from covey.errors import Invalid, NotFound
from covey.federations import doubts
from covey.federations.ops import revisions
from covey.federations.ops import rounds as rounds_ops
from covey.federations.ops.state import KIND, State, check_speaks_for
from covey.federations.settings import Settings, parse


class Start(RunRequest):
    settings: Settings
    weights: Stored | None
    config: bytes
    base: Stored | None = None
    revise: bool = False
    code_settings: Annotated[dict[str, str], Meta(max_length=10_000)] | None = None


class Started(msgspec.Struct):
    run_id: int
    kept_other_weights: bool


@operation("federation.settings", Role.ADMIN, writes=False)
def stored_settings(tx: Transaction, request: RunRequest) -> Settings | None:
    """The settings that a federation has, or null if there is none of that name."""
    with suppress(Missing):
        return parse(runs.find(tx, request.run, KIND).settings)
    return None


@operation("federation.start", Role.ADMIN)
def start(tx: Transaction, request: Start) -> Started:
    """Create a federation, or carry on with one that exists, even if it was stopped or had failed."""
    check_speaks_for(tx, None)
    settings = request.settings
    if len(request.config) > INLINE_LIMIT:
        raise Invalid(f"config may take {INLINE_LIMIT:,} bytes, not {len(request.config):,}")
    if settings.privacy and not settings.needs_user_code and not find_spec("dp_accounting"):
        raise Invalid("privacy needs dp_accounting where the rounds are driven, so install Covey's privacy extra there")
    run = runs.create(tx, request.run, KIND, settings)
    if not tx.scalar("SELECT 1 FROM federations WHERE run_id = :run_id", run_id=run.id):
        _create(tx, run, request)
    run = revisions.configure(State(tx, run), settings, request.config, revise=request.revise)
    tx.execute("UPDATE runs SET stopped = 0 WHERE id = :id", id=run.id)
    state = State(tx, msgspec.structs.replace(run, stopped=0))
    if request.code_settings is not None:
        _compare_code(state, request.code_settings)
    if state.is_done:
        rounds_ops.pause(state)
    elif state.phase == "collecting" and state.period != state.settings.deadline:
        state.set_timer(state.settings.deadline)
    rounds_ops.carry_on(state)
    digests = [each and each.data for each in (request.weights, request.base, state.model(0), state.base())]
    return Started(run.id, request.weights is not None and digests[:2] != digests[2:])


def _create(tx: Transaction, run: Run, request: Start) -> None:
    if request.weights is None:
        raise NotFound(f"there is no federation named {run.name!r} yet, so it needs initial weights")
    first = {"number": 1, "task": "train", "phase": "gathering", "draw": 0, "turn": 0, "setbacks": 0}
    insert_row(tx, run, "federations", config=request.config, **first)
    insert_row(tx, run, "federation_rounds", number=0, draws=0, opened=tx.now, finished=tx.now, model=request.weights)
    if request.base is not None:
        insert_row(tx, run, "federation_bases", base=request.base)


def _compare_code(state: State, now: dict[str, str]) -> None:
    tx, run_id = state.tx, state.run.id
    first = state.column(
        "UPDATE federations SET code_settings = coalesce(code_settings, :now) WHERE run_id = :run_id "
        "RETURNING code_settings",
        now=msgspec.json.encode(now).decode(),
    )
    notice = doubts.other_code_settings(msgspec.json.decode(first[0]), now)
    if notice and notice.text != notices.text_of(tx, run_id, notice.key):
        notices.withdraw(tx, run_id, notice.key)
        notices.add(tx, run_id, notice)
