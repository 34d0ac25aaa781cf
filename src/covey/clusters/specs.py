"""What defines a cluster, a table or a graph. Tables and graphs together are called datasets."""

import math
from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from covey.core.runs import Run
from covey.core.settings import Changeable, Variant, always_sent
from covey.errors import Invalid

MOST_SHARDS = 4096
MOST_ROWS = 2**48
MOST_VALUES = 2**56

Kind: TypeAlias = Literal["table", "graph"]
Scheme: TypeAlias = Literal["range", "hash", "given"]
Float: TypeAlias = Literal["float16", "bfloat16", "float32", "float64"]
Dtype: TypeAlias = Float | Literal["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS: tuple[str, ...] = get_args(Float)
DTYPES: tuple[str, ...] = tuple(name for group in get_args(Dtype) for name in get_args(group))

Rank = Annotated[int, Meta(ge=0, lt=MOST_SHARDS)]
ShardCount = Annotated[int, Meta(ge=1, le=MOST_SHARDS)]
Extent = Annotated[int, Meta(ge=1, le=MOST_ROWS)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Real = Annotated[float, Meta(ge=-1e300, le=1e300)]
Amount = Annotated[float, Meta(ge=0, le=1e300)]
Decay = Annotated[float, Meta(ge=0, lt=1)]
Digest = Annotated[str, Meta(max_length=64)]

KIND = "cluster"


class Zeros(Variant, frozen=True):
    pass


class Normal(Variant, frozen=True):
    mean: Real = 0.0
    std: Amount = 1.0
    seed: Seed = 0


class Uniform(Variant, frozen=True):
    low: Real = -1.0
    high: Real = 1.0
    seed: Seed = 0


class Loaded(Variant, frozen=True):
    pass


# The optimizers' names and defaults are PyTorch's.
class Sgd(Variant, frozen=True):
    lr: Amount = 1e-3


class Adagrad(Variant, frozen=True):
    lr: Amount = 1e-2
    lr_decay: Amount = 0.0
    initial_accumulator_value: Amount = 0.0
    eps: Amount = 1e-10


class Adam(Variant, frozen=True):
    lr: Amount = 1e-3
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    eps: Amount = 1e-8


Optimizer: TypeAlias = Sgd | Adagrad | Adam


class DatasetSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"):
    partition: Scheme = always_sent("range")
    owners: Digest | None = always_sent(None)  # of the given owners
    digest: Digest | None = always_sent(None)  # of the loaded values or edges, unless they came in pieces


class TableSpec(DatasetSpec, frozen=True, kw_only=True, tag="table"):
    shape: Annotated[tuple[Extent, ...], Meta(min_length=1, max_length=8)]
    dtype: Dtype = always_sent("float32")
    init: Zeros | Normal | Uniform | Loaded = always_sent(Zeros())
    optimizer: Optimizer | None = always_sent(None)

    def __post_init__(self) -> None:
        if self.dtype not in FLOATS and (self.optimizer or isinstance(self.init, Normal | Uniform)):
            raise Invalid(f"an optimizer or random values need a floating-point dtype, not {self.dtype}")
        if math.prod(self.shape) > MOST_VALUES:
            raise Invalid(f"the shape {self.shape} has too many values: the limit is {MOST_VALUES:,}")

    @property
    def rows(self) -> int:
        return self.shape[0]


class GraphSpec(DatasetSpec, frozen=True, kw_only=True, tag="graph"):
    nodes: Extent
    edges: Annotated[int, Meta(ge=0, le=2**63 - 1)] = always_sent(0)
    weighted: bool = always_sent(False)

    @property
    def rows(self) -> int:
        return self.nodes


Spec: TypeAlias = TableSpec | GraphSpec


def kind_of(spec: Spec) -> Kind:
    return "table" if isinstance(spec, TableSpec) else "graph"


def differences(old: Spec, new: Spec, omitted: Collection[str] = ()) -> list[str]:
    """Why `new` does not describe the dataset that `old` does. A table's rows move on, so its first ones may differ."""
    before, after = (msgspec.to_builtins(msgspec.structs.asdict(spec)) for spec in (old, new))
    found = [
        f"{key} is {before[key]!r}, not {after[key]!r}"
        for key in before
        if key not in ("owners", "digest", "edges", *omitted) and before[key] != after[key]
    ]
    if old.owners and new.owners and old.owners != new.owners:
        found.append("the owners differ")
    # A graph's digest covers its weights too.
    is_comparable = isinstance(old, GraphSpec) and before["weighted"] == after["weighted"]
    if is_comparable and old.digest and new.digest and old.digest != new.digest:
        found.append("the edges differ")
    return found


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """How `start` launched the shards, so that `resume` and `stop` can find or launch them again."""

    launcher: dict[str, Any]
    jobs: str  # the launcher's folder
    cwd: str
    services: str | None = None
    options: list[str] = []  # further arguments of `covey shard`


class Settings(Struct, frozen=True):
    shards: ShardCount
    recipe: Changeable[Recipe | None] = None


def settings_of(run: Run) -> Settings:
    return msgspec.json.decode(run.settings, type=Settings)
