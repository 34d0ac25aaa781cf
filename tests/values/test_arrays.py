import numpy as np
import pytest

from covey.values.arrays import as_numpy


def test_lists_may_hold_tensors_that_numpy_alone_refuses():
    torch = pytest.importorskip("torch")
    losses = torch.tensor([1.0, 2.0], requires_grad=True)
    np.testing.assert_equal(as_numpy([losses, (0.5, losses[1])]), [[1, 2], [0.5, 2]])
    narrow = as_numpy(list(losses.detach().bfloat16()))
    assert (narrow.dtype.name, narrow.tolist()) == ("bfloat16", [1, 2])
