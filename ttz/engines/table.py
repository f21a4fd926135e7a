"""The one table of methods and engines. docs/architecture.md says how to add one."""

from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from ttz.engines.method import Method
from ttz.engines.protocol import Engine


class Entry(NamedTuple):
    """Where a name's objects are defined, as ``"module:attribute"`` within ``ttz.engines``.

    ``method`` is the :class:`Method` that users get by this name, and ``engine`` the :class:`Engine` that ``auto``
    runs. Either may be left out. ``scheduler.questions.method_of`` makes a method from an engine.
    """

    method: str | None = None
    engine: str | None = None


TABLE = {
    "exact": Entry("contraction.method:METHOD", "contraction.engine:Contraction"),
    "tt": Entry("transfer.method:METHOD", "transfer.engine:TensorTrain"),
    "wmb": Entry("minibucket.method:METHOD", "minibucket.method:MiniBuckets"),
    "planar": Entry("planar.engine:METHOD", "planar.engine:PlanarEngine"),
    "sum_all": Entry("estimators.sum_all:METHOD"),
    "taylor": Entry("estimators.taylor:METHOD"),
    "n_vicinity": Entry("estimators.n_vicinity:METHOD"),
    "mean_field": Entry("estimators.mean_field:METHOD", "estimators.engines:MeanField"),
    "tap": Entry("estimators.tap:METHOD"),
    "adaptive_tap": Entry("estimators.adaptive_tap:METHOD", "estimators.engines:AdaptiveTAP"),
    "bp": Entry("estimators.bp:METHOD", "estimators.engines:BeliefPropagation"),
    "ais": Entry("estimators.ais:METHOD"),
    "smc": Entry("estimators.smc:METHOD", "estimators.smc:PopulationAnnealing"),
    "search_tree": Entry(engine="estimators.search_tree:SearchTree"),
    "search": Entry(engine="estimators.search:StateSearch"),
    "logdet": Entry(engine="logdet.engine:LogDeterminant"),
    "light_states": Entry(engine="light_states.engine:LightStates"),
    "ganak": Entry(engine="ganak.engine:Ganak"),
}
"""Engines are asked for steps in this order, so the one that solves the smallest models stands first."""


@cache
def load_method(name: str) -> Method:
    return resolve_name(f"ttz.engines.{TABLE[name].method}")


@cache
def load_engine(name: str) -> type[Engine]:
    return resolve_name(f"ttz.engines.{TABLE[name].engine}")
