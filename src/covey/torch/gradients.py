"""The gradient of some of a table's rows, from a backward pass until it is used."""

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Self

import torch

from covey.client.cuda import gpus_in_use

_RUNS_LATE_HOOKS = torch.__version__ >= "2.5"  # earlier ones ignore a hook that is added while its node runs


class Rows(NamedTuple):
    """Ids and a gradient for each, on the CPU."""

    ids: torch.Tensor
    values: torch.Tensor

    @classmethod
    def joined(cls, parts: Iterable["Rows"]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def summed(self) -> "Rows":
        """Each id once, so that a norm or a clamp means what it does for a dense gradient."""
        ids, places = torch.unique(self.ids, return_inverse=True)
        return Rows(ids, self.values.new_zeros(len(ids), *self.values.shape[1:]).index_add_(0, places, self.values))


class StandIn(torch.nn.Parameter):
    """A parameter without values, whose `grad` is that of the rows `ids`. PyTorch's tools change it in place."""

    grad: torch.Tensor | None = None  # a plain attribute, since a tensor's own must have the tensor's shape
    ids: torch.Tensor
    _version_at_first: int

    @classmethod
    def of(cls, rows: Rows | None = None) -> Self:
        stand_in = cls(torch.zeros(0, device="cpu"), requires_grad=False)
        if rows is not None:
            # `GradScaler` would unscale a gradient on the CPU before its scale has arrived there from the GPU.
            values = rows.values.cuda(gpus[0]) if (gpus := gpus_in_use()) else rows.values
            stand_in.ids, stand_in.grad, stand_in._version_at_first = rows.ids, values, values._version
        return stand_in

    def changes(self) -> int:
        """How often the gradient was changed in place."""
        return 0 if self.grad is None else self.grad._version - self._version_at_first

    def rows(self) -> Rows | None:
        if self.grad is None:
            return None
        rows = Rows(self.ids, self.grad.detach().cpu())
        # `zero_grad(set_to_none=False)` leaves a sparse gradient with no rows, which is not the same to Adam.
        was_zeroed = self.changes() and not self.grad.any()
        return Rows(rows.ids[:0], rows.values[:0]) if was_zeroed else rows


class BackwardPass:
    """Holds what a pass yields until it has completed. Only its callback keeps it, so a failed one leaves nothing."""

    _under_way: "weakref.WeakValueDictionary[int, BackwardPass]" = weakref.WeakValueDictionary()

    def __init__(self, deliver: Callable[[dict[Any, Rows]], None]) -> None:
        self._deliver = deliver
        self._parts: list[tuple[Hashable, Rows]] = []
        # Queued twice, to come after callbacks that may yet fail, such as DistributedDataParallel's.
        _at_end_of_pass(lambda: _at_end_of_pass(self._complete))

    @classmethod
    def gather(cls, parts: Iterable[tuple[Hashable, Rows]], deliver: Callable[[dict[Any, Rows]], None]) -> None:
        """From within a pass. At its end, `deliver` is called once, with all the rows of each owner."""
        task = torch._C._current_graph_task_id()
        if (current := cls._under_way.get(task)) is None:
            current = cls._under_way[task] = cls(deliver)
        current._parts += parts

    def _complete(self) -> None:
        outer = torch._C._current_autograd_node()  # reentrant checkpointing runs a pass in a pass
        if outer is not None and _RUNS_LATE_HOOKS:

            def hand_over(*_: object) -> None:
                hook.remove()
                self.gather(self._parts, self._deliver)

            hook = outer.register_hook(hand_over)
            return
        owners = dict.fromkeys(owner for owner, _ in self._parts)
        self._deliver({each: Rows.joined(rows for owner, rows in self._parts if owner is each) for each in owners})


def _at_end_of_pass(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)
