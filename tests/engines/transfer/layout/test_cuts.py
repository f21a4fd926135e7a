"""Natural cuts, whatever the numbering; and values, marginals and samples on each kind of layout."""

import numpy as np
import pytest

import ttz
from benchmarks.atlas import families
from benchmarks.atlas.rows import shuffled
from tests.lattices import triangulation
from tests.oracles import log_joint, true_log_z
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.engines.transfer.gauge.fill import make_matrices, mode_messages, split_tables
from ttz.engines.transfer.layout.cells import TooLargeError
from ttz.engines.transfer.layout.states import drop_light_states
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.graph.local.messages import belief_propagation
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import prune


def on_scopes(scopes, d=2, evidence=None, scale=0.5):
    rng = np.random.default_rng(0)
    factors = [(tuple(scope), scale * rng.normal(size=[d] * len(scope))) for scope in scopes]
    return ttz.MRF([d] * (max(map(max, scopes)) + 1), factors, log=True, evidence=evidence)


def on_edges(edges):
    """A variable on each edge, and a factor at each vertex."""
    return on_scopes([np.flatnonzero((np.array(edges) == v).any(axis=1)) for v in np.unique(edges)])


def shapes(rows, cols, offsets, wrap=False):
    """Each shape, a list of offsets, at every place where it fits."""
    places = [[(i + a, j + b) for a, b in shape] for i in range(rows) for j in range(cols) for shape in offsets]
    fits = [place for place in places if all(i < rows and (wrap or 0 <= j < cols) for i, j in place)]
    return [[i * cols + j % cols for i, j in place] for place in fits]


def on_torus(rows, cols, offsets):
    return [
        [v % (rows * cols) for v in scope]
        for scope in shapes(rows + 1, cols, offsets, wrap=True)
        if scope[0] < rows * cols
    ]


def steps(*each):
    return [[(0, 0), step] for step in each]


SQUARE, TRIANGULAR, KING = steps((0, 1), (1, 0)), steps((0, 1), (1, 0), (1, 1)), steps((0, 1), (1, 0), (1, 1), (1, -1))
PLAQUETTE = [[(0, 0), (0, 1), (1, 0), (1, 1)]]
TRIANGLES = [[(0, 0), (0, 1), (1, 1)], [(0, 0), (1, 0), (1, 1)]]


def graph_of(model):
    return prune(FactorGraph.from_model(model)).graph


NATURAL = {  # the model, bits of the cut, most blocks, largest bond
    "dimers": (lambda: families.dimers(12)[0], 12, 12, 2),
    "ice": (lambda: families.ice(12)[0], 12, 12, 2),
    "surface code": (lambda: families.surface_code(13)[0], 13, 13, 4),
    "kagome": (lambda: on_scopes(families.kagome(16)[0]), 8, 8, 2),
    "honeycomb": (lambda: on_scopes(families.honeycomb(14, 20)[0]), 10, 14, 2),
    "triangular": (lambda: on_scopes(shapes(30, 10, TRIANGULAR)), 10, 30, 2),
    "cylinder": (lambda: on_scopes(shapes(12, 12, SQUARE, wrap=True)), 12, 12, 4),
    "short cylinder": (lambda: on_scopes(shapes(4, 24, SQUARE, wrap=True)), 8, 24, 2),
    "triangular cylinder": (lambda: on_scopes(shapes(20, 12, TRIANGULAR, wrap=True)), 12, 20, 8),
    "torus": (lambda: families.torus(24, 0.44)[0], 48, 24, 4),
    "triangular torus": (lambda: on_scopes(on_torus(16, 16, TRIANGULAR)), 32, 16, 16),
    "honeycomb torus": (
        lambda: on_scopes([(u, v) for u, v in on_torus(16, 24, SQUARE) if u // 24 == v // 24 or (u // 24 + u) % 2]),
        24,
        16,
        4,
    ),
    "ghost spin": (lambda: on_scopes(shapes(12, 12, SQUARE) + [[v, 144] for v in range(144)]), 13, 12, 4),
    "two layers": (lambda: on_scopes(ttz.models.lattice_edges((10, 2, 10)).tolist()), 20, 10, 4),
    "observed spins": (lambda: on_scopes(shapes(12, 12, SQUARE), evidence={0: 1, 50: 1, 77: 0}), 12, 12, 2),
    "next-nearest neighbours": (lambda: on_scopes(shapes(12, 12, KING)), 12, 12, 4),
    "plaquettes": (lambda: on_scopes(shapes(12, 12, PLAQUETTE + SQUARE)), 12, 12, 4),
    "three-spin terms": (lambda: on_scopes(shapes(12, 12, TRIANGLES)), 12, 12, 4),
    "honeycomb vertices": (lambda: on_edges(families.honeycomb(14, 20)[0]), 10, 14, 2),
    "repeated pairs": (lambda: on_scopes(shapes(12, 12, SQUARE + [shape[::-1] for shape in SQUARE])), 12, 12, 2),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", NATURAL)
@pytest.mark.slow
def test_lattices_are_swept_by_rows(name, seed):
    build, bits, blocks, bond = NATURAL[name]
    layout = make_layout(graph_of(shuffled(build(), seed)), Budget())
    assert layout.cut_bits <= bits + 1e-9
    assert layout.cells.n_blocks <= blocks
    assert layout.cells.shapes[:, 0].max() <= bond


def test_variables_on_the_edges_of_any_planar_graph_cost_no_more_than_its_edges():
    model = triangulation(120)[0]
    edges = [scope for scope, _ in model.factors if len(scope) == 2]
    assert make_layout(graph_of(on_edges(edges)), Budget()).cut_bits <= 4 * np.sqrt(120)


SMALL = {
    "vertices": lambda: on_edges(families.square(3)[0]),
    "dimers": lambda: families.dimers(2)[0],
    "plaquettes": lambda: on_scopes(shapes(4, 4, PLAQUETTE + SQUARE)),
    "triangular": lambda: on_scopes(shapes(4, 4, TRIANGULAR), evidence={5: 1}),
    "cylinder": lambda: on_scopes(shapes(3, 5, SQUARE, wrap=True)),
    "strong triangular": lambda: on_scopes(shapes(4, 4, TRIANGULAR), scale=3),
    "clock": lambda: ttz.MRF([5] * 8, [(scope, families.clock(5, 0.8)) for scope in [*shapes(2, 3, SQUARE), [6, 7]]]),
    "cold": lambda: on_scopes(shapes(4, 4, SQUARE), scale=40),
    "two parts": lambda: on_scopes([*shapes(3, 4, SQUARE), [12, 13, 14], [14, 16]]),
    "many states": lambda: on_scopes(shapes(2, 2, SQUARE), d=16),
}


@pytest.mark.parametrize("name", SMALL)
def test_value_marginals_and_samples_on_each_layout(name):
    model = shuffled(SMALL[name](), 0)
    joint = log_joint(list(model.cardinalities), model.factors, model.log, model.evidence).astype(float)
    log_z = float(true_log_z(model))
    found = ttz.marginals(model, "tt", tol=1e-9)
    assert found.result.lower <= log_z <= found.result.upper
    assert found.result.width < 1e-8
    for (scope, _), ours in zip(model.factors, found.factors, strict=True):
        assert np.allclose(ours, np.einsum(np.exp(joint - log_z), range(joint.ndim), scope), atol=1e-8)
    drawn = ttz.sample(model, 2000, rng=0)
    for v in range(model.n_variables):
        assert np.allclose(
            np.bincount(drawn.states[:, v], drawn.weights, len(found.variables[v])), found.variables[v], atol=0.05
        )


def through(rows_of_cores):
    """The dense vector after these blocks, and the log of its scale."""
    vector, log = np.ones(1), 0.0
    for cores in rows_of_cores:
        state = vector.reshape(1, 1, -1)
        for core in cores:
            state = np.einsum("dbmr,bmnc->dncr", state.reshape(len(state), *core.shape[:2], -1), core)
            state = state.reshape(-1, *state.shape[2:])
        vector, log = state.ravel() / state.max(), log + np.log(state.max())
    return vector, log


def matrices_of(graph, layout, levels=None):
    return make_matrices(split_tables(graph, layout), layout, 1e9, levels)


def log_product(matrices):
    blocks = list(matrices.blocks(forward=True))
    exponent = sum(block.exponent for block in blocks)
    return matrices.constant + through([block.cores for block in blocks])[1] + exponent * np.log(2)


@pytest.mark.parametrize("scopes", [shapes(5, 6, SQUARE), shapes(6, 6, TRIANGULAR), shapes(6, 5, PLAQUETTE)])
def test_each_direction_and_any_levels_give_z(scopes):
    model = on_scopes(scopes)
    graph, rng, truth = graph_of(model), np.random.default_rng(0), float(true_log_z(model))
    count = make_layout(graph, Budget()).directions
    assert count >= 2
    for direction in range(count):
        layout = make_layout(graph, Budget(), direction=direction)
        levels = 20 * rng.normal(size=layout.legs().mode_offsets[-1])
        assert log_product(matrices_of(graph, layout, levels=levels)) == pytest.approx(truth, abs=1e-10)


def log_mismatch(model):
    graph = graph_of(model)
    matrices = matrices_of(graph, make_layout(graph, Budget()))
    blocks = list(matrices.blocks(forward=True))
    left = through([block.cores for block in blocks[:6]])[0]
    right = through([[core.swapaxes(1, 2) for core in block.cores] for block in blocks[:5:-1]])[0]
    return np.log(np.linalg.norm(left) * np.linalg.norm(right) / (left @ right))


def test_strong_bonds_within_a_cut_are_shared_between_its_sides(monkeypatch):
    model = families.planar(families.triangular(12), -2.0)[0]
    shared = log_mismatch(model)
    monkeypatch.setattr("ttz.engines.transfer.layout.tuning.MOST_MISMATCH", np.inf)
    assert shared < log_mismatch(model) / 2  # the rest comes from the boundary


def test_missing_bonds_do_not_hide_rows_that_the_numbering_shows():
    rng = np.random.default_rng(0)
    layout = make_layout(graph_of(on_scopes([s for s in shapes(14, 14, PLAQUETTE) if rng.random() < 0.7])), Budget())
    assert layout.cut_bits <= 14


def test_overlapping_wide_factors_in_one_column_share_their_variables():
    layout = make_layout(graph_of(on_scopes([list(range(v, v + 4)) for v in range(40)])), Budget(), column_states=64)
    assert layout.cut_bits == 3


def test_cold_tables_that_peak_at_different_states_do_not_underflow():
    chain = [((v, v + 1), 500 * np.eye(2)) for v in range(7)]
    model = ttz.MRF([2] * 8, chain + [((v,), [400 * (v % 2), 400 * (1 - v % 2)]) for v in range(8)], log=True)
    graph = graph_of(model)
    assert log_product(matrices_of(graph, make_layout(graph, Budget()))) == pytest.approx(true_log_z(model))


@pytest.mark.parametrize("scopes", [[[v, v + 1] for v in range(30)], [[v, v + 1, v + 2] for v in range(0, 40, 2)]])
def test_messages_at_a_mode_of_a_chain_are_the_two_sides_products(scopes):
    graph = graph_of(on_scopes(scopes + [[v] for v in range(30)]))
    layout = make_layout(graph, Budget())
    left, right = mode_messages(
        split_tables(graph, layout).tables, layout, belief_propagation(graph, Budget(), damping=0.0)
    )
    blocks, vector, found = list(matrices_of(graph, layout).blocks(forward=True)), np.ones(1), []
    for block in blocks[:-1]:
        vector = vector @ block.cores[0][0, :, :, 0]
        found.append(np.log(vector[1] / vector[0]))
    assert np.allclose(sorted(found), sorted(left[1::2] - left[::2]))
    assert len(right) == 2 * len(found) > 0


def test_many_states_have_no_cores_of_four_axes():
    model = on_scopes(shapes(4, 3, SQUARE), d=16)
    graph = graph_of(model)
    layout = make_layout(graph, Budget())
    assert layout.cells.shapes.prod(axis=1).max() == 16**3
    assert log_product(matrices_of(graph, layout)) == pytest.approx(float(true_log_z(model)), abs=1e-10)


def test_states_far_from_the_data_are_dropped():
    model = families.segmentation(3, 21)[0]
    smaller = drop_light_states(prune(FactorGraph.from_model(model)), 1e-6, Budget()).graph
    assert smaller.cardinalities.max() <= 10
    assert smaller.error < 2e-8
    assert abs(log_product(matrices_of(smaller, make_layout(smaller, Budget()))) - true_log_z(model)) <= smaller.error


def test_a_plan_beyond_the_budget_is_refused_before_it_is_made():
    graph = graph_of(ttz.ising(np.zeros(400), np.ones((400, 400)) - np.eye(400)))
    with pytest.raises(TooLargeError, match="memory_limit"):
        make_layout(graph, Budget(Options(memory_limit=1e6)))


@pytest.mark.parametrize(
    ("build", "mirrored"),
    [
        (lambda: families.dimers(8)[0], True),
        (lambda: families.pairs(7, families.critical_potts(3))[0], True),
        (lambda: families.pairs(7, families.clock(6, 0.8))[0], True),
        (lambda: families.planar(families.cylinder(8, 8), 0.4)[0], True),
        (lambda: on_scopes(shapes(8, 8, SQUARE)), False),
    ],
)
def test_a_uniform_lattice_looks_alike_from_both_ends(build, mirrored):
    graph = graph_of(shuffled(build(), 0))
    assert (matrices_of(graph, make_layout(graph, Budget())).mirror_orders() is not None) == mirrored


@pytest.mark.parametrize("table", [families.HARD_SQUARE, families.THREE_COLOURS])
def test_a_symmetric_plan_has_symmetric_blocks_though_the_tables_have_zeros(table):
    model = families.pairs(6, table)[0]
    graph = graph_of(shuffled(model, 0))
    matrices = matrices_of(graph, make_layout(graph, Budget(), column_states=2, symmetric=True))
    dense = ttz.tt.TTMatrix(list(matrices.blocks(forward=True))[2].cores).to_dense()
    assert np.allclose(dense, dense.T)
    assert log_product(matrices) == pytest.approx(float(true_log_z(model)), abs=1e-10)
