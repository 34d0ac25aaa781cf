"""How a round moves on. Every transaction that changes a federation ends in `advance`.

    gathering → (selecting →) collecting updates → aggregating → (judging →) (collecting evaluations →) the next round

Only selecting, aggregating and judging need a driver. The rest happens in whichever transaction makes it due, so a draw
closes on exactly the answer that fills it.
"""

from collections.abc import Collection

import msgspec

from covey.core import runs
from covey.core.operations import Deadline, Transaction, storable
from covey.errors import Conflict
from covey.federations import rules
from covey.federations.ops import results, revisions
from covey.federations.ops.state import COUNTED, KIND, OPEN, THIS_DRAW, State

_ABSENT = "SELECT name FROM federation_clients WHERE run_id = :run_id AND lease_id IS NULL"
_SIMULATED = "SELECT name, evaluates FROM federation_clients WHERE run_id = :run_id AND simulated = 1"

# A running timer is stamped about this often, in seconds and as a share of its period. Four missed are an outage.
STAMP_SECONDS, STAMP_SHARE = 0.25, 0.025
STAMPS_MISSED = 4


def advance(state: State, *, overdue: bool = False) -> None:
    """Make every move that is due, and save. `overdue` says that the timer has run out."""
    while state.is_running:
        turn = state.turn
        if state.phase == "collecting":
            _collect(state, overdue)
        elif state.phase in ("gathering", "paused"):
            _gather(state, overdue)
        elif state.phase == "selecting" and len(state.present()) < state.settings.min_updates:
            state.enter("gathering")
        elif state.phase == "judging" and not state.settings.evaluates_centrally:
            have_evaluated(state)
        if state.turn == turn:
            break
        overdue = False
    state.save()


def pause(state: State) -> None:
    """Interrupt the round. Its draw and the answers so far are kept."""
    if state.phase == "collecting":
        state.enter("paused")
    state.set_timer(None)


def take_attendance(state: State) -> None:
    """Bring the draw in line with who is present. A client that is back before it closes is awaited again."""
    if state.phase != "collecting":
        return
    state.execute(f"UPDATE federation_assignments SET outcome = 'gone' WHERE {OPEN} AND client IN ({_ABSENT})")
    state.execute(
        f"""UPDATE federation_assignments SET outcome = 'asked'
            WHERE {THIS_DRAW} AND outcome = 'gone' AND answered IS NULL AND client NOT IN ({_ABSENT})"""
    )
    settings = state.settings
    if state.task == "train" and settings.is_buffered:
        _ask(state, [client.name for client in state.present()])
    elif state.task == "train" and settings.spares and not settings.selects_itself:
        # A round opens before its spares are present, so those who come later take the free places.
        drawn = state.drawn()
        others = rules.draw(settings, state.number, state.draw, {each.name for each in state.present()} - drawn)
        _ask_to_train(state, others[: settings.clients_per_round + settings.spares - len(drawn)])


def open_draw(state: State, names: Collection[str], present: Collection[str]) -> None:
    is_short = len(present) < state.settings.clients_per_round
    state.absent = msgspec.json.encode(_absentees(state, present)).decode() if is_short else None
    state.draw += 1
    state.opened = state.opened or state.tx.now
    state.enter("collecting")
    if state.settings.is_buffered and state.draw == 1:
        state.execute(
            """UPDATE federation_assignments SET round = :number, draw = 1
               WHERE run_id = :run_id AND outcome IN ('asked', 'answered') AND task = 'train'"""
        )
    _ask_to_train(state, names)


def _ask_to_train(state: State, names: Collection[str]) -> None:
    """An update from an earlier draw of this round is taken over, so that nobody trains twice."""
    if not state.settings.is_buffered and state.draw > 1:
        state.execute(
            """UPDATE federation_assignments SET draw = :draw
               WHERE run_id = :run_id AND outcome = 'answered' AND client IN :names""",
            names=list(names),
        )
    _ask(state, names)


def after_aggregation(state: State) -> None:
    """With the round's model stored, drop its updates."""
    results.record_answers(state)
    if not state.settings.is_buffered:
        state.execute(
            "UPDATE federation_assignments SET outcome = 'unused' WHERE run_id = :run_id AND outcome = 'answered'"
        )
    state.execute(
        """UPDATE federation_assignments SET upload = NULL, upload_blob = NULL
           WHERE run_id = :run_id AND round = :number AND outcome != 'answered'"""
    )


def have_evaluated(state: State) -> None:
    """Ask the clients to evaluate the round's model. A run that was stopped meanwhile ends the round without that."""
    present = state.present()
    clients = present or state.all(_SIMULATED)  # a simulation that was interrupted evaluates when it is back
    able = {client.name for client in clients if client.evaluates and state.settings.evaluates(state.number)}
    if able and state.settings.evaluate_on == "round":
        able &= set(state.column(f"SELECT client FROM federation_assignments WHERE {COUNTED}"))
    state.task = "evaluate"
    if able and not state.run.stopped:
        state.enter("collecting" if present else "paused")
        _ask(state, able)
    else:
        _ask(state, ())  # or the ids would show that a secret draw was empty
        _finish(state)


def decide_opening(state: State, present: Collection[str]) -> rules.Opening:
    if state.phase == "paused":
        quorum = min(state.settings.min_updates, state.declared.min_updates)  # so that a revision can free it
        return rules.reopening(quorum, state.number, len(present), set(state.awaited()).difference(present))
    absent = _absentees(state, present) if len(present) < state.settings.clients_per_round else []
    has_waited = state.absent is not None and set(absent).issubset(state.went_without)
    return rules.opening(state.settings, state.number, len(present), absent, has_waited=has_waited)


def _absentees(state: State, present: Collection[str]) -> list[str]:
    """Of the named clients, or else of those that the latest draw had or missed."""
    expected = state.settings.clients or state.went_without + state.column(
        """SELECT client FROM federation_assignments
           WHERE run_id = :run_id AND round = :round AND task = 'train' AND (:draw = 0 OR draw = :draw)""",
        round=state.number - (state.draw == 0),
    )
    return sorted(set(expected).difference(present))


def _gather(state: State, overdue: bool) -> None:
    if state.phase == "gathering":
        revisions.enforce(state)
    present = state.present()
    names = [client.name for client in present]
    when = decide_opening(state, names).when
    if when == "not yet":
        state.set_timer(None)
    elif when == "after a wait" and not overdue:
        if state.due is None:
            state.set_timer(min(state.settings.lease, max(client.period for client in present)))
    elif state.phase == "paused":
        state.enter("collecting")
        take_attendance(state)
    elif state.settings.selects_itself:
        state.enter("selecting")
    elif state.settings.is_buffered:
        open_draw(state, names, names)
        take_attendance(state)
    elif (rate := state.settings.rate) is not None:
        open_draw(state, rules.secret_draw(state.settings.clients or (), rate), names)
        take_attendance(state)
    else:
        open_draw(state, rules.draw(state.settings, state.number, state.draw + 1, names), names)


def _ask(state: State, names: Collection[str]) -> None:
    shared = {"run_id": state.run.id, "round": state.number, "draw": state.draw, "task": state.task}
    # A site sees its assignments' ids. So a secret draw uses up one for every client, or the gaps would give it away.
    everyone = state.settings.clients if state.settings.rate is not None else None
    if (wanted := set(everyone or names)) and (rows := [(name,) for name in sorted(wanted - state.drawn())]):
        state.tx.insert_many(
            "federation_assignments", {**shared, "outcome": "asked", "asked": state.tx.now}, ["client"], rows
        )
    if everyone and (undrawn := set(everyone).difference(names)):
        asked = state.all(f"SELECT id, client FROM federation_assignments WHERE {THIS_DRAW}")
        ids = [row.id for row in asked if row.client in undrawn]
        state.tx.execute("DELETE FROM federation_assignments WHERE id IN :ids", ids=ids)


def _collect(state: State, overdue: bool) -> None:
    if overdue:
        state.execute(f"UPDATE federation_assignments SET outcome = 'late' WHERE {OPEN}")
    if _is_sure_to_wait(state):
        return
    if state.task == "evaluate":
        results.record_answers(state)
        _finish(state)
        return
    updates = state.updates()
    verdict, reason = rules.closing(state.settings, state.number, len(updates), len(state.awaited()))
    if verdict == "count":
        _close(state, updates)
    elif verdict == "draw again":
        _set_back(state, reason)


def _is_sure_to_wait(state: State) -> bool:
    """This settles nearly every answer, without reading the rest of its draw."""
    if not state.column(f"SELECT 1 FROM federation_assignments WHERE {OPEN} LIMIT 1"):
        return False
    if state.task == "evaluate" or not (state.settings.spares or state.settings.is_buffered):
        return True
    stored = state.column("SELECT count(*) FROM federation_assignments WHERE run_id = :run_id AND outcome = 'answered'")
    return bool(stored[0] < state.settings.clients_per_round)


def _close(state: State, updates: list[int]) -> None:
    settings = state.settings
    counted = updates[: settings.clients_per_round] if settings.spares or settings.is_buffered else updates
    state.tx.execute("UPDATE federation_assignments SET outcome = 'counted' WHERE id IN :ids", ids=counted)
    if settings.spares:
        state.execute(f"UPDATE federation_assignments SET outcome = 'spare' WHERE {OPEN}")
    state.enter("aggregating")


def _set_back(state: State, shortfall: str) -> None:
    rows = state.all(f"SELECT client, outcome, error FROM federation_assignments WHERE {THIS_DRAW}")
    outcomes = {row.outcome for row in rows}
    if state.settings.is_buffered and "answered" in outcomes:
        state.setbacks = 0  # the buffer grew, so asking again will fill it
    elif outcomes.intersection(rules.FAULTS):
        state.setbacks += 1
    if state.setbacks >= rules.SETBACKS_ALLOWED:
        causes = {row.client: rules.cause(row.outcome, row.error) for row in rows if row.outcome != "answered"}
        state.failure = storable(rules.failure(shortfall, causes))
    state.enter("gathering")


def _finish(state: State) -> None:
    state.execute(
        "UPDATE federation_rounds SET finished = :now WHERE run_id = :run_id AND number = :number", now=state.tx.now
    )
    results.rank(state)
    state.number += 1
    if state.revised == state.number:
        revisions.come_into_force(state)
    state.task, state.draw, state.setbacks, state.opened = "train", 0, 0, None
    state.enter("gathering")


def carry_on(state: State) -> None:
    if state.rewound and not state.is_done:
        raise Conflict(f"federation {state.run.name!r} is private: {rules.REWOUND}")
    if state.failure is not None and not state.rewound:
        state.failure, state.setbacks = None, 0
    advance(state)


def interrupt(tx: Transaction, event: runs.RunStopped) -> None:
    if event.run.kind == KIND:
        state = State(tx, event.run)
        pause(state)
        state.save()


def resume(tx: Transaction, event: runs.RunResumed) -> None:
    if event.run.kind == KIND:
        carry_on(State(tx, event.run))


def _stamp_interval(period: float) -> float:
    return max(STAMP_SECONDS, STAMP_SHARE * period)


def _timers_to_check(tx: Transaction) -> list[int]:
    rows = tx.all("SELECT run_id, due, period, checked FROM federations WHERE due IS NOT NULL")
    return [row.run_id for row in rows if row.due <= tx.now or tx.now - row.checked > _stamp_interval(row.period)]


def _check_timers(tx: Transaction) -> None:
    """A deadline can be far shorter than a lease, so it keeps a stamp of its own to tell an outage by."""
    for run in runs.lock_all(tx, _timers_to_check(tx)):
        state = State(tx, run)
        if state.due is None or state.period is None or state.checked is None:
            continue
        if tx.now - state.checked > STAMPS_MISSED * _stamp_interval(state.period):
            state.set_timer(state.period)
        state.checked = tx.now
        advance(state, overdue=state.due <= tx.now)


TIMERS = Deadline(lambda tx: bool(_timers_to_check(tx)), _check_timers)
