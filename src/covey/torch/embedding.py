"""A cluster's table as a module of a model."""

import copy
import gc
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch

from covey.client.session import checked_timeout
from covey.clusters.table import Table
from covey.errors import Invalid
from covey.torch.gradients import BackwardPass, Rows, StandIn
from covey.torch.parameters import Parameters

Gradients = Mapping["Embedding", Rows]


class Embedding(torch.nn.Module):
    """Looks rows up in a table, which an `Optimizer` then trains.

    Without one, each backward pass that completes makes one `step` of the table's optimizer, however many look-ups
    led to it. Its rows are not parameters, so local optimizers, `state_dict` and `DistributedDataParallel` pass it by.
    `requires_grad_(False)` freezes it, on itself, on a model that holds it, or in a loop over `parameters()`.

    Args:
        table: What `Cluster.table` returns. One without an optimizer is frozen.
        lr: Replaces the table's learning rate. The attribute may be set at any time, until an `Optimizer` takes over.
        timeout: The seconds that a look-up or a step waits for shards that are away. None waits for ever.

    Raises:
        Invalid: `table` is not a table, or `timeout` is not a number of seconds.
    """

    def __init__(self, table: Table, lr: float | None = None, *, timeout: float | None = None) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise Invalid(f"an Embedding takes what cluster.table() returns, not {table!r:.80}")
        checked_timeout(timeout)
        self.table = table
        self.timeout = timeout
        self._lr = lr
        # It puts look-ups into autograd's graph.
        self._anchor = torch.zeros(0, *table.shape[1:], device="cpu", requires_grad=True)
        self._receiver: Callable[[Gradients], None] = _step_at_once  # of the gradients of a completed pass
        self._has_stepped = False
        self._stand_in: StandIn
        self._parameters: Parameters
        self._hide_parameters()

    @property
    def lr(self) -> float | None:
        """The learning rate that replaces the table's, if any."""
        return self._lr

    @lr.setter
    def lr(self, lr: float | None) -> None:
        if self._receiver is not _step_at_once:
            warnings.warn("lr has no effect under an Optimizer; set that of its param_groups", stacklevel=3)
        self._lr = lr

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no gradient and no `Optimizer`, and must not begin to step by itself for want of one."""
        receiver = _step_at_once if self._receiver is _step_at_once else accumulate
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_receiver": receiver, "_stand_in": None, "_parameters": dict(self._parameters)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._hide_parameters()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        warnings.warn(
            f"a copy of an Embedding shares the table {self.table.name!r}, so its rows go on changing with the "
            "original's; to keep them as they are now, use cluster.checkpoint()",
            stacklevel=3,
        )
        clone = memo[id(self)] = type(self).__new__(type(self))
        memo.setdefault(id(self.table), self.table)
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return clone

    def extra_repr(self) -> str:
        """The table, as a printed model shows it."""
        return repr(self.table)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """The rows of `ids`, on their device. Raises what `Table.pull` does."""
        # A request cannot be traced. As a decorator, `disable` would import the compiler for everybody.
        look_up: Any = self._look_up
        if torch.compiler.is_compiling():
            look_up = torch.compiler.disable(look_up)  # type: ignore[no-untyped-call]
        rows: torch.Tensor = look_up(torch.as_tensor(ids))
        return rows

    def _look_up(self, ids: torch.Tensor) -> Any:
        if self.table._spec.optimizer is None:
            return self.table.pull(ids, self.timeout)
        self._parameters.check_freezing()
        if not (self._anchor.requires_grad and torch.is_grad_enabled()):
            return self.table.pull(ids, self.timeout)
        return _LookUp.apply(self._anchor, ids, self)  # type: ignore[no-untyped-call]

    def _hide_parameters(self) -> None:
        vars(self).update(_stand_in=StandIn.of(), _parameters=Parameters(self))  # assigning would register it


def accumulate(gradients: Gradients) -> None:
    """Add to what the embeddings hold for their next step."""
    for embedding, rows in gradients.items():
        old = embedding._stand_in
        total = Rows.joined(filter(None, [old.rows(), rows])).summed()
        # A new one each time: a local optimizer that has picked up the old one then finds nothing in it.
        old.grad = None
        vars(embedding)["_stand_in"] = StandIn.of(total)


def require_finite(gradients: Gradients, advice: str = "") -> None:
    """Before any of them is applied, so that a step is refused whole."""
    for embedding, rows in gradients.items():
        if not rows.values.isfinite().all():
            raise Invalid(f"the gradient for table {embedding.table.name!r} is not finite, so no step was made{advice}")


def _step_at_once(gradients: Gradients) -> None:
    require_finite(gradients, "; with a GradScaler, train through covey.torch.Optimizer")
    for embedding, rows in gradients.items():
        if not embedding._has_stepped and _is_any_loss_scaled():
            warnings.warn(
                f"a GradScaler is in use, and table {embedding.table.name!r} steps during the backward pass, where "
                "its gradient may still be scaled; train it through covey.torch.Optimizer",
                stacklevel=1,
            )
        embedding._has_stepped = True
        embedding.table.step(rows.ids, rows.values, embedding.lr, embedding.timeout)


def _is_any_loss_scaled() -> bool:
    """A gradient does not show it, and PyTorch keeps no list of scalers. This searches the heap, so ask seldom."""
    kinds = torch.amp.GradScaler, *torch.amp.GradScaler.__subclasses__()
    return any(type(each) in kinds and each._scale is not None for each in gc.get_referrers(*kinds))


def _deliver(gradients: Gradients) -> None:
    trained = {each: rows for each, rows in gradients.items() if each._anchor.requires_grad}
    for embedding in trained:
        embedding._parameters.after_pass()
    # Steps come last, since nothing takes them back if another receiver fails.
    for receiver in sorted(dict.fromkeys(each._receiver for each in trained), key=lambda each: each is _step_at_once):
        receiver({each: rows for each, rows in trained.items() if each._receiver == receiver})


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, ids: torch.Tensor, embedding: Embedding) -> Any:
        context.embedding = embedding
        context.save_for_backward(ids)
        return embedding.table.pull(ids, embedding.timeout).detach()  # not a view, so that it may be changed in place

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        (ids,), embedding = context.saved_tensors, context.embedding
        values = gradients[0].detach().reshape(-1, *embedding.table.shape[1:])
        values = values.to("cpu", torch.promote_types(values.dtype, torch.float32))  # sums need more than 16 bits
        BackwardPass.gather([(embedding, Rows(ids.reshape(-1).to("cpu", torch.int64), values))], _deliver)
        return None, None, None
