"""What users give where numbers are wanted, as an array. PyTorch is loaded only if they have loaded it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    return type(value) is not np.ndarray and "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_numpy(value: Any) -> NDArray[Any]:
    """`np.asarray`, also for tensors on any device, alone or in lists. Raises what that does, or `Unsupported`."""
    if is_tensor(value):
        from covey.values.torch_kinds import to_array

        return to_array(value)
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):  # as PyTorch does for a tensor that is on a GPU, of bfloat16 or has a gradient
        if not isinstance(value, list | tuple):
            raise
    return np.asarray([as_numpy(each) for each in value])
