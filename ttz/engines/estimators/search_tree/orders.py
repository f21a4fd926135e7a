"""Orders in which a search tree may take a formula's variables. Each kind is by far the best on some formulas."""

import itertools

import numpy as np

from ttz.engines.estimators.search_tree import tuning
from ttz.graph.formula import Formula


def first_orders(formula: Formula, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """So many random orders, of each kind in turn."""
    kinds = itertools.islice(itertools.cycle((_busiest_first, _clause_by_clause, _at_random)), count)
    return [kind(formula, rng) for kind in kinds]


def reordered(order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order near the given one."""
    places = rng.normal(np.arange(len(order)), tuning.REORDERING * len(order))
    return order[np.argsort(places)]


def _at_random(formula: Formula, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(formula.log_weights))


def _busiest_first(formula: Formula, rng: np.random.Generator) -> np.ndarray:
    """Variables in many clauses come first, so that conflicts show early."""
    uses = np.bincount(_variables_in(formula.clauses), minlength=len(formula.log_weights))
    return np.argsort(rng.random(len(uses)) - uses)


def _clause_by_clause(formula: Formula, rng: np.random.Generator) -> np.ndarray:
    """The variables of a long clause stay together. They are often the states of one choice."""
    clauses = [clause for clause in formula.clauses if len(clause) > 2]
    met = np.concatenate([_variables_in([clauses[k] for k in rng.permutation(len(clauses))]), _at_random(formula, rng)])
    return met[np.sort(np.unique(met, return_index=True)[1])]


def _variables_in(clauses: list[list[int]]) -> np.ndarray:
    return np.abs(np.fromiter(itertools.chain.from_iterable(clauses), dtype=np.int64)) - 1
