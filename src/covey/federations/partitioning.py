"""Splits a data set among simulated clients."""

import math
from collections.abc import Callable
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from covey.core.settings import checked_choice, checked_count
from covey.errors import Invalid
from covey.values.arrays import as_numpy
from covey.values.kinds import Unsupported

Indices: TypeAlias = NDArray[np.int64]

DRAWS = 200  # of a Dirichlet split, until one leaves every client enough


def partition(
    labels: Any,
    clients: SupportsIndex = 10,
    method: Literal["iid", "dirichlet", "classes", "quantity"] = "dirichlet",
    alpha: float = 0.5,
    seed: SupportsIndex = 0,
    *,
    classes_per_client: int = 2,
    min_size: SupportsIndex = 1,
) -> list[Indices]:
    """Split a data set: a sorted array of indices into `labels` for each client. Every index is in exactly one.

    Args:
        labels: One for each sample, in a list, an array or a tensor.
        clients: How many shares to make.
        method: "iid" gives equal shares, at random. "dirichlet" divides each class in proportions drawn from
            Dirichlet(`alpha`). "classes" gives each client some classes, each shared equally among its holders.
            "quantity" draws the clients' sizes from Dirichlet(`alpha`), whatever the labels.
        alpha: Smaller is more uneven.
        seed: The same one gives the same split.
        classes_per_client: Exactly how many classes a client has, with "classes".
        min_size: The fewest samples that a client may have.

    Raises:
        Invalid: The split cannot give every client `min_size` samples, or cannot cover the classes.

    Example:
        >>> [len(share) for share in covey.partition([0, 1] * 50, clients=4, method="iid")]
        [25, 25, 25, 25]
    """
    classes = _classes(labels)
    total = sum(map(len, classes))
    clients, min_size = checked_count("clients", clients), checked_count("min_size", min_size)
    checked_choice("method", method, ("iid", "dirichlet", "classes", "quantity"))
    if not isinstance(alpha, int | float | np.number) or not 0 < alpha < math.inf:
        raise Invalid(f"alpha must be a positive number, not {alpha!r:.80}")
    if clients * min_size > total:
        raise Invalid(f"{total} samples cannot give {clients} clients {min_size} each")
    rng = np.random.default_rng(checked_count("seed", seed, least=0))

    def proportions() -> NDArray[np.float64]:
        return rng.dirichlet(np.full(clients, float(alpha)))

    if method == "iid":
        groups, sizes = [np.arange(total)], [_apportion(total, np.ones(clients))]
    elif method == "quantity":
        groups, sizes = [np.arange(total)], [min_size + _apportion(total - clients * min_size, proportions())]
    elif method == "classes":
        groups, sizes = classes, _by_classes(classes, clients, classes_per_client, rng)
        if (smallest := np.sum(sizes, axis=0).min()) < min_size:
            raise Invalid(f"this split by classes leaves a client {smallest} samples, and min_size is {min_size}")
    else:
        groups, sizes = classes, _by_dirichlet(classes, proportions, min_size)
    owners = np.empty(total, np.int64)
    for group, counts in zip(groups, sizes, strict=True):
        owners[rng.permutation(group)] = np.repeat(np.arange(clients), counts)
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.sum(sizes, axis=0))[:-1])


def _classes(labels: Any) -> list[Indices]:
    """The indices of each class."""
    try:
        array = as_numpy(labels)
        if array.ndim != 1 or not array.size:
            raise ValueError(f"their shape is {array.shape}")
        _, codes, counts = np.unique(array, return_inverse=True, return_counts=True)
    except (Unsupported, TypeError, ValueError) as error:
        raise Invalid(f"labels must be a flat sequence with one label for each sample: {error}") from None
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])


def _apportion(total: int, shares: NDArray[Any]) -> Indices:
    """Whole numbers in these proportions that add up to the total, by the largest remainders."""
    exact = total * shares / shares.sum()
    sizes: Indices = np.floor(exact).astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: total - sizes.sum()]] += 1
    return sizes


def _by_dirichlet(classes: list[Indices], proportions: Callable[[], NDArray[Any]], min_size: int) -> list[Indices]:
    for _ in range(DRAWS):
        sizes = [_apportion(len(members), proportions()) for members in classes]
        if np.sum(sizes, axis=0).min() >= min_size:
            return sizes
    raise Invalid(f"in {DRAWS} draws, a client always had under {min_size} samples: raise alpha, or take fewer clients")


def _by_classes(classes: list[Indices], clients: int, per_client: int, rng: np.random.Generator) -> list[Indices]:
    per_client = checked_count("classes_per_client", per_client)
    if per_client > len(classes):
        raise Invalid(f"classes_per_client is {per_client}, but the labels have only {len(classes)} classes")
    if clients * per_client < len(classes):
        raise Invalid(f"{clients} clients with {per_client} classes each cannot cover all {len(classes)} classes")
    holds, holders = np.zeros((len(classes), clients)), np.zeros(len(classes))
    room = np.array([len(members) for members in classes])
    for client in range(clients):  # each takes the classes that have the fewest holders, and a sample to spare
        chosen = np.lexsort((rng.random(len(classes)), holders, holders >= room))[:per_client]
        holds[chosen, client] = 1
        holders[chosen] += 1
    if (holders > room).any():
        raise Invalid(f"the classes have too few samples to give {clients} clients {per_client} classes each")
    return [_apportion(len(members), shares) for members, shares in zip(classes, holds, strict=True)]
