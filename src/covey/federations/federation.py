"""A federation, as the user holds it. NumPy is imported only by the methods that need it."""

import os
import socket
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias, TypedDict, Unpack

import msgspec

from covey import values
from covey.client.handle import RunHandle
from covey.client.notices import notify
from covey.client.value_store import ValueStore, export, naming_loss
from covey.core import runs
from covey.core.loops import paged
from covey.core.operations import checked_name
from covey.core.runs import Status
from covey.core.settings import checked, checked_choice, checked_count, omissible
from covey.errors import Error, Invalid
from covey.federations import sums
from covey.federations.answers import Evaluate, EvaluateCentrally, Train, Weights
from covey.federations.ops import read as read_ops
from covey.federations.ops.state import KIND
from covey.federations.ops.steps import Drive
from covey.federations.reading import ClientRecord, RoundRecord
from covey.federations.settings import Settings
from covey.federations.strategies import Strategy
from covey.federations.workers import background
from covey.storage.folder import Folder

if TYPE_CHECKING:
    from covey.federations.codecs import Codec
    from covey.federations.workers.client import MakeClient, Manner
    from covey.federations.workers.driver import UserCode

StrategyName: TypeAlias = Literal[
    "fedavg", "equal", "fedprox", "fedavgm", "fedadam", "fedyogi", "median", "trimmed_mean", "fedbuff"
]
CompressionName: TypeAlias = Literal["fp16", "int8", "topk"]


class Options(TypedDict, total=False):
    """The rarer settings of `Federation.start`, which explains them."""

    evaluate_on: Literal["round", "all"]
    evaluate_by: Literal["samples", "equal"]
    local: Iterable[str]
    averaged: Iterable[str]
    keep: int | None
    privacy: Mapping[str, float | None] | None
    best: Mapping[str, Any] | None
    frozen: Iterable[str] | None
    max_norm: float | None
    max_samples: int | None


class Federation(RunHandle):
    """Rounds of training on clients that keep their data."""

    kind = KIND

    @omissible(Settings)
    def start(
        self,
        weights: Weights | None = None,
        rounds: SupportsIndex = 50,
        clients_per_round: SupportsIndex | None = None,
        clients: Iterable[str] | None = None,
        min_updates: SupportsIndex | None = None,
        deadline: float | None = None,
        strategy: StrategyName | Mapping[str, Any] | Strategy = "fedavg",
        spares: SupportsIndex = 0,
        evaluate_every: int | None = 1,
        compression: "CompressionName | Mapping[str, Any] | Codec | None" = None,
        config: Mapping[Any, Any] | None = None,
        seed: SupportsIndex = 0,
        *,
        revise: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Create the federation, or carry on with it, and return at once.

        A server drives it from here on. In a folder workspace `wait` or `simulate` does.

        Args:
            weights: The initial model, as a mapping of arrays or tensors. An existing federation keeps its own, and
                needs none.
            rounds: A total, so a larger one extends a finished run.
            clients_per_round: How many are drawn. By default it is all of `clients`, or else 10.
            clients: The only names that may be drawn.
            min_updates: The quorum of a round, by default over half of `clients_per_round`.
            deadline: The seconds for training, and again for evaluating. Without one, a client that hangs holds up its
                round.
            strategy: How updates are combined: a name, or a mapping of `name` and settings.
            spares: How many more clients to draw. The round then closes at `clients_per_round` updates.
            evaluate_every: The rounds between evaluations. 0 or None means never.
            compression: How updates are made smaller: a name, or a mapping of `name` and settings.
            config: What the clients' functions find in `round.config`.
            seed: For the draws.
            evaluate_on: Whether the "round"'s clients evaluate (the default), or "all".
            evaluate_by: Whether their metrics are weighted by "samples" (the default), or are "equal".
            local: Patterns of entries, such as "head.*", that each client keeps and never sends.
            averaged: Patterns of entries that no server optimizer or codec touches.
            keep: How many of the latest global models are kept beside the initial one. By default all are.
            revise: Whether `config`, `clients`, `clients_per_round` and `min_updates` may change, from the next round.
            privacy: Differential privacy for each client: a mapping of `clip`, `noise`, `delta`, and perhaps
                `max_epsilon` and `rate`.
            best: Which model `weights("best")` keeps: a mapping of `metric`, `direction` and perhaps `patience`.
            frozen: Patterns of entries that never change. They are stored once, and never uploaded.
            max_norm: The longest that one client's change may be. A longer one is scaled down.
            max_samples: The most samples that one client's answer counts for.

        Raises:
            Conflict: It exists with other settings. Only `rounds`, `deadline`, `evaluate_every` and `keep` may change,
                and what `revise` allows. Or it has `privacy`, and was restored from a backup.
            NotFound: It is new, and has no `weights`.
            Invalid: The settings contradict each other, or hold a `Strategy` or `Codec` object, which needs `run`.

        Example:
            >>> import numpy as np
            >>> def train(weights, round):
            ...     return covey.Update({"w": weights["w"] + 1}, samples=100)
            >>> fed = covey.connect().federation("sites")
            >>> fed.start({"w": np.zeros(2)}, rounds=3, clients_per_round=2)
            >>> fed.simulate(lambda index: (train, None), clients=2).state
            'done'
            >>> fed.weights()["w"].tolist()
            [3.0, 3.0]
        """
        self._start(locals(), None)

    @omissible(Settings)
    def run(
        self,
        weights: Weights | None = None,
        rounds: SupportsIndex = 50,
        clients_per_round: SupportsIndex | None = None,
        clients: Iterable[str] | None = None,
        min_updates: SupportsIndex | None = None,
        deadline: float | None = None,
        strategy: StrategyName | Mapping[str, Any] | Strategy = "fedavg",
        spares: SupportsIndex = 0,
        evaluate_every: int | None = 1,
        compression: "CompressionName | Mapping[str, Any] | Codec | None" = None,
        config: Mapping[Any, Any] | None = None,
        seed: SupportsIndex = 0,
        evaluate: EvaluateCentrally | None = None,
        *,
        simulate: "MakeClient | None" = None,
        simulated: SupportsIndex | None = None,
        processes: SupportsIndex = 1,
        revise: bool = False,
        **options: Unpack[Options],
    ) -> Status:
        """As `start`, and then drive the federation to its end in this process. Returns its last status.

        Args:
            weights, rounds, clients_per_round, clients, min_updates, deadline, spares, config, seed: As in `start`.
            evaluate_every, evaluate_on, evaluate_by, local, averaged, keep, revise: Likewise.
            privacy, best, frozen, max_norm, max_samples: Likewise.
            strategy, compression: Likewise, or your own `Strategy` and `Codec`.
            evaluate: `evaluate(weights, round)` judges each new global model here, and returns metrics.
            simulate: A `make_client`, with which this call also plays the clients, as the method `simulate` does.
            simulated: How many clients it plays, by default just enough.
            processes: How many processes play them.

        Raises:
            Conflict: As in `start`.
            Invalid: The settings contradict each other, or `simulated` or `processes` came without `simulate`.
        """
        from covey.federations.codecs import Codec
        from covey.federations.workers.client import Manner
        from covey.federations.workers.driver import UserCode

        _check_function("evaluate", evaluate, optional=True)
        _check_function("simulate", simulate, optional=True)
        if simulate is None and (simulated is not None or processes != 1):
            raise Invalid("simulated and processes need simulate=make_client")
        simulated = None if simulated is None else checked_count("simulated", simulated)
        processes = checked_count("processes", processes)
        codec = compression if isinstance(compression, Codec) else None
        code = UserCode(strategy if isinstance(strategy, Strategy) else None, codec, evaluate)
        request, settings = self._start(locals(), code)
        if simulate is not None:
            count = simulated or len(settings.clients or ()) or settings.clients_per_round + settings.spares
            with self._driving(request, code):
                self._simulate(simulate, count, processes, Manner(code.codec))
        elif request.has_code or self._has_no_server:
            with self._showing_progress():
                background.drive(self._session, request, code)
        else:
            self.wait()
        return self._final_status()

    def wait(self, timeout: float | None = None) -> Status:
        """Block until the run is done, failed or stopped, and return that status. In a folder this also drives it.

        Raises `Timeout` if that takes more than `timeout` seconds.
        """
        with self._driving(Drive(self.name)):
            return super().wait(timeout)

    def join(
        self,
        train: Train,
        evaluate: Evaluate | None = None,
        name: str | None = None,
        until: Literal["done", "forever"] = "done",
        share_errors: bool = False,
        *,
        codec: "Codec | None" = None,
        reset: bool = False,
    ) -> None:
        """Be a client of the federation, which need not exist yet.

        Args:
            train: `train(weights, round)` returns an `Update`.
            evaluate: `evaluate(weights, round)` returns an `Evaluation`.
            name: This client's, by default the host's. A later process under the same name takes over.
            until: With "done" it returns once the run is done, failed or stopped. With "forever" it goes on until it is
                interrupted.
            share_errors: Whether to send the text of what the functions raise. Otherwise only its type is sent.
            codec: An instance of the `Codec` that the federation runs with, if that is your own.
            reset: Whether to begin anew if the `local` entries and residuals that this client kept are not on this
                disk. Otherwise it fails each round.

        Raises:
            Invalid: `train` or `evaluate` is not a function, or `codec` is not the federation's.
        """
        from covey.federations.workers.client import Manner, join

        _check_function("train", train)
        _check_function("evaluate", evaluate, optional=True)
        checked_choice("until", until, ("done", "forever"))
        name = checked_name(socket.gethostname() if name is None else name, "a client's name")
        join(self._session, self.name, name, (train, evaluate), until, Manner(codec, share_errors, reset))

    def simulate(
        self,
        make_client: "MakeClient",
        clients: SupportsIndex = 100,
        processes: SupportsIndex = 1,
        *,
        codec: "Codec | None" = None,
        share_errors: bool = False,
        reset: bool = False,
    ) -> Status:
        """Play many clients until the run ends, and return its last status.

        Args:
            make_client: `make_client(index)` gives a client's `(train, evaluate)`. It is called in that client's
                process, when it is first drawn.
            clients: How many to play.
            processes: With 1 they run in this process. Otherwise they are spread over so many new ones.
            codec, share_errors, reset: As in `join`, whose errors it raises too.
        """
        from covey.federations.workers.client import Manner

        _check_function("make_client", make_client)
        clients, processes = checked_count("clients", clients), checked_count("processes", processes)
        with self._driving(Drive(self.name)):
            self._simulate(make_client, clients, processes, Manner(codec, share_errors, reset))
        return self._final_status()

    def weights(self, round: SupportsIndex | Literal["best"] | None = None) -> dict[Any, Any]:
        """The global model after a round.

        Args:
            round: By default the latest. Round 0 is the initial model, and "best" is as the setting `best` finds.

        Raises:
            NotFound: That round has not finished, or its model is no longer kept.
        """
        from covey.federations.workers.models import weights_of

        with self._model(round) as (store, whole):
            return weights_of(store, whole)

    def personal(self, name: str) -> dict[Any, Any]:
        """At a site: the latest global model, with the `local` entries that the client `name` has kept on this disk.

        Raises `NotFound` if there is no such client, or if what it kept lies elsewhere.
        """
        from covey.federations.workers.local_state import LocalState
        from covey.federations.workers.models import weights_of

        own = self._session.call(read_ops.personal, checked(read_ops.Personal, run=self.name, client=name))
        kept = LocalState(self._session, own.key, name).load(own.last_stored, must_exist=own.has_kept)
        with self._model(None) as (store, whole):
            return weights_of(store, whole, kept)

    def export(self, path: str | os.PathLike[str], round: SupportsIndex | Literal["best"] | None = None) -> int:
        """Write a global model to `path` as a safetensors file, and return its round's number.

        `round` and the errors are as in `weights`.
        """
        from covey.federations.workers.models import file_of

        with self._model(round) as (store, whole):
            export(store, file_of(store, whole), path)
        return whole.number

    def rounds(self) -> list[RoundRecord]:
        """The finished rounds, in order."""

        def fetch(after: int) -> list[read_ops.SentRound]:
            return self._session.call(read_ops.rounds, read_ops.Rounds(self.name, after))

        return list(map(self._record, paged(fetch, 0, lambda after, page: after + len(page))))

    def history(self, client: str | None = None, round: SupportsIndex | None = None) -> list[ClientRecord]:
        """Everything that clients were asked to do, and what came of it, oldest first.

        Args:
            client: Only the records of the client with this name.
            round: Only those of this round.
        """
        request = checked(read_ops.History, run=self.name, client=client, round=round)

        def fetch(after: int) -> list[ClientRecord]:
            return self._session.call(read_ops.history, msgspec.structs.replace(request, after=after))

        return list(paged(fetch, request.after, lambda _, page: page[-1].id))

    @property
    def _has_no_server(self) -> bool:
        return isinstance(self._session.backend, Folder)

    @contextmanager
    def _model(self, round: object) -> Iterator[tuple[ValueStore, read_ops.Whole]]:
        whole = self._session.call(read_ops.whole, checked(read_ops.Model, run=self.name, round=round))
        with naming_loss(f"the model of round {whole.number} of {self.name!r}"):
            yield ValueStore(self._session, self.name), whole

    def _record(self, sent: read_ops.SentRound) -> RoundRecord:
        fields = {name: getattr(sent, name) for name in RoundRecord.__struct_fields__}
        fields["sums"] = {name: sums.for_user(total) for name, total in sums.decode(sent.stored_sums).items()}
        try:
            fields["config"] = values.decode(sent.stored_config, allow_pickle=self._session.allow_pickle)
        except Error as error:  # such as a pickle that this reader may not open, which is no reason to hide the rest
            fields["config"] = {"unreadable": str(error)}
        return RoundRecord(**fields)

    def _start(self, arguments: dict[str, Any], code: "UserCode | None") -> tuple[Drive, Settings]:
        from covey.federations.workers.declaring import Declaration

        return Declaration(self._session, self.name, arguments, code).make()

    def _simulate(self, make_client: "MakeClient", clients: int, processes: int, manner: "Manner") -> None:
        from covey.federations.workers.client import simulate

        with self._showing_progress():
            simulate(self._session, self.name, make_client, clients, processes, manner)

    def _driving(self, request: Drive, code: "UserCode | None" = None) -> AbstractContextManager[None]:
        if request.has_code or self._has_no_server:
            return background.beside(partial(background.drive_until, self._session, request, code))
        return nullcontext()

    def _final_status(self) -> Status:
        status = self._session.call(runs.status, runs.Named(self.name, KIND), patient=True)
        if status.notices:
            notify(self._session, self.name)  # to log those that came up on the way
        return status

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        def show(stop: threading.Event) -> None:
            with self._progress_bar() as update:
                while not stop.wait(0.5):
                    with suppress(Error):  # the work itself reports what is wrong
                        update(f"{self.name!r}: {self.status().reason}")

        with background.beside(show) if sys.stderr.isatty() else nullcontext():
            yield


def _check_function(name: str, given: object, *, optional: bool = False) -> None:
    if not (callable(given) or (optional and given is None)):
        raise Invalid(f"{name} must be a function, not {given!r:.80}")
