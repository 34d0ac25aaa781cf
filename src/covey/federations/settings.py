"""A federation's settings, as they are stored with its run."""

import math
from functools import lru_cache
from typing import Annotated, Literal, Self, TypeAlias

import msgspec
from msgspec import Meta, Struct

from covey.core.operations import Name
from covey.core.settings import Changeable, Variant, always_sent

MOST_CLIENTS = 100_000
REVISABLE = ("config", "clients", "clients_per_round", "min_updates")

Count = Annotated[int, Meta(ge=1, le=MOST_CLIENTS)]
RoundNumber = Annotated[int, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_Decay = Annotated[float, Meta(ge=0, lt=1)]
_Patterns = Annotated[tuple[Name, ...], Meta(max_length=1000)]


class FedAvg(Variant, tag="fedavg", frozen=True):
    pass


class Equal(Variant, tag="equal", frozen=True):
    pass


class FedProx(Variant, tag="fedprox", frozen=True):
    mu: Annotated[float, Meta(ge=0, le=1e9)] = 0.01


class FedAvgM(Variant, tag="fedavgm", frozen=True, omit_defaults=True):
    lr: _Positive = always_sent(1.0)
    momentum: _Decay = always_sent(0.9)
    nesterov: bool = False


class FedAdam(Variant, tag="fedadam", frozen=True):
    lr: _Positive = 0.01
    beta1: _Decay = 0.9
    beta2: _Decay = 0.99
    tau: _Positive = 1e-3


class FedYogi(FedAdam, tag="fedyogi", frozen=True):
    pass


class Median(Variant, tag="median", frozen=True):
    pass


class TrimmedMean(Variant, tag="trimmed_mean", frozen=True):
    trim: Annotated[float, Meta(ge=0, lt=0.5)] = 0.2  # the share that is dropped at each end


class FedBuff(Variant, tag="fedbuff", frozen=True):
    lr: _Positive = 1.0


class Fp16(Variant, tag="fp16", frozen=True):
    pass


class Int8(Variant, tag="int8", frozen=True):
    pass


class TopK(Variant, tag="topk", frozen=True):
    fraction: Annotated[float, Meta(gt=0, le=1)] = 0.05


class Custom(Variant, tag="custom", frozen=True):
    """Stands for the user's own strategy or codec, whose code stays in the user's processes."""

    class_name: Name
    selects: bool = False  # a strategy that makes its own draw


BuiltInStrategy: TypeAlias = FedAvg | Equal | FedProx | FedAvgM | FedAdam | FedYogi | Median | TrimmedMean | FedBuff
BuiltInCompression: TypeAlias = Fp16 | Int8 | TopK


class Privacy(Struct, frozen=True, forbid_unknown_fields=True):
    clip: _Positive
    noise: Annotated[float, Meta(ge=1e-12, le=1e9)]
    delta: Annotated[float, Meta(gt=0, lt=1)]
    max_epsilon: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    rate: Annotated[float, Meta(gt=0, le=1)] | None = None


class Best(Struct, frozen=True, forbid_unknown_fields=True):
    metric: Name
    direction: Literal["minimize", "maximize"]
    patience: Annotated[int, Meta(ge=1, le=10**9)] | None = None

    def prefers(self, value: float, other: float | None) -> bool:
        if other is None:
            return math.isfinite(value)
        return math.isfinite(value) and (value > other if self.direction == "maximize" else value < other)


class Terms(Struct, frozen=True):
    """Who takes part in a round."""

    clients: tuple[str, ...] | None
    clients_per_round: int
    min_updates: int

    @classmethod
    def of(cls, settings: "Settings") -> Self:
        return cls(settings.clients, settings.clients_per_round, settings.min_updates)

    @classmethod
    def decode(cls, stored: str) -> Self:
        return msgspec.json.decode(stored, type=cls)

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    rounds: Changeable[RoundNumber]
    clients_per_round: Count
    min_updates: Count
    clients: Annotated[tuple[Name, ...], Meta(max_length=MOST_CLIENTS)] | None = always_sent(None)  # sorted
    deadline: Changeable[Seconds | None] = always_sent(None)
    strategy: BuiltInStrategy | Custom = always_sent(FedAvg())
    spares: Annotated[int, Meta(ge=0, le=MOST_CLIENTS)] = always_sent(0)
    evaluate_every: Changeable[RoundNumber] = always_sent(1)  # 0 for never
    evaluate_on: Literal["round", "all"] = always_sent("round")
    evaluate_by: Literal["samples", "equal"] = always_sent("samples")
    compression: BuiltInCompression | Custom | None = always_sent(None)
    local: _Patterns = always_sent(())
    averaged: _Patterns = always_sent(())
    keep: Changeable[Annotated[int, Meta(ge=1, le=10**9)] | None] = always_sent(None)
    config: Annotated[str, Meta(max_length=400_000)] = always_sent("{}")  # as JSON, to show and compare
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = always_sent(0)
    evaluates_centrally: Changeable[bool] = always_sent(False)
    lease: Changeable[Seconds] = always_sent(30.0)  # that of the process that started it
    privacy: Privacy | None = None
    best: Best | None = None
    frozen: _Patterns = ()
    max_norm: _Positive | None = None
    max_samples: Annotated[int, Meta(ge=1, le=2**53)] | None = None

    def __post_init__(self) -> None:
        wanted = self.clients_per_round
        if self.min_updates > wanted:
            raise ValueError(f"min_updates is {self.min_updates}, which is more than clients_per_round, {wanted}")
        if self.clients is not None and len(set(self.clients)) < wanted:
            raise ValueError(f"clients_per_round is {wanted}, but clients names only {len(set(self.clients))}")
        if self.is_buffered and self.spares:
            raise ValueError("fedbuff has no draw, so it takes no spares")
        if self.privacy and (obstacle := self._obstacle_to_privacy()):
            raise ValueError(f"privacy {obstacle}")

    def _obstacle_to_privacy(self) -> str | None:
        if not isinstance(self.strategy, FedAvg | Equal | FedProx | FedAvgM | FedAdam):
            name = getattr(self.strategy, "class_name", self.strategy.__struct_config__.tag)
            return (
                f"cannot bound one client's effect under the strategy {name}; "
                "it takes fedavg, equal, fedprox, fedavgm, fedadam or fedyogi"
            )
        if isinstance(self.compression, TopK | Custom):
            name = getattr(self.compression, "class_name", "topk")
            return f"takes the compression fp16 or int8, since what {name} sends need not be the clipped change"
        if self.spares:
            return "takes no spares, since one client's speed would decide whether another's update counts"
        if self.max_norm is not None or self.max_samples is not None:
            return "has its own clip and counts clients equally, so it takes neither max_norm nor max_samples"
        if self.rate is not None and self.clients is None:
            return "with a rate needs `clients`, the names to draw from"
        if self.rate is not None and self.clients_per_round != len(self.clients or ()):
            return "with a rate draws from all of `clients`, so it takes no clients_per_round"
        return None

    @property
    def rate(self) -> float | None:
        """Each client's chance in a secret draw, if the federation has those."""
        return None if self.privacy is None else self.privacy.rate

    def weight(self, samples: int) -> int:
        return min(samples, self.max_samples or samples)

    @property
    def is_buffered(self) -> bool:
        """Whether an update may join a later round than the one that asked for it."""
        return isinstance(self.strategy, FedBuff)

    @property
    def selects_itself(self) -> bool:
        """Whether the user's strategy makes the draws."""
        return isinstance(self.strategy, Custom) and self.strategy.selects

    @property
    def needs_user_code(self) -> bool:
        """Whether only `Federation.run` can drive it."""
        return self.evaluates_centrally or isinstance(self.strategy, Custom) or isinstance(self.compression, Custom)

    def evaluates(self, number: int) -> bool:
        return self.evaluate_every > 0 and number % self.evaluate_every == 0


@lru_cache(maxsize=64)
def parse(stored: str) -> Settings:
    return msgspec.json.decode(stored, type=Settings)
