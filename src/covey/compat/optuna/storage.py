"""A workspace as an Optuna storage. A study's id is its run's, and a trial's id is its task's."""

import copy
import logging
import threading
import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.exceptions import DuplicatedStudyError, UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial, TrialState

from covey.client.session import Session
from covey.compat.optuna import encoding
from covey.compat.optuna.replica import Replica
from covey.compat.optuna.writing import NO_REASON, Writer
from covey.core.forks import ForkAware
from covey.core.operations import Operation, ReplyT, Request, RequestT, checked_name
from covey.core.runs import Missing
from covey.errors import LeaseLost, NotFound, Stopped
from covey.pools.messages import Outcome
from covey.pools.ops import finish as finish_ops
from covey.studies.ops import optuna as optuna_ops
from covey.studies.ops.declare import Declare
from covey.studies.ops.optuna import Facts
from covey.studies.spec import OPTUNAS
from covey.studies.study import Study

log = logging.getLogger("covey")


class Revoked(UpdateFinishedTrialError):
    """A trial that `optimize` is running has been cancelled, stopped, or given to another process."""


@dataclass
class Hold:
    """This process's claim on a trial."""

    study_id: int
    fence: int
    by_hand: bool  # asked for outside `optimize`
    code: str | None
    error: str = NO_REASON
    is_revoked: bool = False
    own: FrozenTrial | None = None  # saves reading a new trial, while all that it has is what this process drew
    goes_on: Callable[[], bool] | None = None  # whether `optimize` is sure to ask for another trial after it


class Storage(BaseStorage, ForkAware):
    """Every write is committed before it returns, and every read catches up first. Safe to share between threads."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.holds: dict[int, Hold] = {}  # by trial
        self._names: dict[int, str] = {}  # of the studies that it has opened
        self._replicas: dict[int, Replica] = {}
        self._writers: dict[int, Writer] = {}
        self.after_fork_in_child()
        self.watch_forks()

    def __reduce__(self) -> tuple[type["Storage"], tuple[Session], dict[str, Any]]:
        """A trial that is sent to another process can report from there."""
        self.before_fork()
        return Storage, (self.session,), {"holds": dict(self.holds), "_names": dict(self._names)}

    def before_fork(self) -> None:
        for hold in list(self.holds.values()):
            hold.own = hold.goes_on = None

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        self._started: dict[int, int] = {}  # the study of each trial that was started here
        self._ahead: dict[int, int] = {}  # by study, the trial that was started as the one before it ended

    def create_new_study(
        self, directions: Sequence[StudyDirection], study_name: str | None = None, metrics: Sequence[str] = ()
    ) -> int:
        name = checked_name(f"no-name-{uuid.uuid4()}" if study_name is None else study_name, "a study's name")
        numbered = ["objective"] if len(directions) == 1 else [f"objective_{i}" for i in range(len(directions))]
        objectives = [
            {"metric": metric, "direction": direction.name.lower()}
            for metric, direction in zip(metrics or numbered, directions, strict=True)
        ]
        spec = {"objective": objectives, "parameters": {}, "algorithm": OPTUNAS}
        # Looking comes first, so that a worker's token is enough to join a study.
        if self._open(name) is None and self.session.call(optuna_ops.create, Declare(name, spec, detach=False)):
            return self.get_study_id_from_name(name)
        raise DuplicatedStudyError(f"there is a study named {name!r} already")

    def delete_study(self, study_id: int) -> None:
        with self._current(study_id) as replica:
            Study(self.session, replica.name).delete()
            del self._replicas[study_id], self._writers[study_id], self._names[study_id]

    def get_study_id_from_name(self, study_name: str) -> int:
        if (replica := self._open(study_name)) is None:
            raise KeyError(f"there is no study named {study_name!r} in {self.session.backend.url}")
        return replica.id

    def get_study_name_from_id(self, study_id: int) -> str:
        return self._replica(study_id).name

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return self._replica(study_id).directions

    def get_all_studies(self) -> list[FrozenStudy]:
        return [
            FrozenStudy(
                name,
                None,
                self.get_study_user_attrs(study_id),
                self.get_study_system_attrs(study_id),
                study_id,
                directions=self.get_study_directions(study_id),
            )
            for study_id, name in self.session.call(optuna_ops.studies, Request())
        ]

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        with self._current(study_id) as replica:
            return replica.attributes("user")

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        with self._current(study_id) as replica:
            return replica.attributes("system")

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        replica = self._replica(study_id)
        stored = self._attribute(replica, None, "user", key, value)
        self._call(optuna_ops.set_attributes, optuna_ops.SetAttributes(replica.name, study_id, user_attrs=stored))

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        replica = self._replica(study_id)
        stored = self._attribute(replica, None, "system", key, value)
        self._call(optuna_ops.set_attributes, optuna_ops.SetAttributes(replica.name, study_id, system_attrs=stored))

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        with self._current(study_id) as replica:
            trials = list(replica.trials) if states is None else [t for t in replica.trials if t.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial(self, trial_id: int) -> FrozenTrial:
        hold = self.holds.get(trial_id)
        if hold and (own := hold.own):
            trial, is_lent = copy.copy(own), False
            if hold.by_hand:  # any process may tell it
                hold.own = None
        else:
            with self._current(self._replica_of(trial_id).id) as replica:
                trial = copy.copy(replica.trial(trial_id))
                is_lent = trial_id in replica.lent
        # Optuna's `Trial` writes into the one that it is given.
        trial.params, trial.distributions = dict(trial.params), dict(trial.distributions)
        trial.user_attrs, trial.system_attrs = dict(trial.user_attrs), dict(trial.system_attrs)
        trial.intermediate_values = dict(trial.intermediate_values)
        # Optuna tells only a running trial. A late result still counts, and `optimize` outlives a revoked trial.
        if (is_lent and trial.state == TrialState.WAITING) or (hold and not hold.by_hand):
            trial.state = TrialState.RUNNING
        return trial

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        replica = self._replica(study_id)
        if template_trial is None:
            trial_id = self._start(optuna_ops.Start(replica.name, study_id, self.session.lease, True, afresh=True))
            assert trial_id is not None
            return trial_id
        with self._lock:
            whole, unstored = self._writers[study_id].copy(template_trial)
            [trial_id] = self._call(optuna_ops.add, optuna_ops.Add(replica.name, study_id, [whole])) or []
            replica.unstored |= {(trial_id, kind): attrs for kind, attrs in unstored.items() if attrs}
        return trial_id

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: BaseDistribution
    ) -> None:
        replica, facts = self._replica_of(trial_id), Facts()
        if trial_id not in self.holds:
            self.check_trial_is_updatable(trial_id, self.get_trial(trial_id).state)
        with self._lock:
            self._writers[replica.id].draw(facts, param_name, param_value_internal, distribution)
            replica.check(param_name, distribution)
        self._write(trial_id, facts)
        if (hold := self.holds.get(trial_id)) and (own := hold.own):
            own.distributions[param_name] = distribution
            own.params[param_name] = distribution.to_external_repr(param_value_internal)

    def set_trial_intermediate_value(self, trial_id: int, step: int, intermediate_value: float) -> None:
        self._write(trial_id, Facts(curve=[(int(step), float(intermediate_value))]))

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        stored = self._attribute(self._replica_of(trial_id), trial_id, "user", key, value)
        self._write(trial_id, Facts(user_attrs=stored))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        stored = self._attribute(self._replica_of(trial_id), trial_id, "system", key, value)
        with suppress(Revoked):  # samplers write these outside the objective, where nothing would catch it
            self._write(trial_id, Facts(system_attrs=stored))
            if key.startswith("constraints"):
                self.get_trial(trial_id)  # for `set_trial_state_values`

    def set_trial_state_values(self, trial_id: int, state: TrialState, values: Sequence[float] | None = None) -> bool:
        replica, hold = self._replica_of(trial_id), self.holds.get(trial_id)
        if not state.is_finished():
            self.check_trial_is_updatable(trial_id, self.get_trial(trial_id).state)
            request = optuna_ops.Start(replica.name, replica.id, self.session.lease, True, trial_id)
            return state == TrialState.RUNNING and self._start(request) is not None
        # Optuna reads a trial just before it ends it, so the replica's copy is recent.
        is_read = trial_id in replica.numbers and not (hold and hold.own)
        trial = replica.trials[replica.numbers[trial_id]] if is_read else self.get_trial(trial_id)
        finish = optuna_ops.Finish(replica.name, self.session.lease, trial_id, hold.fence if hold else None)
        finish.result = self._writers[replica.id].result(trial, state, values)
        finish.error = hold.error if hold else NO_REASON
        if hold and hold.goes_on and state != TrialState.FAIL:
            finish.goes_on, finish.code = hold.goes_on(), hold.code
        if not (hold and hold.is_revoked):
            with suppress(Revoked), self._refusals(replica, trial_id, hold):
                if started := self._call(optuna_ops.finish, finish):
                    self._ahead[replica.id] = self._hold(started, Hold(replica.id, started.fence, False, finish.code))
        self.holds.pop(trial_id, None)
        return True

    def start(self, study_id: int, *, by_hand: bool, code: str | None) -> int | None:
        """Take the first waiting trial or else a new one, in one step. Raises `Stopped` if the study takes none."""
        if not by_hand and (ahead := self._ahead.pop(study_id, None)) is not None:
            return ahead
        name = self._replica(study_id).name
        return self._start(optuna_ops.Start(name, study_id, self.session.lease, by_hand, code=code))

    def rest(self, study_id: int) -> None:
        """Say that this program wants no more trials for now."""
        name = self._replica(study_id).name
        if (ahead := self._ahead.pop(study_id, None)) is not None:  # it was interrupted between two trials
            unstarted = Outcome(ahead, self.holds.pop(ahead).fence, "unstarted")
            self.session.give_up(finish_ops.finish, finish_ops.Finish(name, [unstarted]))
        self.session.give_up(optuna_ops.rest, optuna_ops.AboutStudy(name, study_id))

    def has_begun(self, name: str) -> bool:
        """Whether any trial of a study has run in this workspace."""
        replica = self._open(name)
        return bool(replica and replica.attempted)

    def has_run_elsewhere(self, trial_id: int) -> bool:
        """Whether the study of a trial that has just started has others that were drawn without this object."""
        hold = self.holds[trial_id]
        if hold.own and hold.own.number + 1 == len(self._started):
            return False
        with self._current(hold.study_id) as replica:
            replica.drawn = {task for task in replica.drawn if task not in self._started}
            return bool(replica.imported or replica.drawn)

    def meet(self, study_id: int, name: str, distribution: BaseDistribution) -> None:
        """Hear of a distribution before a sampler does, in case its choices are objects."""
        with self._lock:
            self._replica(study_id).meet(name, distribution)

    def _open(self, name: str) -> Replica | None:
        with self._lock, suppress(Missing):
            for known in self._replicas.values():
                if known.name == name:
                    with suppress(Missing):
                        known.refresh()
                        return known
            replica = Replica(self.session, name)
            self._replicas[replica.id], self._writers[replica.id] = replica, Writer(self.session, replica)
            self._names[replica.id] = name
            return replica
        return None

    def _replica(self, study_id: int) -> Replica:
        if study_id not in self._replicas:
            name = self._names.get(study_id) or dict(self.session.call(optuna_ops.studies, Request())).get(study_id)
            if name is None or self._open(name) is None or study_id not in self._replicas:
                raise KeyError(f"there is no study with the id {study_id}")
        return self._replicas[study_id]

    def _replica_of(self, trial_id: int) -> Replica:
        if hold := self.holds.get(trial_id):
            return self._replica(hold.study_id)
        if trial_id in self._started:  # even if a restore has taken it, which its replica will say
            return self._replica(self._started[trial_id])
        with self._lock:
            for replica in self._replicas.values():
                if trial_id in replica.numbers:
                    return replica
            for study_id in self._study_ids():
                with suppress(KeyError), self._current(study_id) as replica:
                    if trial_id in replica.numbers:
                        return replica
        raise KeyError(f"there is no trial with the id {trial_id}")

    def _study_ids(self) -> Iterator[int]:
        """Those that it has opened come first, since a token for one run may not list the others."""
        yield from list(self._names)
        yield from dict(self.session.call(optuna_ops.studies, Request()))

    @contextmanager
    def _current(self, study_id: int) -> Iterator[Replica]:
        with self._lock:
            replica = self._replica(study_id)
            try:
                replica.refresh()
            except Missing as missing:
                raise KeyError(str(missing)) from None
            yield replica

    def _call(self, operation: Operation[RequestT, ReplyT], request: RequestT) -> ReplyT:
        try:
            return self.session.call(operation, request, patient=True)
        except NotFound as missing:
            raise KeyError(str(missing)) from None

    def _start(self, request: optuna_ops.Start) -> int | None:
        if (started := self._call(optuna_ops.start, request)) is None:
            return None
        if request.afresh:
            started.blank = None
        return self._hold(started, Hold(request.run_id, started.fence, request.by_hand, request.code))

    def _hold(self, started: optuna_ops.Started, hold: Hold) -> int:
        self._started[started.task] = hold.study_id
        self.holds[started.task] = hold
        if started.blank:
            number, start = started.blank
            hold.own = FrozenTrial(
                number, TrialState.RUNNING, None, encoding.moment(start), None, {}, {}, {}, {}, {}, started.task
            )
        return started.task

    def _write(self, trial_id: int, facts: Facts) -> None:
        replica, hold = self._replica_of(trial_id), self.holds.get(trial_id)
        if hold and not facts.draws:
            hold.own = None
        request = optuna_ops.Write(replica.name, self.session.lease, trial_id, hold.fence if hold else None, facts)
        with self._refusals(replica, trial_id, hold):
            self._call(optuna_ops.write, request)

    @contextmanager
    def _refusals(self, replica: Replica, trial_id: int, hold: Hold | None) -> Iterator[None]:
        try:
            yield
        except KeyError:
            with self._current(replica.id):
                replica.trial(trial_id)  # which says so if a restore is the cause
            raise
        except (LeaseLost, Stopped) as refusal:
            if hold and not hold.by_hand:
                if not hold.is_revoked:
                    log.warning("%s: this attempt will not count: %s", replica.name, refusal)
                hold.is_revoked = True
                raise Revoked(str(refusal)) from None
            if isinstance(refusal, Stopped):
                raise
            raise UpdateFinishedTrialError(str(refusal)) from None

    def _attribute(self, replica: Replica, trial_id: int | None, kind: str, key: str, value: Any) -> dict[str, Any]:
        with self._lock:
            stored, unstored = self._writers[replica.id].attributes({key: value}, kind)
            replica.unstored.get((trial_id, kind), {}).pop(key, None)
            if unstored:
                replica.unstored[trial_id, kind] |= unstored
        return stored
