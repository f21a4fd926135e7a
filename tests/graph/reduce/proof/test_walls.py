"""The change to domain walls keeps Z, and refuses any proposal that would not."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sparse
from flint import arb, ctx
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.atlas.beyond import planar_code
from tests.oracles import eliminate, true_log_z
from ttz import MRF, models
from ttz.core.budget import Budget
from ttz.engines.contraction.method import METHOD
from ttz.engines.transfer.layout.walls import add_walls, find_walls
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.walls import OnWalls, differences, largest_gaps, with_walls


def on_any_walls(graph, *proposal):
    return OnWalls(graph, *proposal).rewritten(graph)


def on_walls(graph, ends, places, cycles):
    """For pair tables, with these edges, and constant tables on one variable."""
    anchors = [np.zeros(group.scopes.shape, int) for group in graph.groups]
    whole = [np.column_stack([places[0]] * 2) if own.shape[1] == 2 else own for own in anchors]
    return on_any_walls(graph, ends, anchors, whole, cycles)


def circulant(rng, states, zeros=False):
    row = rng.normal(size=states)
    row[1:2] = -np.inf if zeros and rng.random() < 0.2 else row[1]
    return row[(np.arange(states) - np.arange(states)[:, None]) % states]


def planar_model(seed):
    """A grid with diagonals and holes: it has long faces, bridges, several parts and scopes in both orders."""
    rng = np.random.default_rng(seed)
    states, side = (2, 5) if seed % 2 else (3, 3)
    diagonals = [(i * side + j, i * side + j + side + 1) for i in range(side - 1) for j in range(side - 1)]
    edges = [tuple(e) for e in models.lattice_edges((side, side)) if rng.random() < 0.8] + diagonals[:: 2 + seed % 3]
    scopes = [edge[:: rng.choice([-1, 1])] for edge in edges + edges[:2]]
    factors = [(scope, circulant(rng, states, seed % 4 == 0)) for scope in scopes] + [((0,), np.full(states, 0.3))]
    return MRF([states] * (side**2 + 1), factors, log=True)


def log_z(graph):
    return float(eliminate(graph.cardinalities, list(graph.factors()), log=True)) + graph.constant


def triangle():
    graph = FactorGraph.from_model(MRF([3] * 3, [(e, 1 + np.eye(3)) for e in [(0, 1), (1, 2), (0, 2)]], log=True))
    return graph, np.array([(0, 1), (1, 2), (0, 2)]), [np.arange(3)]


@pytest.mark.parametrize("seed", range(16))
def test_walls_have_the_same_z(seed):
    model = planar_model(seed)
    walls = find_walls(FactorGraph.from_model(model), Budget())
    assert log_z(walls.pruned.graph) == pytest.approx(float(true_log_z(model)), abs=1e-11)


def test_a_long_face_is_cut_up():
    rng = np.random.default_rng(0)
    model = MRF([3] * 11, [((v, (v + 1) % 11), circulant(rng, 3)) for v in range(11)], log=True)
    graph = find_walls(FactorGraph.from_model(model), Budget()).pruned.graph
    assert max(group.scopes.shape[1] for group in graph.groups) == 4
    assert log_z(graph) == pytest.approx(float(true_log_z(model)), abs=1e-11)


@pytest.mark.parametrize("model", [models.grid(4, h=1e-9), models.torus(4), models.grid(1, 5)])
def test_fields_crossings_and_trees_have_no_walls(model):
    assert find_walls(FactorGraph.from_model(model), Budget()) is None


@given(st.lists(st.lists(st.integers(-3, 3), min_size=3, max_size=3), min_size=1, max_size=2), st.integers(-3, 2))
def test_any_cycles_are_refused_or_keep_z(rows, place):
    graph, ends, _ = triangle()
    try:
        walls = on_walls(graph, ends, [np.array([place, 1, 2])], sparse.csr_array(np.array(rows)))
    except ValueError:
        assert rows not in ([[1, 1, -1]], [[-1, -1, 1]]) or place != 0
    else:
        assert log_z(walls) == pytest.approx(log_z(graph), abs=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1, 1, 1]], "not closed"), ([[3, 3, -3]], "no edge of its own"), ([[1, 1, -1], [-1, -1, 1]], "number")],
)
def test_false_cycles_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        on_walls(*triangle(), sparse.csr_array(np.array(rows)))


def test_an_asymmetry_is_charged():
    graph, ends, places = triangle()
    tables = graph.groups[0].tables.copy()
    tables[:, 1:] += 1e-3
    graph = graph.with_tables([tables])
    walls = on_walls(graph, ends, places, sparse.csr_array(np.array([[1, 1, -1]])))
    assert 1e-3 < abs(log_z(walls) - log_z(graph)) <= walls.error < 4e-3
    lopsided = np.array([[[0.0, -np.inf], [0.0, 0.0]]])
    assert largest_gaps(lopsided, differences(lopsided, [0, 0])[1]) == math.inf


@pytest.mark.parametrize(("field", "loose"), [(1e9 + 0.1, 0), (-1001 * math.log(3), 1000)])
def test_the_constant_is_charged(field, loose):
    """A large constant is rounded when the terms are added; one that cancels shows the error of the logarithm."""
    _, ends, places = triangle()
    factors = [(tuple(e), np.eye(3)) for e in ends] + [((0,), np.full(3, field))]
    graph = FactorGraph.from_model(MRF([3] * (3 + loose), factors, log=True))
    walls = on_walls(graph, ends, places, sparse.csr_array(np.array([[1, 1, -1]])))
    gap = Fraction(walls.constant) - Fraction(field)
    with ctx.workprec(200):
        missed = abs(arb(gap.numerator) / gap.denominator - (1 + loose) * arb(3).log())
    assert missed < walls.error - graph.error < 1e-6


@pytest.mark.parametrize("count", [2**62, 2**63 - 1, -(2**63)])
def test_counts_that_could_overflow_are_refused(count):
    """Going round one triangle so often is a closed walk, but its sum of differences wraps in int64."""
    ends = np.array([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 2)])
    graph = FactorGraph.from_model(MRF([3] * 5, [(tuple(e), np.eye(3)) for e in ends], log=True))
    cycles = sparse.csr_array(np.array([[1, 1, 1, 0, 0, 0], [count] * 3 + [1] * 3]))
    with pytest.raises(ValueError, match="too often"):
        on_walls(graph, ends, [np.arange(6)], cycles)


def test_a_mask_is_not_taken_for_places():
    graph, ends, _ = triangle()
    with pytest.raises(ValueError, match="not numbers"):
        on_walls(graph, ends, [np.ones(3, bool)], sparse.csr_array(np.array([[1, 1, -1]])))


def test_an_edge_listed_twice_is_refused_whatever_scipy_remembers():
    cycles = sparse.csr_array(np.array([[1, -1, 0]]))
    assert cycles.has_canonical_format
    cycles.indices[:] = 0
    with pytest.raises(ValueError, match="twice"):
        on_walls(*triangle(), cycles)


def test_loops_parallel_edges_and_lone_variables_keep_z():
    rng, ends = np.random.default_rng(0), np.array([(0, 1), (1, 2), (0, 2), (1, 1), (1, 0)])
    graph = FactorGraph.from_model(MRF([3, 3, 3, 3, 1], [(tuple(e), circulant(rng, 3)) for e in ends[:3]], log=True))
    cycles = sparse.csr_array(np.array([[1, 1, -1, 0, 0], [0, 0, 0, 1, 0], [1, 0, 0, 0, 1]]))
    assert log_z(on_walls(graph, ends, [np.array([~4, 1, 2])], cycles)) == pytest.approx(log_z(graph), abs=1e-12)


def table_of_differences(rng, states, anchors):
    """A random table that sees each axis's difference from its anchor."""
    values, axes = rng.normal(size=[states] * len(anchors)), [*np.indices([states] * len(anchors)), 0]
    return values[tuple((axes[j] - axes[anchor]) % states for j, anchor in enumerate(anchors))]


def rim_model(seed):
    """A grid with tables on two edges at once and on a triangle, and with fields on one side and a corner."""
    rng = np.random.default_rng(seed)
    states, side = (2, 5) if seed % 2 else (3, 4)
    edges = [tuple(e) for e in models.lattice_edges((side, side))]
    factors = [(edge, circulant(rng, states)) for edge in edges if rng.random() < 0.9]
    factors += [((v,), rng.normal(size=states)) for v in [*range(side - seed % 3), side**2 - 1]]
    for first, second in itertools.pairwise(rng.permutation(edges)[:4].tolist()):
        if not set(first) & set(second):
            factors.append((first + second, table_of_differences(rng, states, [0, 0, 2, 2])))
    factors.append(((side, 0, side + 1), table_of_differences(rng, states, [0, 0, 0])))
    factors.append(((side + 1, 1, side + 2), table_of_differences(rng, states, [0, 3, 0])))
    return MRF([states] * side**2, factors, log=True)


@pytest.mark.parametrize("model", [*map(rim_model, range(8)), planar_code(4, seed=3, logical=1)[0]])
def test_wide_tables_and_a_ground_keep_z(model):
    graph = FactorGraph.from_model(model)
    assert find_walls(graph, Budget()) is None
    walls = find_walls(graph, Budget(), for_marginals=False)
    assert log_z(walls.pruned.graph) == pytest.approx(float(true_log_z(model)), abs=1e-11)


@pytest.mark.parametrize("seed", range(4))
def test_the_walls_of_a_grounded_state_give_it_back(seed):
    rng, graph = np.random.default_rng(seed), FactorGraph.from_model(rim_model(seed))
    walls, states = find_walls(graph, Budget(), for_marginals=False), graph.cardinalities[0]
    drawn = np.column_stack([rng.integers(states, size=(5, graph.n_variables)), np.zeros(5, int)])
    u, v = walls.faces.ends.T
    assert walls.pruned.graph.n_variables == len(u)
    assert np.array_equal(walls.original_states((drawn[:, v] - drawn[:, u]) % states, rng), drawn[:, :-1])


def test_a_kept_drawing_is_not_used_for_tables_that_see_more():
    graph = FactorGraph.from_model(rim_model(1))
    flat = graph.with_tables([group.tables * (group.tables.ndim > 2) for group in graph.groups])
    for each in (flat, graph, flat):
        walls = find_walls(each, Budget(), for_marginals=False).pruned.graph
        assert log_z(walls) == pytest.approx(log_z(each), abs=1e-11) and walls.error < 1e-11


@given(st.lists(st.integers(-1, 3), min_size=2, max_size=2), st.lists(st.integers(-3, 2), min_size=2, max_size=2))
def test_any_anchors_are_refused_or_charged(anchors, places):
    graph = FactorGraph.from_model(MRF([3, 3], [((0, 1), np.random.default_rng(0).normal(size=(3, 3)))], log=True))
    ends, cycles = np.array([(0, 1), (2, 0), (1, 2)]), sparse.csr_array(np.array([[1, 1, 1]]))
    try:
        walls = on_any_walls(graph, ends, [np.array([anchors])], [np.array([places])], cycles)
    except ValueError:
        assert (anchors, places) != ([2, 2], [1, ~2])
    else:
        assert abs(log_z(walls) - log_z(graph)) <= walls.error + 1e-12


def test_two_axes_cannot_be_each_other_s_anchor():
    """They would put one edge into a scope twice."""
    with pytest.raises(ValueError, match="no root"):
        differences(np.zeros((1, 2, 2)), [1, 0])


def test_a_table_on_the_wrong_edge_is_refused():
    graph, ends, _ = triangle()
    with pytest.raises(ValueError, match="wrong edge"):
        on_walls(graph, ends, [np.array([0, 0, 2])], sparse.csr_array(np.array([[1, 1, -1]])))


def model_with_fields(seed):
    """The scopes of a planar model, with any tables, some zeros, and a field on most variables."""
    rng, model = np.random.default_rng(seed), planar_model(seed)
    scopes = [scope for scope, _ in FactorGraph.from_model(model).factors()]
    scopes += [(v,) for v in range(model.n_variables - 2)]
    tables = (rng.normal(size=[model.cardinalities[0]] * len(scope)) for scope in scopes)
    factors = [(scope, np.where(table > 2.3, -np.inf, table)) for scope, table in zip(scopes, tables, strict=True)]
    return MRF(model.cardinalities, factors, log=True)


@pytest.mark.parametrize("seed", range(0, 12, 2))
def test_added_walls_keep_z_and_the_marginals(seed):
    model = model_with_fields(seed)
    graph = FactorGraph.from_model(model)
    walls = add_walls(graph, Budget())
    both = walls.pruned.graph
    assert both.n_variables > graph.n_variables and both.n_factors > graph.n_factors

    def marginals(of):
        return METHOD.marginals(of, METHOD.options(), Budget())

    found, truth = walls.restore(marginals(both)), marginals(graph)
    assert found.estimate.log_z == pytest.approx(float(true_log_z(model)), abs=1e-11)
    for ours, theirs in zip((found.variables, *found.groups), (truth.variables, *truth.groups), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-11)


@pytest.mark.parametrize(
    ("extra", "rows", "message"), [([], [[1, 1, 1]], "not closed"), ([(0, 1)], [[1, 1, -1, 0]], "no table")]
)
def test_added_walls_are_refused_if_they_would_change_z(extra, rows, message):
    graph, ends, _ = triangle()
    with pytest.raises(ValueError, match=message):
        with_walls(graph, np.array([*ends, *extra]), [np.indices((3, 2))[0]], sparse.csr_array(np.array(rows)))


@pytest.mark.parametrize(("states", "extra"), [(2, []), (1, [(2, 3)])])
def test_a_variable_with_other_states_is_refused(states, extra):
    """Either would miscount the shifts: a lone variable with two states, or one with one state on an edge."""
    _, ends, places = triangle()
    graph = FactorGraph.from_model(MRF([3, 3, 3, states], [(tuple(e), np.eye(3)) for e in ends], log=True))
    cycles = sparse.csr_array(np.array([[1, 1, -1] + [0] * len(extra)]))
    with pytest.raises(ValueError, match="not all alike"):
        on_walls(graph, np.array([*ends, *extra]), places, cycles)


@pytest.mark.parametrize(
    ("rewrite", "model"), [(add_walls, model_with_fields(2)), (partial(find_walls, for_marginals=False), rim_model(0))]
)
def test_walls_carry_the_constant_and_the_error(rewrite, model):
    graph = replace(FactorGraph.from_model(model), constant=-5e3, error=0.25)
    walls = rewrite(graph, Budget()).pruned.graph
    assert log_z(walls) == pytest.approx(float(true_log_z(model)) - 5e3, abs=1e-9)
    assert 0.25 <= walls.error < 0.26


def test_walls_serve_other_tables_but_no_other_scopes():
    rng, ends = np.random.default_rng(0), np.array([[0, 1], [1, 2], [0, 2]])
    first, second, turned = (
        FactorGraph.from_factors([3] * 3, [(tuple(edge), circulant(rng, 3)) for edge in scopes])
        for scopes in (ends, ends, ends[:, ::-1])
    )
    places, cycles = [np.column_stack([np.arange(3)] * 2)], sparse.csr_array(np.array([[1, 1, -1]]))
    walls = OnWalls(first, ends, [np.zeros((3, 2), int)], places, cycles)
    assert log_z(walls.rewritten(second)) == pytest.approx(log_z(second), abs=1e-12)
    with pytest.raises(ValueError, match="another graph"):
        walls.rewritten(turned)


def test_recalled_walls_read_the_zeros_and_the_asymmetry_of_each_later_graph():
    rng, ends = np.random.default_rng(0), np.array([[0, 1], [1, 2], [0, 2]])
    first = FactorGraph.from_factors([3] * 3, [(tuple(edge), circulant(rng, 3)) for edge in ends])
    places, cycles = [np.column_stack([np.arange(3)] * 2)], sparse.csr_array(np.array([[1, 1, -1]]))
    walls, tables = OnWalls(first, ends, [np.zeros((3, 2), int)], places, cycles), first.groups[0].tables.copy()
    tables[0, range(3), range(3)] = -np.inf
    tables[1, 2, 0] += 0.5
    later = first.with_tables([tables])
    rewritten = walls.rewritten(later)
    assert 1e-3 < abs(log_z(rewritten) - log_z(later)) <= rewritten.error < 0.51
    tables[0, 1, 1] = 0.0
    with pytest.raises(ValueError, match="more than differences"):
        walls.rewritten(first.with_tables([tables]))
