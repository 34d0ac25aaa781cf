"""PyTorch's process-wide settings, which a script makes at its top and a new interpreter would silently lack."""

import sys
from collections.abc import Collection
from contextlib import suppress
from operator import attrgetter
from typing import Any

# By their place in `torch`, with their defaults.
_ATTRIBUTES = {
    "backends.cudnn.enabled": True,
    "backends.cudnn.deterministic": False,
    "backends.cudnn.benchmark": False,
    "backends.cudnn.allow_tf32": True,
    "backends.fp32_precision": "none",
    "backends.cudnn.fp32_precision": "none",
    "backends.cudnn.conv.fp32_precision": "tf32",
    "backends.cudnn.rnn.fp32_precision": "tf32",
    "backends.cuda.matmul.fp32_precision": "none",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "backends.mkldnn.enabled": True,
    "backends.mkldnn.deterministic": False,
}


def changed_settings(calls: Collection[str] = ()) -> dict[str, Any]:
    """Nothing unless this process has changed some, so that no other has to import PyTorch for it.

    The number of threads has no default that could be asked for, so it counts as changed if the script `calls` for it.
    """
    if (torch := sys.modules.get("torch")) is None:
        return {}
    changed: dict[str, Any] = {"set_num_threads": torch.get_num_threads()} if "set_num_threads" in calls else {}
    for place, default in _ATTRIBUTES.items():
        with suppress(AttributeError, RuntimeError):  # a version lacks it, or it was set in a way that it cannot show
            if (value := attrgetter(place)(torch)) != default:
                changed[place] = value
    with suppress(AttributeError, RuntimeError):
        if torch.are_deterministic_algorithms_enabled():
            changed["use_deterministic_algorithms"] = torch.is_deterministic_algorithms_warn_only_enabled()
        if (dtype := torch.get_default_dtype()) != torch.float32:
            changed["set_default_dtype"] = dtype
        if (device := torch.get_default_device()).type != "cpu":
            changed["set_default_device"] = device
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            changed["set_float32_matmul_precision"] = precision
    return changed


def apply_settings(changed: dict[str, Any]) -> None:
    for place, value in changed.items():
        import torch

        if place in _ATTRIBUTES:
            owner, _, name = place.rpartition(".")
            setattr(attrgetter(owner)(torch), name, value)
        elif place == "use_deterministic_algorithms":
            torch.use_deterministic_algorithms(True, warn_only=value)
        else:
            getattr(torch, place)(value)
