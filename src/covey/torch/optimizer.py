"""Steps the tables of embeddings when told to, as a PyTorch optimizer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import torch
from torch import distributed

from covey.clusters.numerics.optimizers import checked_rate
from covey.errors import Error, Invalid
from covey.torch.embedding import Embedding, Gradients, accumulate, require_finite
from covey.torch.gradients import Rows


class Optimizer(torch.optim.Optimizer):
    """Makes embeddings step when `step` is called, and no longer during a backward pass.

    Their gradients accumulate until `zero_grad`, and `GradScaler`, clipping and schedulers treat them as any others.
    The method and its state are each table's own, and stay on the shards.

    Args:
        embeddings: Embeddings, or a model that holds them, or groups such as `{"params": [embedding], "lr": 0.1}`.
        lr: By default each embedding's, or else its table's. Those with the same rate share a parameter group.
        average: True averages the gradients over the ranks of `torch.distributed`, or give a process group. The
            ranks then make one step together, and each of their backward passes must reach one of these embeddings.

    Raises:
        Invalid: There is no embedding to train, or `average` is set and there is no process group.

    Example:
        >>> import torch
        >>> cluster = covey.connect().cluster("words")
        >>> cluster.start()
        >>> embedding = covey.torch.Embedding(cluster.table("vectors", shape=(1000, 2), optimizer="sgd"))
        >>> optimizer = covey.torch.Optimizer([embedding], lr=0.5)
        >>> embedding(torch.tensor([7, 7])).sum().backward()
        >>> optimizer.step()
        >>> embedding.table.pull(7).tolist()
        [-1.0, -1.0]
        >>> cluster.stop()
    """

    def __init__(
        self,
        embeddings: torch.nn.Module | Iterable[torch.nn.Module] | Iterable[dict[str, Any]],
        lr: float | None = None,
        *,
        average: "bool | distributed.ProcessGroup" = False,
    ) -> None:
        if average is not False:
            if not (distributed.is_available() and distributed.is_initialized()):
                raise Invalid("average needs a process group: call member.init_torch() or init_process_group() first")
            if not isinstance(average, bool | distributed.ProcessGroup):
                raise Invalid(f"average is True, False or a process group, not {average!r:.80}")
        self._average = average
        groups: list[Any] = _listed(embeddings)
        if not (groups and all(isinstance(each, dict) for each in groups)):
            found = _embeddings_in(groups)
            rates = dict.fromkeys(_rate(each, lr) for each in found)
            groups = [{"params": [each for each in found if _rate(each, lr) == rate], "lr": rate} for rate in rates]
        self._lr = lr
        super().__init__(groups, {"lr": lr})
        self.defaults["lr"] = self.param_groups[0]["lr"]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_average": self._average, "_lr": self._lr}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._take_over()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Train more embeddings. The `param_group` has them as its `params`, and may have an `lr`."""
        embeddings = _embeddings_in(param_group.get("params"))
        if twice := [each for each, _ in self._embeddings() if each in embeddings]:
            raise Invalid(f"{twice[0]} is in more than one parameter group")
        if unused := sorted(param_group.keys() & {"betas", "eps", "lr_decay", "momentum", "weight_decay"}):
            raise Invalid(f"only lr can be set here, not {unused[0]}; the rest belongs to the table's optimizer")
        rate, *others = {_rate(each, param_group.get("lr", self._lr)) for each in embeddings}
        if others:
            raise Invalid("the tables of a parameter group have different learning rates, so give it an lr")
        super().add_param_group(param_group | {"params": list(map(_Handle, embeddings)), "lr": rate})
        self._take_over()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one step of each table that has a gradient. A `closure` is called first, and its result returned.

        Raises:
            Invalid: A gradient is not finite. No table was changed.
            Stopped, Timeout: As in `Table.step`.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if self._average is False:
            self._write()
            return loss
        self._from_all_ranks("step", None)  # so nobody is still reading the old rows
        failure = None
        if distributed.get_rank(self._group) == 0:
            try:
                self._write()
            except Error as error:
                failure = error
        if failure := self._from_all_ranks("step", failure)[0]:
            raise failure
        return loss

    @property
    def _group(self) -> "distributed.ProcessGroup | None":
        return None if isinstance(self._average, bool) else self._average

    def _embeddings(self) -> Iterator[tuple[Embedding, dict[str, Any]]]:
        return ((handle.embedding, group) for group in self.param_groups for handle in group["params"])

    def _take_over(self) -> None:
        for embedding, _ in self._embeddings():
            embedding._receiver = accumulate if self._average is False else self._accumulate_mean

    def _write(self) -> None:
        gradients = {each: rows for each, _ in self._embeddings() if (rows := each._stand_in.rows()) is not None}
        rates = {each: checked_rate(group["lr"]) for each, group in self._embeddings()}
        require_finite(gradients)
        for embedding in gradients:
            embedding._parameters.before_step()
        for embedding, rows in gradients.items():
            embedding.table.step(rows.ids, rows.values, rates[embedding], embedding.timeout)

    def _accumulate_mean(self, gradients: Gradients) -> None:
        """As a pass ends, like `DistributedDataParallel`, so that every rank sees the same norm and overflow."""
        embeddings = [each for each, _ in self._embeddings()]
        own = [_to_send(gradients[each]) if each in gradients else None for each in embeddings]
        by_rank = self._from_all_ranks("backward", own)
        for embedding, sent in zip(embeddings, zip(*by_rank, strict=True), strict=True):
            if parts := [Rows(*map(torch.from_numpy, each)) for each in sent if each is not None]:
                ids, values = Rows.joined(parts)
                accumulate({embedding: Rows(ids, values / len(by_rank))})
                embedding._parameters.after_pass()  # also where only other ranks used it

    def _from_all_ranks(self, stage: str, own: object) -> list[Any]:
        gathered: list[Any] = [None] * distributed.get_world_size(self._group)
        distributed.all_gather_object(gathered, (stage, own), self._group)
        if any(theirs != stage for theirs, _ in gathered):
            raise Invalid(
                "one rank is stepping while another is in a backward pass; with average, each pass must reach an "
                "embedding on every rank, if only by a look-up of no ids"
            )
        return [each for _, each in gathered]


class _Handle(torch.nn.Parameter):
    """An embedding's lasting place in `param_groups`."""

    embedding: Embedding
    __deepcopy__ = None  # type: ignore[assignment]  # a copy is made as a pickle is

    def __new__(cls, embedding: Embedding) -> Self:
        handle: Self = super().__new__(cls, torch.zeros(0, device="cpu"), requires_grad=False)
        handle.embedding = embedding
        return handle

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _Handle, (self.embedding,)

    @property
    def grad(self) -> torch.Tensor | None:
        return self.embedding._stand_in.grad

    @grad.setter
    def grad(self, values: torch.Tensor | None) -> None:
        self.embedding._stand_in.grad = values


def _listed(given: Any) -> list[Any]:
    is_several = isinstance(given, Iterable) and not isinstance(given, torch.nn.Module | torch.Tensor | dict | str)
    return list(given) if is_several else [given]


def _embeddings_in(given: Any) -> list[Embedding]:
    found: list[Embedding] = []
    for module in _listed(given):
        if not isinstance(module, torch.nn.Module):
            raise Invalid(f"an Optimizer takes embeddings or a model that holds them, not a {type(module).__name__}")
        if isinstance(module, Embedding) and module.table._spec.optimizer is None:
            raise Invalid(f"table {module.table.name!r} has no optimizer; create it with optimizer='adagrad', say")
        found += [each for each in module.modules() if isinstance(each, Embedding) and each.table._spec.optimizer]
    if not found:
        raise Invalid("an Optimizer needs a covey.torch.Embedding whose table has an optimizer, and was given none")
    return list(dict.fromkeys(found))


def _rate(embedding: Embedding, given: float | None) -> float | None:
    rates = given, embedding.lr, embedding.table._spec.optimizer and embedding.table._spec.optimizer.lr
    return checked_rate(next(rate for rate in rates if rate is not None))


def _to_send(rows: Rows) -> list[Any]:
    """Arrays pickle several times faster than tensors."""
    return [each.numpy() for each in rows.summed()]
