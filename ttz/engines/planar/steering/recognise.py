"""Whether a model suits the engine, and on which surface. A model that does not raises NoProofError with the reason."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from ttz.core.budget import Budget
from ttz.core.proof.checks import NoProofError, check
from ttz.engines.planar import tuning
from ttz.engines.planar.proof.embedding import adjacency, components
from ttz.engines.planar.proof.networks import Dimers, Network, Reading, Spins, read_dimers
from ttz.engines.planar.steering import costs
from ttz.engines.planar.steering.planarity import planar_rotation
from ttz.engines.planar.steering.torus import torus_rotation
from ttz.graph.proof.factor_graph import FactorGraph

_LEAST_CYCLES = 4
"""Every graph with fewer independent cycles is planar."""

_CROSSINGS = "its graph, with the fields as edges to one more site, could not be drawn in the plane or on the torus"


class OutOfTestsError(NoProofError):
    """The search for an embedding was cut short, and a longer one may succeed."""


def is_binary(graph: FactorGraph) -> bool:
    return all(set(group.tables.shape[1:]) == {2} for group in graph.groups)


def read(graph: FactorGraph, tol: float, is_patient: bool, for_marginals: bool) -> Reading:
    """The model as a network, after the tests that are much cheaper than an embedding.

    ``for_marginals`` it has spins without fields, and an edge for each pair that shares a table, in sorted order.
    """
    check(is_binary(graph), "a variable has more than two states")
    if any(group.scopes.shape[1] > 2 for group in graph.groups):
        check(not for_marginals, "it gives no marginals of tables over more than two variables")
        reading = read_dimers(graph)
        check(len(reading.network.ends) <= 3 * reading.network.n_vertices, "the graph of the dimers is not planar")
        return reading
    spins = Spins(graph)
    sizes, coupled = np.abs(spins.fields), spins.ends[(spins.gaps != 0) | for_marginals]
    kept = sizes > np.maximum(2 * spins.noise, tuning.DROPPED_SHARE * tol / len(sizes))
    check(not (for_marginals and kept.any()), "it gives no marginals where there are fields")
    reason = "it has fields on sites that do not share one face" if kept.any() else _CROSSINGS
    check(len(coupled) + kept.sum() <= 3 * (len(sizes) + 1), reason)
    if len(coupled):
        check(_may_fit(coupled, kept, is_patient), reason)
    return spins.reading(kept, for_marginals)


def _may_fit(ends: np.ndarray, has_field: np.ndarray, is_patient: bool) -> bool:
    """Test a neighbourhood of one site for planarity, with a further vertex that is joined to the sites with fields."""
    count, sites = len(has_field), ends.ravel()
    with_fields = sites[has_field[sites]]
    start = (with_fields if len(with_fields) else sites)[len(with_fields) // 2]
    reached = breadth_first_order(adjacency(count, ends), start, directed=False, return_predecessors=False)
    near = reached[: int(tuning.NEIGHBOURHOOD)]
    is_large = not is_patient and len(reached) >= tuning.LARGE_GRAPH * tuning.NEIGHBOURHOOD
    if not is_large and has_field[reached].sum() <= max(tuning.FIELD_SHARE * len(reached), tuning.FEW_FIELDS):
        return True
    number = np.full(count, -1)
    number[near] = np.arange(len(near))
    inside, fields = number[ends[(number[ends] >= 0).all(axis=1)]], np.flatnonzero(has_field[near])
    spokes = np.column_stack([fields, np.full(len(fields), len(near))])
    return planar_rotation(np.concatenate([inside, spokes])) is not None


def part_labels(network: Network) -> np.ndarray:
    """A label for each component that may need a surface of its own, and one for all the others."""
    labels = components(network.n_vertices, network.ends)[1]
    n_cycles = np.bincount(labels[network.ends[:, 0]]) - np.bincount(labels) + 1
    return np.where(n_cycles[labels] >= _LEAST_CYCLES, labels, -1)


def most_tests(network: Network) -> float:
    """The tests of planarity after which the search for an embedding gives up."""
    return min(max(tuning.SEARCH_WORK / costs.planarity(len(network.ends)), tuning.LEAST_TESTS), tuning.MOST_TESTS)


def rotation_of(part: Network, budget: Budget, is_patient: bool, tests: float) -> np.ndarray:
    """An embedding in the plane, or for spins on the torus, by at most so many tests of planarity."""

    def embed(ends: np.ndarray) -> np.ndarray | None:
        nonlocal tests
        if tests < 1:
            raise OutOfTestsError(_CROSSINGS)
        tests -= 1
        costs.charge(budget, costs.planarity(len(ends)))
        return planar_rotation(ends)

    rotation = embed(part.ends)
    if rotation is None:
        check(not isinstance(part, Dimers), "the graph of the dimers is not planar")
        rotation = torus_rotation(part.ends, embed, tuning.FIRST_CYCLES * (tuning.PATIENCE if is_patient else 1))
    if rotation is None:
        raise NoProofError(_CROSSINGS)
    return rotation
