"""Tells what a call of `Module.parameters()` is for, from the code that makes it. Nothing else here reads frames.

A module cannot learn it in any other way: `model.requires_grad_(False)`, a loop that sets `requires_grad` and
`Adam(model.parameters())` make the very same calls on the model's modules, and PyTorch has no hook for any of them.
"""

import dis
import traceback
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

from torch.nn import Module

_LISTERS = ("parameters", "named_parameters")  # by name, since wrappers of models have their own
_DEEPEST = 12


class Listing(NamedTuple):
    model: Module
    freezes: bool  # or thaws
    takes_gradients: bool


def listing_by(reader: FrameType) -> Listing | None:
    """None unless the frame that reads a module's `_parameters` does so for `Module.named_parameters`."""
    match [frame for frame, _ in islice(traceback.walk_stack(reader), _DEEPEST)]:
        case [_, _, lister, *callers] if callers and lister.f_code is Module.named_parameters.__code__:
            asker = next((each for each in callers if each.f_code.co_name not in _LISTERS), callers[-1])
            return Listing(lister.f_locals["self"], *_purpose(asker.f_code, asker.f_lasti, asker is callers[0]))
    return None


@lru_cache(256)
def _purpose(code: CodeType, offset: int, with_names: bool) -> tuple[bool, bool]:
    """Whether the code freezes the parameter that it asks for at that offset, and whether it takes its gradient."""
    body = _loop_body(code, offset)
    # Without a loop it is as in `list(parameters)`, which is how clipping begins. `zero_grad` freezes only gradients.
    if body is None or code is Module.zero_grad.__code__:
        return False, True
    actions = [each.opname for each in body]
    names = {each.argval for each in body if each.opcode in dis.hasname}
    stored = {each.argval for each in body if each.opname == "STORE_ATTR"}
    sets_flags = "requires_grad" in stored or "requires_grad_" in names
    # A loop that takes its flags by position or from a mapping has none for a parameter that it has never seen.
    pairs_up = actions.count("UNPACK_SEQUENCE") > with_names
    looks_up = "BINARY_SUBSCR" in actions or any(each.argrepr == "[]" for each in body)  # the latter from Python 3.14
    collects = "LIST_APPEND" in actions or "YIELD_VALUE" in actions
    # Any other loop sees nothing, so one that pairs two models' parameters, as averaging does, stays in step.
    return sets_flags and not (pairs_up or looks_up), collects or "grad" in names


def _loop_body(code: CodeType, offset: int) -> list[dis.Instruction] | None:
    """Of the `for` loop that fetches its next item at that offset, if one does."""
    instructions = list(dis.get_instructions(code))
    fetch = [each for each in instructions if each.offset <= offset][-1]
    if fetch.opname != "FOR_ITER":
        return None
    return [each for each in instructions if fetch.offset < each.offset < fetch.argval]
