"""Sparse updates as pure functions, with the arithmetic of PyTorch's `SGD`, `Adagrad` and `SparseAdam`."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from covey.clusters.numerics.arrays import Array, Ids, run_starts
from covey.clusters.specs import Adagrad, Adam, Optimizer, Sgd, TableSpec
from covey.errors import Invalid

_STATES = {type(None): 0, Sgd: 0, Adagrad: 1, Adam: 2}


def checked_rate(lr: Any) -> float | None:
    if lr is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if hasattr(lr, "__float__") and getattr(lr, "shape", ()) == () and 0 <= float(lr) < math.inf:
            return float(lr)
    raise Invalid(f"lr must be a number, zero or more, not {lr!r:.80}")


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Sums and optimizer state need more than 16 bits of float."""
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def column_dtypes(spec: TableSpec) -> list[np.dtype[Any]]:
    """A table's columns are its values, then its optimizer's state."""
    dtype = np.dtype(spec.dtype)
    return [dtype] + [working_dtype(dtype)] * _STATES[type(spec.optimizer)]


def counts_steps(optimizer: Optimizer) -> bool:
    """Whether a shard must hear of a step even if it owns none of the rows."""
    return isinstance(optimizer, Adam) or (isinstance(optimizer, Adagrad) and optimizer.lr_decay > 0)


def summed(places: Ids, rows: Array) -> tuple[Ids, Array]:
    """Each place once, with the sum of its rows."""
    rows = rows.astype(working_dtype(rows.dtype), copy=False)
    order = np.argsort(places, kind="stable")
    starts = run_starts(places[order])
    if len(starts) == len(places):
        return places, rows
    from scipy.sparse import csr_array  # its product is many times faster than `np.add.at`

    adder = csr_array((np.ones(len(order), rows.dtype), order, np.append(starts, len(order))))
    return places[order[starts]], (adder @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])


def stepped(optimizer: Optimizer, columns: list[Array], gradients: Array, step: int, lr: float | None) -> list[Array]:
    """The columns of some distinct rows after the table's step of that number, which counts from 1."""
    lr = optimizer.lr if lr is None else lr
    values, *state = columns
    match optimizer:
        case Sgd():
            return [values - lr * gradients]
        case Adagrad():
            squares = state[0] + gradients * gradients
            scale = np.sqrt(squares + optimizer.initial_accumulator_value) + optimizer.eps
            return [values - lr / (1 + (step - 1) * optimizer.lr_decay) * (gradients / scale), squares]
        case Adam():
            first, second = optimizer.betas
            mean = state[0] + (1 - first) * (gradients - state[0])
            squares = state[1] + (1 - second) * (gradients * gradients - state[1])
            size = lr * math.sqrt(1 - second**step) / (1 - first**step)
            return [values - size * (mean / (np.sqrt(squares) + optimizer.eps)), mean, squares]
