"""Tells the workspace of a spec, or of a trial that the user gives, after the checks that only a client can make."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from covey.client.notices import notify
from covey.client.session import Session
from covey.core.metrics import make_report
from covey.core.runs import Missing
from covey.core.settings import changeable, plain
from covey.errors import Conflict, Denied, Invalid
from covey.studies import revising
from covey.studies.algorithms.base import Algorithm, Suggestion
from covey.studies.algorithms.samplers import GivenSampler
from covey.studies.ops import curate as curate_ops
from covey.studies.ops import declare as declare_ops
from covey.studies.ops.scoring import Result
from covey.studies.parameters import Parameter, Range, identity
from covey.studies.records import TrialRecord
from covey.studies.space import Params, Space, is_finite
from covey.studies.spec import Spec
from covey.studies.workers.advisor import algorithm_for, proposal_for
from covey.studies.workers.blueprint import Blueprint
from covey.studies.workers.replica import look_at, read_specs

log = logging.getLogger("covey")


def declare(session: Session, blueprint: Blueprint, detach: bool | None, *, revise: bool) -> None:
    """A spec that changes nothing is not sent, so that a worker's token is enough to join a study."""
    name = str(blueprint.spec.name)
    try:
        view, old = look_at(session, name)
    except Missing:
        session.call(declare_ops.declare, _request(blueprint, detach, 0 if revise else None))
        return
    try:
        new = revising.redeclared(name, old, blueprint.spec, blueprint.written, revise=revise)
    except Conflict:
        if revise or not _is_earlier(session, blueprint):
            raise
        if detach and not view.detached:
            session.call(declare_ops.declare, _request(blueprint, detach))
        return
    for key in ("command", "function", "algorithm", "early_stopping", "constraints"):
        if key not in blueprint.written and getattr(new, key) != getattr(blueprint.spec, key):
            log.warning("study %r keeps its %s, which this spec leaves out", name, key)
    if changes := revising.changes(old, new):
        session.call(declare_ops.declare, _request(blueprint.revising(old), detach, view.spec_revision))
        log.warning("study %r goes on with its trials, revised: %s", name, revising.listed(changes))
        notify(session, name)
    elif msgspec.structs.replace(new, folder=old.folder) != old or (detach and not view.detached):
        session.call(declare_ops.declare, _request(blueprint, detach))
        notify(session, name)
    elif new.folder != old.folder:
        with suppress(Denied):
            session.call(declare_ops.declare, _request(blueprint, detach))


def _request(blueprint: Blueprint, detach: bool | None, revises: int | None = None) -> declare_ops.Declare:
    sent = {"name", *blueprint.written, *changeable(Spec)}
    mapping = blueprint.spec.to_mapping()
    if revises:  # Left out, the seed would be kept.
        mapping["seed"] = blueprint.spec.seed
    fields = {key: value for key, value in mapping.items() if key in sent}
    request = declare_ops.Declare(str(blueprint.spec.name), fields, blueprint.points, detach, revises)
    if revises is not None and blueprint.points is not None:
        request.covers = msgspec.to_builtins(dict(blueprint.algorithm.covers or {}))
    return request


def _is_earlier(session: Session, blueprint: Blueprint) -> bool:
    """Whether it is the spec of an earlier revision. If so, this says that the latest holds."""
    name = str(blueprint.spec.name)
    specs = read_specs(session, name)
    if (index := revising.matching(name, specs, blueprint.spec, blueprint.written, revise=False)) is None:
        return False
    log.warning(
        "this spec is revision %d of study %r, which is at revision %d, so that one is followed: %s. "
        "To go back, use `covey tune --revise` or revise=True",
        *(index + 1, name, len(specs), revising.listed(revising.changes(specs[index], specs[-1]))),
    )
    return True


def add(session: Session, name: str, given: object | None, params: object, metrics: object) -> int:
    """`given` is the algorithm's class or sampler, if the spec held an object."""
    if not isinstance(params, Mapping) or not isinstance(metrics, Mapping):
        raise Invalid("add takes two mappings, of parameters and of metrics, as in add({'lr': 0.1}, {'loss': 0.3})")
    view, spec = look_at(session, name)
    result = Result(make_report(None, metrics).values)
    point = plain(params, "params") if spec.is_optunas else _as_point(spec.space, plain(params, "params"))
    for metric in spec.constraints.keys() - result.metrics.keys():
        log.warning("the trial has no value for the constraint on %r, so it cannot be best", metric)
    algorithm = None
    with suppress(Invalid):  # It may be an object that this process does not have.
        algorithm = algorithm_for(name, spec, view.seed, given)
    if isinstance(algorithm, GivenSampler) and all(each.metric in result.metrics for each in spec.objective):
        result.violations = algorithm.violations(TrialRecord(0, "done", point, metrics=result.metrics))
    return session.call(curate_ops.add, curate_ops.Add(name, point, result, _is_extra(point, algorithm)))


def enqueue(session: Session, name: str, given: object | None, params: object) -> int:
    if not isinstance(params, Mapping):
        raise Invalid(f"enqueue takes a mapping of parameters, not {params!r:.80}")
    view, spec = look_at(session, name)
    algorithm = algorithm_for(name, spec, view.seed, given)
    search, label = algorithm.search, identity(plain(params, "params"))
    point = search.space.accept(params, fill=lambda name, each: each.from_unit(search.unit(label, name)))
    proposal = proposal_for(algorithm, Suggestion(point, budget=algorithm.full_budget))
    return session.call(declare_ops.enqueue, declare_ops.Enqueue(name, proposal, _is_extra(point, algorithm)))


def _is_extra(point: Params, algorithm: Algorithm | None) -> bool:
    """Whether it is none of the points that the algorithm would come to by itself."""
    return algorithm is None or algorithm.covers is None or not algorithm.covers.has(point)


def _as_point(space: Space, given: Params) -> Params:
    """As `Space.accept`, but a value may lie outside, since that is how the trial ran."""

    def choose(name: str, parameter: Parameter) -> Any:
        if name not in given:
            raise Invalid(f"the parameter {name!r} has no value")
        try:
            return parameter.accept(given[name])
        except ValueError as problem:
            if isinstance(parameter, Range) and not is_finite(given[name]):
                raise Invalid(f"the value {given[name]!r} for {name!r} {problem}") from None
            log.warning("the value %r for %r %s; it is recorded as it is", given[name], name, problem)
            return given[name]

    space.refuse_unknown(given)
    return space.build(choose)
