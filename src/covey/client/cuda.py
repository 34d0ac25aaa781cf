"""Keeps what one call of the user's code left on the GPU from failing the next."""

import gc
import sys
from typing import Any

from covey.errors import Error

NOTABLE_GROWTH = 64 << 20  # bytes of tensors, below which a search for garbage is not worth its time

_held = 0  # the least that tensors have taken since the last search


class CudaBroken(Error):
    """After some errors, such as an index out of range in a kernel, every later use of CUDA in the process fails."""


def gpus_in_use() -> list[int]:
    """Those on which PyTorch has memory, the fullest first. Asking neither imports it nor starts CUDA."""
    cuda: Any = sys.modules.get("torch.cuda")
    if not getattr(cuda, "is_initialized", bool)():  # another thread may still be importing it
        return []
    reserved = {device: cuda.memory_reserved(device) for device in range(cuda.device_count())}
    return sorted(filter(reserved.get, reserved), key=lambda device: -reserved[device])


def tidy_gpus() -> None:
    """Free the memory of PyTorch's dead tensors, or raise `CudaBroken`. It does not wait for the GPU."""
    global _held
    if not (devices := gpus_in_use()):
        return
    cuda = sys.modules["torch.cuda"]
    try:
        for device in devices:
            cuda.default_stream(device).query()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise CudaBroken(f"this process cannot use its GPU any more ({cause}), so a new one must go on") from None
    held = sum(map(cuda.memory_allocated, devices))
    # A trainer and its model refer to each other, and Python's collector knows nothing of the GPU's memory.
    if held > _held + NOTABLE_GROWTH:
        gc.collect()
        cuda.empty_cache()
        _held = sum(map(cuda.memory_allocated, devices))
    else:
        _held = min(held, _held)
