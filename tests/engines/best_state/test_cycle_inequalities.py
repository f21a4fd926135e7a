"""The engine of cycle inequalities, against enumeration and a recursion over rows."""

import itertools

import numpy as np
import pytest

import ttz
from benchmarks.atlas.rows import shuffled
from tests.engines.best_state.test_searches import largest, solved_by
from ttz.engines.best_state.steering.cycles.engine import CycleInequalities
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, lattice_edges, pairwise, triangular

MODELS = {
    "fields": triangular(4, J="uniform", h="uniform"),
    "no fields": grid(4, J="gaussian"),
    "ties": triangular(4, J=-1.0),
    "cold": grid(4, J="gaussian", h="uniform", beta=1e9),
    "hot": grid(4, J="gaussian", h="uniform", beta=1e-9),
    "hard core": pairwise(triangular(4).groups[-1].scopes, [[1, 3], [3, 0]]),
    "evidence": triangular(4, J="uniform").with_evidence({5: 1}),
    "no couplings": pairwise(lattice_edges((3, 3)), np.ones((2, 2))),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_alone_solves_small_lattices(name):
    graph = FactorGraph.from_model(shuffled(MODELS[name]))
    truth = float(largest(graph)) + graph.constant
    value, found = solved_by([CycleInequalities], graph, tol=0)
    assert value == pytest.approx(truth, rel=1e-12, abs=0)
    assert truth <= found.upper <= truth + 1e-8 * abs(truth) + 1e-300


@pytest.mark.parametrize("seed", range(10))
def test_any_tables_with_zeros_and_repeated_pairs(seed):
    rng = np.random.default_rng(seed)
    tables = np.where(rng.random((30, 2, 2)) < 0.06, -np.inf, rng.normal(size=(30, 2, 2)))
    model = ttz.MRF([2] * 10, [(rng.permutation(10)[:2], table) for table in tables], log=True)
    assert solved_by([CycleInequalities], model)[1].upper >= largest(FactorGraph.from_model(model))


def test_a_relaxation_with_a_gap_ends_with_a_true_bound():
    graph = FactorGraph.from_model(pairwise(list(itertools.combinations(range(7), 2)), [[1, 3], [3, 1]]))
    found = solved_by([CycleInequalities], graph)[1]
    assert largest(graph) <= found.upper < solved_by([], graph)[1].upper - 1


def best_by_rows(across, down, fields):
    """The largest log weight of a grid of spins."""
    rows = np.array(list(itertools.product([-1, 1], repeat=fields.shape[1])))
    own = (rows[:, 1:] * rows[:, :-1]) @ across.T + rows @ fields.T
    best = own[:, 0]
    for k, couplings in enumerate(down, start=1):
        best = own[:, k] + (best + rows * couplings @ rows.T).max(axis=1)
    return best.max()


@pytest.mark.parametrize("field", [0.0, 0.5])
def test_a_long_glass_of_signs(field):
    rng, edges = np.random.default_rng(0), np.asarray(lattice_edges((30, 8)))
    couplings, fields = rng.choice([-1.0, 1.0], len(edges)), field * rng.choice([-1.0, 1.0], (30, 8))
    is_across = np.abs(edges[:, 0] - edges[:, 1]) == 1
    truth = best_by_rows(couplings[is_across].reshape(30, 7), couplings[~is_across].reshape(29, 8), fields)
    value, found = solved_by([CycleInequalities], shuffled(grid(30, 8, J=couplings, h=fields)))
    assert value == truth <= found.upper <= truth + 1e-6


def test_the_default_call_proves_a_glass_that_is_too_wide_to_contract():
    best = ttz.most_probable(shuffled(triangular(30, J="uniform", h="uniform")), effort=0.05)
    assert best.converged and best.details["upper_from"] == "cycles"


@pytest.mark.parametrize("limit", [{"effort": 0.004}, {"time_limit": 0.25}])
def test_a_programme_that_is_cut_short_leaves_a_true_bound(limit):
    model = ttz.models.cube(8, J="gaussian")
    value, found = solved_by([CycleInequalities], model, **limit)
    assert max(value, ttz.most_probable(model, effort=0.003).log_weight) <= found.upper < np.inf
