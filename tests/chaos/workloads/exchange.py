"""Two actors and two learners. Each version's `meta` lists the items that its batch consumed."""

import time
from contextlib import suppress

import numpy as np

import covey
from tests.chaos.records import acknowledge, intend, note, until_wound_down
from tests.chaos.workloads.common import await_true, new_mark, payload, repeated, toil

RUN = "exchange"


def create(ws):
    ws.exchange(RUN, capacity=40, keep=10_000).publish(_weights(1), meta={"mark": 1, "items": []})


def clients(has_server):
    return {actor: 2, learner: 2}


def actor(ws, number):
    exchange = ws.exchange(RUN)
    for _ in until_wound_down():
        began, policy = time.time(), exchange.policy()
        note(RUN, "played", version=policy.version, mark=policy.meta["mark"], is_whole=_is_whole(policy))
        toil(0.15)
        marks = [new_mark() for _ in range(3)]
        intend(RUN, "submitting", marks=marks)
        if exchange.submit([(mark, payload(mark)) for mark in marks], policy.version):
            acknowledge(RUN, "submitted", len(marks), marks=marks)
        else:  # which only a restore that undid the version excuses
            note(RUN, "dropped", since=began, marks=marks)


def learner(ws, number):
    exchange = ws.exchange(RUN)
    with suppress(covey.Stopped):
        while True:
            mark = new_mark()
            try:
                with exchange.drain(max_items=8) as batch:  # not a multiple of 3, so submissions are split
                    items = [item if data == payload(item) else "damaged" for item, data in batch]
                    toil(0.15)
                    version = batch.commit(_weights(mark), checkpoint=mark, meta={"mark": mark, "items": items})
                    acknowledge(RUN, version=version, mark=mark)
            except covey.LeaseLost:
                note(RUN, "refused", mark=mark)


def _weights(mark):
    return {"w": np.frombuffer(payload(mark), np.uint8)}


def _is_whole(policy):
    return policy.weights["w"].tobytes() == payload(policy.meta["mark"])


PRODUCERS = [actor]


def finish(ws, timeout):
    stop_when_drained(ws.exchange(RUN), timeout)


def stop_when_drained(exchange, timeout):
    await_true(lambda: not any(map(exchange.status().counts.get, ["buffered", "held"])), timeout, "the last items")
    exchange.stop()


def check(ws, notes):
    exchange = ws.exchange(RUN)
    counts = exchange.status().counts
    versions = {number: exchange.get(number) for number in range(1, counts["version"] + 1)}
    marks = {number: policy.meta["mark"] for number, policy in versions.items()}
    for each in notes["acknowledged"] + notes["played"]:
        if marks.get(each.version) != each.mark:
            yield f"lost: version {each.version} is not the one that was published or played with"
    if not all(map(_is_whole, versions.values())) or not all(each.is_whole for each in notes["played"]):
        yield "lost: some weights are damaged, or belong to another version"
    if exchange.restore() != marks[counts["version"]]:
        yield "lost: the checkpoint is not the last version's"
    for mark in {each.mark for each in notes["refused"]}.intersection(marks.values()):
        yield f"twice: commit {mark} was refused, and yet published"
    consumed = [item for policy in versions.values() for item in policy.meta["items"]]
    for item in repeated(consumed):
        yield f"twice: item {item} was consumed more than once"
    for each in notes["dropped"]:
        yield f"lost: the items {each.marks} were dropped"
    if not counts["submitted"] - counts["dropped"] == counts["consumed"] == len(consumed):
        yield f"lost: the learners consumed {len(consumed)} items, and the counts are {counts}"
    left = set(consumed)
    acknowledged = {each.marks[0] for each in notes["submitted"]}
    for each in notes["submitting"]:
        found = left.intersection(each.marks)
        if len(found) < len(each.marks) and (found or each.marks[0] in acknowledged):
            yield f"lost: only {len(found)} of the items {each.marks} were consumed"
        left -= found
    if left:
        yield f"lost: items were consumed that nobody submitted: {left}"
