"""How a model reaches an embedding that it holds, though the embedding has no parameter.

Freezing, `zero_grad` and clipping all go through `parameters()`. So do local optimizers and `DistributedDataParallel`,
which must pass an embedding by, and did in release 0.1.0. So it shows a parameter only to those listings that need one.
Where `listings` cannot tell, as with a list that was made earlier, it watches the model's other parameters and warns.
"""

import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.hooks import RemovableHandle

from covey.torch.listings import listing_by

if TYPE_CHECKING:
    from covey.torch.embedding import Embedding


class Parameters(dict[str, Any]):
    """An embedding's `_parameters`. It shows the anchor to freezing, and a held gradient to those who use it."""

    def __init__(self, embedding: "Embedding") -> None:
        super().__init__(embedding._parameters)
        self._embedding = embedding
        self._model: Callable[[], torch.nn.Module | None] = lambda: None  # whose parameters were listed last
        self._versions: dict[Any, int] = {}  # of that model's gradients, as the last pass left them
        self._watch: RemovableHandle | None = None
        self._was_set = False  # whether anybody has set the embedding's `requires_grad`
        self._was_frozen_with_model = False

    def items(self) -> Any:
        if (listing := listing_by(sys._getframe(1))) is None:
            return super().items()
        if (model := listing.model) is not self._embedding:
            self._model = weakref.ref(model)
        shown = []
        if listing.freezes:
            self._was_set, self._was_frozen_with_model = True, False
            shown.append(self._embedding._anchor)
        if listing.takes_gradients and (stand_in := self._embedding._stand_in).grad is not None:
            for first in islice(_own(model), 1):  # models ask their first parameter for their device and type
                stand_in.data = first.data.new_zeros(0)
            shown.append(stand_in)
        return [*super().items(), *(("weight", each) for each in shown)]

    def check_freezing(self) -> None:
        """Warn if the model was frozen, or thawed again, by means that passed the embedding by."""
        if (model := self._model()) is None or next(_own(model), None) is None:
            return
        is_model_frozen = not any(each.requires_grad for each in _own(model))
        if not self._embedding._anchor.requires_grad:
            if self._was_frozen_with_model and not is_model_frozen:
                self._warn("is still frozen, though its model no longer is")
            self._was_frozen_with_model = is_model_frozen
        elif is_model_frozen and not self._was_set and torch.is_grad_enabled():
            self._was_set = True
            self._warn("is being trained, though the rest of its model is frozen")

    def _warn(self, doubt: str) -> None:
        remedy = "call requires_grad_(True) or requires_grad_(False) on the embedding itself to say which you mean"
        warnings.warn(f"table {self._embedding.table.name!r} {doubt}; {remedy}", stacklevel=1)

    def after_pass(self) -> None:
        """Take note of the model's own gradients."""
        own = () if (model := self._model()) is None else _own(model)
        self._versions = {each: each.grad._version for each in own if each.grad is not None and each.requires_grad}
        if self._watch:
            self._watch.remove()
        for first in islice(self._versions, 1):  # a pass that misses the embedding changes them too
            self._watch = first.register_post_accumulate_grad_hook(lambda _: self._versions.clear())

    def before_step(self) -> None:
        """Warn if every other gradient of the model was changed more often than the embedding's."""
        changes = self._embedding._stand_in.changes()
        others = [(each.grad, version) for each, version in self._versions.items() if each.grad is not None]
        if all(grad._version - version > changes for grad, version in others) and any(grad.any() for grad, _ in others):
            warnings.warn(
                f"the model's other gradients were changed, as by clipping, and that of table "
                f"{self._embedding.table.name!r} was not; to include it, clip model.parameters() itself rather than a "
                "list made earlier or filtered, or add the 'params' of the Optimizer's param_groups to the list",
                stacklevel=1,
            )


def _own(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    return (each for module in model.modules() for each in module._parameters.values() if each is not None)
