"""The mean of a sum of tables, between proved bounds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.api.methods import get_method
from ttz.api.prepared import open_solver
from ttz.core import prices
from ttz.core.arguments import flag, is_unordered
from ttz.core.display import Displayed
from ttz.core.errstate import default_errstate
from ttz.core.result import format_bound
from ttz.engines.observables.expectation import find_mean
from ttz.engines.observables.pivots import avoiding_new_links
from ttz.engines.observables.proof.tilts import place
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel


@dataclass(frozen=True)
class Expectation(Displayed):
    """The answer of :func:`ttz.expectation`: an estimate ``value`` between the proved ``lower`` and ``upper``.

    ``converged`` says that ``width <= tol``; without ``tol``, that each run of the method converged, and that the
    mean is known to 1e-4 of the terms' mean absolute values.
    """

    value: float
    lower: float
    upper: float
    width: float
    converged: bool

    def __str__(self) -> str:
        lower, upper = format_bound(self.lower, upward=False), format_bound(self.upper, upward=True)
        return f"{self.value:.15g}, proved in [{lower}, {upper}]"


@default_errstate()
def expectation(
    model: MRF | SpinModel,
    terms: Iterable[tuple[Sequence[Any], ArrayLike]],
    method: str = "auto",
    *,
    by_number: bool | None = None,
    **options: Any,
) -> Expectation:
    """The mean of a sum of tables under the model, given its evidence, with proved bounds.

    The mean is the slope of ln Z when the terms are added to the log weight. A few runs of the method enclose it.

    Parameters
    ----------
    model : MRF or finite SpinModel
    terms
        (scope, table) pairs, written as the factors of an :class:`MRF` are, on any variables. The tables hold the
        values themselves, finite and of either sign.
    by_number
        Whether integers in the scopes are numbers or names. It is needed only where they could be either.
    method, **options
        As for :func:`ttz.partition_function`, but ``tol`` is the wanted width of the mean; by default it is made
        narrow, whatever its scale. The limits cover all runs. A method that proves no bounds gives the terms' range.

    Raises
    ------
    ValueError
        If a term does not fit the model, or Z is 0.

    Examples
    --------
    >>> model = MRF([2, 3], [((0, 1), [[6, 3, 1], [1, 4, 5]])])
    >>> found = expectation(model, [((1,), [0, 1, 2])])
    >>> found.lower <= 19 / 20 <= found.upper < found.lower + 1e-8
    True
    """
    parsed = get_method(method).parse(options)
    tol = getattr(parsed, "tol", None) if "tol" in options else None
    with open_solver(model, method, parsed, copies=2) as prepared:
        budget, terms = prepared.solver.budget, terms if isinstance(terms, dict | Sequence) else _listed(terms)
        work = 10 * len(terms) * prices.CALL
        budget.require(f"reading {len(terms):,} terms", work, 1000 * len(terms))
        observable = place(prepared.graph, _as_graph(prepared.tables, terms, by_number))
        budget.spend(work)
        solver = avoiding_new_links(prepared.graph, observable, prepared.solver)
        value, interval, converged, _ = find_mean(observable, solver, tol, prepared.check)
    lower, upper = map(float, interval)
    return Expectation(float(interval.clamp(value)), lower, upper, float(interval.width), bool(converged))


def _listed(terms: Any) -> list[Any]:
    if not isinstance(terms, Iterable) or is_unordered(terms):
        raise TypeError(f"terms must be a list of (scope, table) pairs, not a {type(terms).__name__}")
    return list(terms.items() if hasattr(terms, "items") else terms)


def _numbered(model: MRF, term: Any, by_number: bool | None) -> Any:
    """The term with numbers for its variables. One that is malformed is left for ``MRF`` to explain."""
    if not (isinstance(term, Sequence) and len(term) == 2 and isinstance(term[0], Iterable)):
        return term
    scope, table = term
    return model.resolve_scope([scope] if isinstance(scope, str | bytes) else scope, by_number=by_number), table


def _as_graph(model: MRF, terms: Any, by_number: bool | None) -> FactorGraph:
    """The terms, checked as log tables are, with the model's evidence applied."""
    by_number = None if by_number is None else flag(by_number, "by_number")
    if model.names is not None:
        terms = [_numbered(model, term, by_number) for term in (terms.items() if isinstance(terms, dict) else terms)]
    try:
        parsed = MRF(model.cardinalities, terms, log=True, names=model.names)
    except ValueError as error:
        raise ValueError(f"the terms are read as an MRF's log tables, and there {error}") from None
    for group in parsed.groups:
        infinite = ~np.isfinite(group.tables.reshape(len(group.tables), -1)).all(axis=1)
        if infinite.any():
            raise ValueError(f"term {group.index[infinite][0]} holds -inf, which has no mean. Put a number there.")
    return FactorGraph.from_model(parsed.with_evidence(model.evidence, by_number=True))
