"""Finds the algorithm that a spec names: a built-in one, an entry point, `module:Class`, or an object."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from covey.client.user_code import load_function, signature_of
from covey.errors import Invalid
from covey.studies.algorithms.auto import Auto
from covey.studies.algorithms.base import Algorithm, Search
from covey.studies.algorithms.blind import Grid, Random, Sobol
from covey.studies.algorithms.cmaes import Cmaes
from covey.studies.algorithms.hyperband import Hyperband
from covey.studies.algorithms.pbt import Pbt
from covey.studies.algorithms.samplers import GivenSampler, Gp, Tpe
from covey.studies.spec import OBJECT, OPTUNAS
from covey.wording.words import hint

ENTRY_POINT_GROUP = "covey.algorithms"

BUILT_IN: dict[str, Callable[..., Algorithm]] = {
    "auto": Auto,
    "random": Random,
    "grid": Grid,
    "sobol": Sobol,
    "tpe": Tpe,
    "gp": Gp,
    "cmaes": Cmaes,
    "hyperband": Hyperband,
    "pbt": Pbt,
}


def split_object(algorithm: Any) -> tuple[Any, object | None]:
    """A spec's `algorithm` as data that can be stored, and the class or sampler in it that cannot."""
    settings = dict(algorithm) if isinstance(algorithm, Mapping) else {"name": algorithm}
    given = settings.get("name")
    if not _is_sampler(given) and not (isinstance(given, type) and issubclass(given, Algorithm)):
        return algorithm, None
    return {**settings, "name": OBJECT, "class": _class_name(given)}, given


def make_algorithm(
    search: Search, algorithm: Mapping[str, Any], given: object | None = None, folder: str | None = None
) -> Algorithm:
    """`algorithm` is the spec's. `given` is what `split_object` took out of it."""
    settings = dict(algorithm)
    name = settings.pop("name")
    if algorithm == OPTUNAS:
        raise Invalid(
            f"the trials of {search.name!r} draw their parameters in an Optuna program; "
            "run that, or open the study with `covey.compat.optuna.load_study`"
        )
    if name == OBJECT:
        kind = settings.pop("class", None)
        if given is None or _class_name(given) != kind:
            raise Invalid(
                f"the study {search.name!r} was made with a {kind} object as its algorithm; "
                "to suggest trials, pass `ws.study` the same spec again"
            )
    found: Any = given if name == OBJECT else _find(name, folder)
    made = found if _is_sampler(found) else _call(found, name, search, settings)
    if _is_sampler(made):
        return GivenSampler(search, made)
    if not isinstance(made, Algorithm):
        raise Invalid(f"the algorithm {name!r} is {made!r}, which is neither a covey.Algorithm nor an Optuna sampler")
    return made


def _class_name(given: object) -> str:
    return (given if isinstance(given, type) else type(given)).__name__


def _find(name: str, folder: str | None) -> Any:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" in name:
        return load_function(name, folder)
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise Invalid(f"there is no algorithm {name!r}; {hint(name, [*BUILT_IN, *installed.names])}")
    try:
        return installed[name].load()
    except Exception as error:
        raise Invalid(f"cannot load the algorithm {name!r}: {type(error).__name__}: {error}") from error


def _call(factory: Any, name: str, search: Search, settings: dict[str, Any]) -> Any:
    try:
        signature_of(factory).bind(search, **settings)
    except TypeError as error:
        raise Invalid(f"the algorithm {name!r} cannot be made from a search and these settings: {error}") from None
    return factory(search, **settings)


def _is_sampler(candidate: object) -> bool:
    optuna = sys.modules.get("optuna")  # Whoever has a sampler has imported it.
    return optuna is not None and isinstance(candidate, optuna.samplers.BaseSampler)
