"""Marginals, and proved intervals for the probability of an assignment."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.methods import METHODS, get_method
from ttz.api.solve import check_model, estimate_model, make_result
from ttz.core.budget import Budget, open_budget
from ttz.core.display import Displayed, first_rows
from ttz.core.errstate import default_errstate
from ttz.core.proof.estimate import Estimate
from ttz.core.result import Result, format_bound
from ttz.engines.method import Method
from ttz.engines.observables.proof.ratios import probability_intervals
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.reduce.steering.allowed import search_allowed_state
from ttz.models.mrf import MRF, FactorGroup
from ttz.models.spin import SpinModel

_SEARCH_WORK = 2.0
"""Nominal seconds for telling whether Z = 0, where the method has left that open."""


class LazyArrays(Sequence):
    """A sequence of arrays, each made when it is asked for."""

    def __init__(
        self, count: int, make: Callable[[int], np.ndarray], number_of: Callable[[Any], int] | None = None
    ) -> None:
        self._numbers, self._make, self._number_of = range(count), make, number_of

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self._make(number) for number in self._numbers[key]]
        if self._number_of is not None and not isinstance(key, int | np.integer):
            return self._make(self._number_of(key))
        if not -len(self) <= key < len(self):
            raise IndexError(f"there is no marginal {key}: they are {len(self)}, numbered from 0")
        return self._make(self._numbers[key])

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self[:6]))}{', ...' if len(self) > 6 else ''}]"


class Marginals(Displayed):
    """The answer of :func:`ttz.marginals`.

    Attributes
    ----------
    variables : sequence of ndarray
        ``variables[i]`` has the probability of each state of variable ``i``. A name that is no integer works too.
    factors : sequence of ndarray
        ``factors[k]`` has the shape of factor ``k``'s table, with its axes in the order of its scope.
    result : Result
        ln Z as the same pass found it.
    """

    def __init__(self, model: MRF, graph: FactorGraph, beliefs: Beliefs, result: Result) -> None:
        self.model, self.result = model, result
        self._groups, self._beliefs, self._free = graph.groups, beliefs, graph.cardinalities > 1
        self._starts = np.cumsum(graph.cardinalities) - graph.cardinalities

    @property
    def variables(self) -> LazyArrays:
        return LazyArrays(self.model.n_variables, self._variable, self.model.variable_number)

    @property
    def factors(self) -> LazyArrays:
        return LazyArrays(self.model.n_factors, self._factor)

    def of(self, variable: Any) -> dict[Hashable, float]:
        """One variable's probabilities by state label or spin value. If some name is an integer, integers are names."""
        number = self.model.variable_number(variable)
        probabilities = self._variable(number).tolist()
        labels = range(len(probabilities)) if self.model.state_labels is None else self.model.state_labels[number]
        return dict(zip(labels, probabilities, strict=True))

    def __repr__(self) -> str:
        return f"Marginals(variables={self.variables}, result={self.result!r})"

    def _shown(self) -> dict[str, Any]:
        names = self.model.names or range(self.model.n_variables)
        return first_rows(zip(map(str, names), self.variables, strict=True), len(names)) | {"result": self.result}

    def _variable(self, number: int) -> np.ndarray:
        start, count = self._starts[number], self.model.cardinalities[number]
        return self._restored([number], self._beliefs.variables[start : start + count] if self._free[number] else 1.0)

    def _factor(self, number: int) -> np.ndarray:
        (group, row), (working_group, working_row) = (places[number] for places in self._places)
        scope = self.model.groups[group].scopes[row].tolist()
        return self._restored(scope, 1.0 if working_group < 0 else self._beliefs.groups[working_group][working_row])

    def _restored(self, scope: list[int], free_part: np.ndarray | float) -> np.ndarray:
        """A table over ``scope``, given its entries where the observed and one-state variables have their states."""
        table = np.zeros(self.model.cardinalities[scope])
        table[tuple(slice(None) if self._free[v] else self.model.evidence.get(v, 0) for v in scope)] = free_part
        return table

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        count = self.model.n_factors
        return _group_and_row(self.model.groups, count), _group_and_row(self._groups, count)


@dataclass(frozen=True)
class Probability(Displayed):
    """The answer of :func:`ttz.probability`: an estimate ``value`` between the proved ``lower`` and ``upper``.

    The ``log_`` fields hold the same as natural logs, for probabilities too small for float64.
    """

    value: float
    lower: float
    upper: float
    log_value: float
    log_lower: float
    log_upper: float

    def __str__(self) -> str:
        lower, upper = format_bound(self.lower, upward=False), format_bound(self.upper, upward=True)
        return f"{self.value:.15g}, proved in [{lower}, {upper}]"


def marginals(model: MRF | SpinModel, method: str = "auto", **options: Any) -> Marginals:
    """The marginals of all variables and factors given the evidence: the gradient of ln Z in the log tables.

    They are estimates, as good as the method; :func:`probability` proves an interval for one of them.

    Parameters
    ----------
    model : MRF or finite SpinModel
    method, **options
        As for :func:`ttz.partition_function`: ``"auto"``, ``"exact"``, ``"tt"``, ``"planar"``, ``"smc"``, ``"bp"`` or a
        mean-field method.

    Raises
    ------
    ValueError
        If the evidence is impossible, or Z is 0 for another reason.

    Examples
    --------
    >>> model = MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])], names=["rain", "traffic"])
    >>> found = marginals(model.with_evidence({"traffic": 1}))
    >>> found.variables["rain"].round(3)
    array([0.429, 0.571])
    >>> found.factors[0].round(3)
    array([[0.   , 0.429, 0.   ],
           [0.   , 0.571, 0.   ]])
    """
    return find_marginals(model, method, options)


@default_errstate()
def find_marginals(
    model: MRF | SpinModel, method: str | Method, options: dict[str, Any], plans: dict[Any, Any] | None = None
) -> Marginals:
    """:func:`marginals`, on a graph that recalls what ``plans`` has kept."""
    start = time.perf_counter()
    chosen = method if isinstance(method, Method) else marginal_method(method)
    parsed = chosen.parse(options)
    check_finite(model)
    assert chosen.marginals is not None
    with open_budget(parsed, model.n_variables) as budget, open_graph(model, budget, plans) as (tables, graph):
        if isinstance(model, SpinModel) and chosen.spin_marginals is not None:
            beliefs = chosen.spin_marginals(model, graph, parsed, budget)
        else:
            beliefs = chosen.marginals(graph, parsed, budget)
        require_possible(tables, beliefs.estimate, budget, graph)
    if beliefs.estimate.log_z == -math.inf:
        raise ValueError(
            f"method {chosen.name!r} found no state of positive weight, though there may be one. "
            "Give it more effort or time, or try another method."
        )
    return Marginals(tables, graph, beliefs, make_result(beliefs.estimate, chosen.name, parsed, start))


def marginal_method(name: str) -> Method:
    """The method of that name, which must give marginals."""

    def gives_marginals(name: str) -> bool:
        return get_method(name).marginals is not None and not get_method(name).gradient_only

    if not gives_marginals(name):
        raise ValueError(
            f"method {name!r} gives no marginals. Choose from {', '.join(filter(gives_marginals, METHODS))}."
        )
    return get_method(name)


@default_errstate()
def probability(
    model: MRF | SpinModel, assignment: Mapping[Any, Any], method: str = "auto", **options: Any
) -> Probability:
    """A proved interval for the probability of a partial assignment, given the model's evidence.

    It is the ratio of two certified Z, with and without the assignment, rounded outward. Its relative width is at
    most about twice ``tol``. A method that proves no bounds gives the interval from 0 to 1.

    Parameters
    ----------
    assignment : mapping
        ``{variable: state}``, by names and labels or by numbers, as for :meth:`MRF.with_evidence`. For a
        ``SpinModel``, ``{variable: value}``.
    method, **options
        As for :func:`ttz.partition_function`. The two runs share the limits.

    Raises
    ------
    ValueError
        If the evidence is impossible, or Z is 0 for another reason.

    Examples
    --------
    >>> found = probability(MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])]), {1: 0})
    >>> found.lower <= 7 / 20 <= found.upper < found.lower + 1e-12
    True
    """
    check_finite(model)
    chosen = get_method(method)
    parsed = chosen.parse(options)
    with open_budget(parsed, model.n_variables) as budget:
        model = as_tables(model)
        states = model.resolve(assignment)
        with budget.at_most(budget.remaining / 2):
            whole = estimate_model(model, chosen, parsed, budget)
        require_possible(model, whole, budget)
        if any(model.evidence.get(v, state) != state for v, state in states.items()):
            return Probability(0.0, 0.0, 0.0, -math.inf, -math.inf, -math.inf)
        if states.keys() <= model.evidence.keys():
            return Probability(1.0, 1.0, 1.0, 0.0, 0.0, 0.0)
        part = estimate_model(model.with_evidence(states, by_number=True), chosen, parsed, budget)
    logs, bounds = probability_intervals(part.interval, whole.interval)
    part_value, whole_value = (found.interval.clamp(found.log_z) for found in (part, whole))
    log_value = logs.clamp(part_value - whole_value if math.isfinite(whole_value) else logs.lower)
    return Probability(*map(float, (bounds.clamp(math.exp(log_value)), *bounds, log_value, *logs)))


def check_finite(model: MRF | SpinModel) -> None:
    """Refuse anything but a model whose variables have finitely many states."""
    check_model(model)
    if isinstance(model, SpinModel) and model.domain != "finite":
        raise ValueError("continuous variables have no states to list; ttz.susceptibility gives their moments")


def as_tables(model: MRF | SpinModel) -> MRF:
    """The model as an MRF, which a continuous one cannot be."""
    check_finite(model)
    return model if isinstance(model, MRF) else model.to_mrf()


def require_possible(model: MRF, found: Estimate | Result, budget: Budget, graph: FactorGraph | None = None) -> None:
    """Raise where Z = 0 is proved: by the method, or by a short search if the method proved nothing either way."""
    if found.lower > -math.inf:
        return
    if found.upper > -math.inf:
        with budget.at_most(_SEARCH_WORK):
            if not search_allowed_state(graph or FactorGraph.from_model(model), budget).impossible:
                return
    if model.evidence:
        raise ValueError("the evidence is impossible: every state that agrees with it has weight 0")
    raise ValueError("the model has no probabilities: every state has weight 0, so Z = 0")


def _group_and_row(groups: Sequence[FactorGroup], count: int) -> np.ndarray:
    """Where each factor number stands in ``groups``; -1 for one that is in none."""
    places = np.full((count, 2), -1)
    for g, group in enumerate(groups):
        places[group.index, 0], places[group.index, 1] = g, np.arange(len(group.index))
    return places
