"""One call of a client's function, from the model that it is given to the answer that is sent."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from covey.client.user_code import describe_error, summarize_error
from covey.core import metrics
from covey.core.blob_store import Buffer
from covey.core.operations import checked_name, storable
from covey.errors import Invalid
from covey.federations import sums
from covey.federations.answers import Evaluate, Evaluation, Round, Train, Update
from covey.federations.codecs import Codec
from covey.federations.numerics.model import Misfit, Model, as_array, thawed
from covey.federations.numerics.uploads import encode_upload
from covey.federations.ops.clients import ERROR_LIMIT, MOST_SAMPLES, Answer, Assignment
from covey.federations.workers.local_state import Kept, LocalState, StateLost
from covey.values.arrays import as_numpy
from covey.values.frozen import Base
from covey.values.kinds import Unsupported

ResultT = TypeVar("ResultT", Update, Evaluation)

log = logging.getLogger("covey")


@dataclass
class Site:
    """What all of a process's attempts share."""

    codec: Codec | None
    base: Base | None
    clip: float | None
    reset: bool
    has_trained: bool = False


class Attempt:
    """Fills in `answer`, and for an update `upload`. An error holds none of the client's values, unless shared."""

    def __init__(self, site: Site, assignment: Assignment, answer: Answer, model: Model, state: LocalState) -> None:
        self.answer = answer
        self.upload: list[Buffer] | None = None
        self._site = site
        self._assignment = assignment
        self._model = model
        self._state = state
        self._kept = Kept()

    def train(self, train: Train, round: Round) -> None:
        site, assignment = self._site, self._assignment
        weights, kept = self._call(train, round, Update).weights, self._kept
        rest, others = site.base.split(weights) if site.base else (weights, {})
        trained = self._model.fit(rest)
        if site.base and not site.has_trained and (name := thawed(site.base, weights)):
            log.warning("train changed the frozen entry %r, and that is dropped; keep the optimizer from it", name)
        site.has_trained = True
        upload, residuals = encode_upload(self._model, trained, site.codec, kept.residuals, site.clip)
        local = {**kept.local, **{name: trained[name] for name in self._model.local if name in trained}}
        if any(kept := Kept(local, residuals, {**kept.others, **others})):
            self._state.save(assignment.id, kept, (assignment.last_stored, assignment.last_counted))
            self.answer.kept = True
        self.upload = upload

    def evaluate(self, evaluate: Evaluate, round: Round) -> None:
        self._call(evaluate, round, Evaluation)

    def give_up(self, error: BaseException, *, share_errors: bool) -> None:
        assignment, answer = self._assignment, self.answer
        where = f"{assignment.task} of {assignment.client!r} in round {assignment.round}"
        if isinstance(error, Misfit):
            answer.outcome, answer.error = "refused", str(error)
            log.warning("the result of %s is refused: %s", where, error)
        elif isinstance(error, StateLost):
            answer.outcome, answer.error = "failed", f"NotFound: {error}"
            log.warning("%s fails: %s (they are looked for in %s)", where, error, self._state.folder)
        else:
            answer.outcome, answer.error = "failed", summarize_error(error) if share_errors else type(error).__name__
            log.warning("%s raised:\n%s", where, describe_error(error))
        answer.error = storable(answer.error, ERROR_LIMIT)

    def _call(self, function: Callable[[Any, Round], ResultT], round: Round, expected: type[ResultT]) -> ResultT:
        # Only fedbuff asks a client whose last update has yet to count, and there it will unless it is refused.
        site, assignment = self._site, self._assignment
        self._kept = self._state.load(assignment.last_stored, must_exist=assignment.has_kept and not site.reset)
        weights = self._model.weights(self._kept.local)
        weights, started = site.base.complete(weights, self._kept.others) if site.base else weights, time.monotonic()
        try:
            result = function(weights, round)
        finally:
            self.answer.seconds = time.monotonic() - started
        if not isinstance(result, expected):
            raise Misfit(f"it is a {type(result).__name__}, not a covey.{expected.__name__}")
        self.answer.samples = _checked_samples(result.samples)
        self.answer.metrics = _checked_metrics(result.metrics)
        self.answer.sums = _checked_sums(result.sums)
        return result


def _checked_samples(samples: Any) -> int:
    try:
        count = metrics.as_number("samples", samples)
    except Invalid:
        raise Misfit(f"its samples are a {type(samples).__name__}, not a number") from None
    if count == 0:
        raise Misfit("it has no samples")
    if not (0 < count <= MOST_SAMPLES and count.is_integer()):
        raise Misfit(f"its samples must be a whole number from 1 to 2**53, not {count:g}")
    return int(count)


def _checked_metrics(reported: Any) -> dict[str, float]:
    problem = Misfit(f"its metrics must be a mapping of up to {metrics.MOST_NAMES} names to single numbers")
    if not isinstance(reported, Mapping):
        raise problem
    try:
        return metrics.make_report(None, reported).values
    except Invalid as error:
        log.warning("%s", error)  # only here, since it quotes the value
        raise problem from None


def _checked_sums(given: Any) -> dict[str, sums.Sum]:
    if not isinstance(given, Mapping) or len(given) > sums.MOST_NAMES:
        raise Misfit(f"its sums must be a mapping of up to {sums.MOST_NAMES:,} names to numbers or arrays")
    checked = {}
    for name, value in given.items():
        try:
            checked_name(name, "a sum's name")
            array = as_array(name, as_numpy(value) if isinstance(value, list | tuple) else value)
        except (Invalid, Unsupported, ValueError):
            raise Misfit(f"its sum {name!r:.80} must have a text for a name, and be a number or an array") from None
        if array.dtype.kind == "c" or array.size > sums.MOST_NUMBERS:
            raise Misfit(f"its sum {name!r} must hold up to {sums.MOST_NUMBERS:,} real numbers")
        dtype = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(array.dtype.kind, np.float64)
        checked[name] = sums.Sum(array.shape, array.astype(dtype).ravel().tolist())
    if problem := sums.problem_with(checked):
        raise Misfit(problem)
    return checked
