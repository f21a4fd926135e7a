"""Each equation of docs/proofs/matrices.md, in ball or exact arithmetic, for proposals that are random or hostile."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

from ttz.core.budget import Budget
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.floats import UNIT
from ttz.engines.transfer.gauge.halves import EvenSplit
from ttz.engines.transfer.layout.cells import build_layout
from ttz.engines.transfer.layout.network import Legs, build_network
from ttz.engines.transfer.layout.placement import FactorPlaces, Placement, distinct_scopes
from ttz.engines.transfer.proof.cell import Wiring, contract
from ttz.engines.transfer.proof.layout import CellKind, CellLayout
from ttz.engines.transfer.proof.matrices import GAUGE_BITS, Matrices
from ttz.engines.transfer.proof.tables import LogTables, Recipe, WeightTables
from ttz.engines.transfer.proof.terms import cores_by_terms, terms_of
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.tt.proof.loops import compiled_loops

SEEDS = st.integers(0, 2**32)
QUICK = settings(max_examples=60, derandomize=True, deadline=None)


@pytest.fixture(autouse=True, scope="module")
def _many_digits():
    with ctx.workprec(300):
        yield


def balls(array):
    return np.vectorize(lambda x: arb(float(x)), otypes=[object])(array)


def ball_exp(logs):
    return np.vectorize(lambda x: arb(float(x)).exp() if x > -np.inf else arb(0), otypes=[object])(logs)


def total(sizes, tables):
    """The sum over all labels of the product of (labels, table) pairs, by brute force."""
    states = itertools.product(*map(range, sizes))
    return sum(math.prod(table[tuple(x[v] for v in scope)] for scope, table in tables) for x in states) + arb(0)


def true_z(graph):
    return total(graph.cardinalities, [(scope, ball_exp(table)) for scope, table in graph.factors()])


def z_of_tables(tables):
    pairs = zip(tables.labels, tables.stacks, strict=True)
    each = [(scope, balls(stack[..., k])) for labels, stack in pairs for k, scope in enumerate(labels)]
    return total(tables.sizes, each) * arb(tables.constant).exp()


def z_of_blocks(matrices, slack=0.0):
    """The product of the blocks, with ``slack`` added to every entry of every core."""
    vector = np.array([arb(1)])
    for block in matrices.build(range(matrices.n_blocks)):
        state = vector.reshape(1, 1, -1)  # modes done, bond, modes to do
        for core in block.cores:
            assert 0 <= core.min() <= core.max() <= 1
            entries = balls(core) + slack
            state = state.reshape(len(state), len(core), core.shape[1], -1)
            state = np.tensordot(state, entries, ((1, 2), (0, 1))).transpose(0, 2, 3, 1)
            state = state.reshape(-1, *state.shape[2:])
        vector = state.ravel() * arb(2) ** block.exponent
    return vector[0] * arb(matrices.constant).exp()


def assert_within(value, truth, error):
    assert abs(value.log() - truth.log()) <= error


def graph_of(sizes, factors, constant=0.0):
    return FactorGraph.from_factors(np.array(sizes), [(s, np.array(t, float)) for s, t in factors], constant)


def plain_recipes(graph):
    """One table for each factor."""
    rows = [np.arange(len(group.scopes)) for group in graph.groups]
    return [
        Recipe(group.scopes, [(g, rows[g], tuple(range(group.scopes.shape[1])), rows[g])])
        for g, group in enumerate(graph.groups)
    ]


def random_proposal(graph, rng):
    """Any order, blocks, slots, splits and columns."""
    n, (scopes, where) = graph.n_variables, distinct_scopes([group.scopes for group in graph.groups])
    places = [FactorPlaces(*rng.integers(3, size=(2, len(scope))), rng.random(scope.shape) < 0.15) for scope in scopes]
    places = [own._replace(in_two_blocks=(rng.random(len(own.split)) < 0.3) & ~own.split.any(axis=1)) for own in places]
    network = build_network(graph, scopes, where, Placement(rng.permutation(n), *rng.integers(3, size=(3, n)), places))
    return network, build_layout(network, int(rng.choice([2, 8])), Budget())[0]


def small_graph(rng, temperature):
    sizes = rng.choice([1, 2, 2, 2, 3], size=rng.integers(1, 5))
    scopes = [rng.permutation(np.flatnonzero(sizes > 1))[: rng.integers(1, 4)] for _ in range(rng.integers(6))]
    zeros = rng.choice([0, 0, 0.2])
    tables = (np.where(rng.random(sizes[s]) < zeros, -np.inf, rng.normal(size=sizes[s]) / temperature) for s in scopes)
    return graph_of(sizes, [(tuple(s), table) for s, table in zip(scopes, tables, strict=True) if len(s)])


@QUICK
@given(SEEDS)
def test_any_proposal_gives_true_matrices(seed):
    """(M11): random layouts, halves that are right, nearly right or nonsense, and gauges that need not cancel."""
    rng = np.random.default_rng(seed)
    graph = small_graph(rng, 10 ** rng.uniform(-3, 1))
    network, layout = random_proposal(graph, rng)

    def halves(logs):
        first, second = EvenSplit(logs).halves()
        return first + rng.choice([0, 0, 3e-13, 1.0, np.inf, np.nan]) * rng.random(first.shape), second

    tables = LogTables(graph, network.recipes)
    for s, axis in network.splits:
        tables.split(s, axis, halves(tables.logs[s]) if axis == 0 and network.labels[s].shape[1] == 2 else None)
    legs = Legs(network)
    shifts = rng.choice([0, 0, 1e-9, 0.1]) * rng.normal(size=len(legs.node_states))
    levels = rng.choice([0, 1, 100, 1e4]) * rng.normal(size=len(legs.before_mode))
    shifts[legs.before_mode] += levels
    shifts[legs.after_mode] -= levels
    for s, own in enumerate(legs.by_stack(shifts)):
        for axis, shift in enumerate(own):
            tables.shift(s, axis, shift)
    gauge = 2.0 ** -(rng.choice([0, 3, GAUGE_BITS]) * rng.random(layout.shapes[layout.shapes[:, 1] > 1, 1].sum()))
    matrices = Matrices(layout, tables.weights(), gauge)
    truth, room = true_z(graph), arb(matrices.error).exp()
    assert not truth > z_of_blocks(matrices, 2.0**-600) * room
    low = z_of_blocks(matrices)
    assert not truth * room < low - (z_of_blocks(matrices, 2.0**-600) - low)


@QUICK
@given(SEEDS)
def test_matrices_of_a_warm_model_are_accurate_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    graph = small_graph(rng, 1.0)
    network, layout = random_proposal(graph, rng)
    tables = LogTables(graph, network.recipes)
    for s, axis in network.splits:
        tables.split(s, axis)
    matrices, truth = Matrices(layout, tables.weights()), true_z(graph)
    assert matrices.error < 1e-12
    assert abs(z_of_blocks(matrices) - truth) <= 1e-12 * truth.upper()


@QUICK
@given(SEEDS)
@pytest.mark.slow
def test_listed_products_give_the_same_cores(seed):
    """(M7), by the compiled loop. Its product is also checked against the true Z."""
    rng = np.random.default_rng(seed)
    graph = small_graph(rng, 1.0)
    network, layout = random_proposal(graph, rng)
    tables = LogTables(graph, network.recipes)
    for s, axis in network.splits:
        tables.split(s, axis)
    matrices, truth = Matrices(layout, tables.weights()), true_z(graph)
    with compiled_loops(True):
        assert abs(z_of_blocks(matrices) - truth) <= 1e-12 * truth.upper()
        for kind in layout.kinds:
            if (terms := terms_of(kind.wiring)) is not None:
                expected = kind.wiring.cores(matrices.tables_of(kind), len(kind.cells))
                found = cores_by_terms(terms, matrices.flat_stacks, kind.rows)
                np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=1e-13)


@settings(QUICK, max_examples=150)
@given(SEEDS)
def test_a_damaged_layout_is_refused_or_still_right(seed):
    """(M8): one change to a true layout."""
    rng = np.random.default_rng(seed)
    graph = small_graph(rng, 1.0)
    network, layout = random_proposal(graph, rng)
    kinds, starts, k = list(layout.kinds), layout.starts.copy(), rng.integers(len(layout.kinds))
    wiring, cells, rows, names = kinds[k].wiring, *(part.copy() for part in kinds[k][1:])
    sides, tables = [list(side) for side in wiring.sides], list(wiring.tables)
    damage, side = rng.integers(7), sides[rng.integers(4)]
    if damage < 3 and (target := (cells, rows, names)[damage]).size:
        target.flat[rng.integers(target.size)] += rng.choice([-1, 1])
    elif damage == 3:
        side[:] = side[1:] if rng.random() < 0.5 else side[::-1]
    elif damage == 4:
        side.append(int(rng.integers(len(wiring.sizes))))
    elif damage == 5:
        starts[rng.integers(len(starts))] += rng.choice([-1, 1])
    elif tables:
        tables, rows = tables[1:], rows[:, 1:]
    kinds[k] = CellKind(Wiring(sides, tables, wiring.sizes), cells, rows, names)
    try:
        layout = CellLayout(layout.sizes, layout.labels, starts, kinds)
    except (ValueError, IndexError):
        return
    logs = LogTables(graph, network.recipes)
    for s, axis in network.splits:
        logs.split(s, axis)
    truth = true_z(graph)
    assert abs(z_of_blocks(Matrices(layout, logs.weights())) - truth) <= 1e-12 * truth.upper()


def layout_of(blocks, tables, sizes=(2, 2)):
    """Blocks of cells, each given as (four sides, rows of the one stack), with labels by their names."""
    kinds, labels = [], np.array(tables)
    for sides, rows in itertools.chain(*blocks):
        names = sorted({*itertools.chain(*sides), *labels[rows].ravel()})
        own = [(0, [names.index(v) for v in labels[row]]) for row in rows]
        wiring = Wiring([[names.index(v) for v in side] for side in sides], own, [sizes[v] for v in names])
        kinds.append(CellKind(wiring, np.array([len(kinds)]), np.array([rows], dtype=int), np.array([names])))
    return CellLayout(np.array(sizes), [labels], np.cumsum([0, *map(len, blocks)]), kinds)


NONE = [[], [], [], []]
FAULTS = {
    "must be in one cell": ([[(NONE, [0, 0])]], [[0, 1]]),
    "summed twice": ([[(NONE, [0]), (NONE, [1])]], [[0, 1], [0, 1]]),
    "never summed": ([[(NONE, [0]), (NONE, [1])]], [[0], [0]]),
    "bond is loose": ([[([[], [], [], [0]], [0])], [([[0], [], [], []], [1])]], [[0], [0]], (2,)),
    "mode is loose": ([[([[], [], [0], []], [0]), ([[], [0], [], []], [1])]], [[0], [0]], (2,)),
    "different labels": ([[([[], [], [], [0, 1]], [0]), ([[1, 0], [], [], []], [1])]], [[0, 1], [0, 1]]),
    "columns of a cut": (
        [[([[], [], [0], []], [0]), ([[], [], [1], []], [1])], [([[], [0, 1], [], []], [])]],
        [[0], [1]],
    ),
    "needs two states": ([[([[], [], [0], []], [0])], [([[], [0], [], []], [])]], [[0]], (1,)),
    "could overflow": ([[(NONE, list(range(401)))]], [[v] for v in range(401)], (2,) * 401),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.replace(" ", "-"))
def test_each_fault_of_a_layout_is_named(fault):
    with pytest.raises(ValueError, match=fault):
        layout_of(*FAULTS[fault])


def test_cells_must_agree_with_the_tables():
    layout = layout_of([[(NONE, [0])]], [[0, 1]])
    with pytest.raises(ValueError, match="wrong labels"):
        CellLayout(layout.sizes, [np.array([[1, 0]])], layout.starts, layout.kinds)
    with pytest.raises(ValueError, match="wrong size"):
        CellLayout(np.array([2, 3]), layout.labels, layout.starts, layout.kinds)
    idle = layout.kinds[0]._replace(wiring=Wiring(NONE, [(0, [0, 1])], [2, 2, 2]), names=np.array([[0, 1, 2]]))
    with pytest.raises(ValueError, match="idle"):
        CellLayout(np.array([2, 2, 2]), layout.labels, layout.starts, [idle])
    graph = graph_of([2, 2], [((1, 0), np.eye(2))])
    with pytest.raises(ValueError, match="other tables"):
        Matrices(layout, LogTables(graph, plain_recipes(graph)).weights())


def test_every_factor_is_used_once_on_its_own_variables():
    graph = graph_of([2, 2, 2], [((0, 1), np.eye(2)), ((1, 2), np.eye(2))])
    scopes, both = graph.groups[0].scopes, np.arange(2)
    for source, message in [
        ((0, both[:1], (0, 1), both[:1]), "exactly once"),
        ((0, 0 * both, (0, 1), 0 * both), "exactly once"),
        ((0, both, (1, 0), both), "misplaced"),
        ((0, both, (0, 1), both[::-1]), "misplaced"),
        ((0, both, (-2, 1), both), "malformed"),
    ]:
        with pytest.raises(ValueError, match=message):
            LogTables(graph, [Recipe(scopes, [source])])
    with pytest.raises(ValueError, match="exactly once"):
        LogTables(graph, [Recipe(scopes, [(0, both, (0, 1), both)], half=True)])


@pytest.mark.parametrize("weight", [0.0, -1.0, 2.0, 2.0 ** -(GAUGE_BITS + 1), np.nan])
def test_a_gauge_out_of_range_is_refused(weight):
    layout = layout_of([[([[], [], [0], []], [0])], [([[], [0], [], []], [])]], [[0]], (2,))
    tables = WeightTables(layout.sizes, layout.labels, [np.ones((2, 1))], 0.0, 0.0)
    with pytest.raises(ValueError, match="out of range"):
        Matrices(layout, tables, np.array([1.0, weight]))


@pytest.mark.parametrize("shift", [np.inf, -np.inf, np.nan])
def test_shifts_must_be_finite(shift):
    graph = graph_of([2], [((0,), [0, 0])])
    with pytest.raises(ValueError, match="finite"):
        LogTables(graph, plain_recipes(graph)).shift(0, 0, np.array([[0], [shift]]))


def test_an_addition_is_charged():
    """(M2)"""
    graph = graph_of([2], [((0,), [1, 1])])
    found = LogTables(graph, plain_recipes(graph))
    found.shift(0, 0, np.full((2, 1), 0.99 * UNIT))
    assert abs(1 + Fraction(0.99 * UNIT) - Fraction(found.logs[0][0, 0])) <= found.errors[0][0, 0] < 1.01 * UNIT


def test_repeated_factors_are_charged():
    """(M3): every addition rounds down."""
    terms = [1.0] + [0.99 * UNIT] * 100
    graph = graph_of([2], [((0,), [term, term]) for term in terms])
    found = LogTables(graph, [Recipe(np.array([[0]]), [(0, np.arange(101), (0,), np.zeros(101, int))])])
    assert 0 < abs(sum(map(Fraction, terms)) - Fraction(found.logs[0][0, 0])) <= found.errors[0][0, 0]


def test_errors_of_logs_reach_the_total():
    """(M6): the sum of three factors is computed as 0, and is 1e-9."""
    graph = graph_of([2], [((0,), [term, term]) for term in (1e8, 1e-9, -1e8)])
    tables = LogTables(graph, [Recipe(np.array([[0]]), [(0, np.arange(3), (0,), np.zeros(3, int))])]).weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


def test_a_weight_that_only_seems_to_underflow_is_charged():
    """(M6): the second state's log is computed as -1000, and is 1000."""
    graph = graph_of([2], [((0,), [0, term]) for term in (2.0**70, 2000.0, -(2.0**70), -1000.0)])
    tables = LogTables(graph, [Recipe(np.array([[0]]), [(0, np.arange(4), (0,), np.zeros(4, int))])]).weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


def test_a_sum_that_overflows_leaves_no_bound():
    """(M6): the second state's log is computed as -inf, and is 0."""
    graph = graph_of([2], [((0,), [0, term]) for term in (-1e308, -1e308, 1e308, 1e308)])
    with np.errstate(over="ignore"):
        logs = LogTables(graph, [Recipe(np.array([[0]]), [(0, np.arange(4), (0,), np.zeros(4, int))])])
    assert logs.weights().error == np.inf


def test_a_huge_negative_log_costs_nothing():
    graph = graph_of([2], [((0,), [1, -1e200])])
    assert LogTables(graph, plain_recipes(graph)).weights().error < 1e-14


def test_exponentials_are_charged(monkeypatch):
    """(M6), with an ``exp`` that is three units in the last place too small."""
    exp = np.exp
    monkeypatch.setattr(np, "exp", lambda x: exp(x) * (1 - 6 * UNIT))
    graph = graph_of([2], [((0,), [0, 0])] * 5)
    tables = LogTables(graph, plain_recipes(graph)).weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


def test_the_sum_of_the_peaks_is_charged():
    """(M6)"""
    graph = graph_of([2], [((0,), [1e6, 1e6]), ((0,), [0.1, 0.1])])
    tables = LogTables(graph, plain_recipes(graph)).weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


def test_the_graphs_own_error_is_kept():
    graph = FactorGraph(np.array([2]), (), 0.0, 1e-3)
    assert LogTables(graph, [Recipe(np.array([[0]]), [])]).weights().error >= 1e-3


@pytest.mark.parametrize("fault", [5e-13, -5e-13, 0.5, np.nan])
def test_a_split_is_charged_its_deviation_or_not_used(fault):
    """(M4)"""
    graph = graph_of([2, 2], [((0, 1), np.eye(2))])
    logs = LogTables(graph, plain_recipes(graph))
    first, second = EvenSplit(logs.logs[0]).halves()
    assert logs.split(0, 0, (first + fault, second)).tolist() == [abs(fault) < 1e-12]
    tables = logs.weights()
    assert_within(z_of_tables(tables), true_z(graph), min(tables.error, 1e-12))


def charge_of_split(entry, fault, error=0.0):
    """For halves of a constant table whose product is ``fault`` too large in its logs."""
    graph = graph_of([2, 2], [((0, 1), np.full((2, 2), entry))])
    logs = LogTables(graph, plain_recipes(graph))
    logs.errors[0] += error
    assert logs.split(0, 0, (np.where(np.eye(2), fault, -np.inf)[:, :, None], logs.logs[0])).all()
    return logs._charges[-1]


def test_the_measurement_of_a_split_allows_for_its_own_rounding():
    """(M4): first + second rounds to the table, and differs from it."""
    assert charge_of_split(-600.0, 5e-14) >= 5e-14
    assert charge_of_split(-600.0, 5e-14, 1e-13) >= 1.5e-13
    assert charge_of_split(0.0, UNIT / 2) >= UNIT / 2


def test_shifts_that_do_not_cancel_are_charged():
    """(M5)"""
    graph = graph_of([2], [((0,), [0, 0])] * 2)
    logs = LogTables(graph, plain_recipes(graph))
    logs.shift(0, 0, np.array([[5.0, -4.0], [1.0, -1.0]]))
    tables = logs.weights()
    assert_within(z_of_tables(tables), true_z(graph), min(tables.error, 1.01))


def test_shifts_that_only_seem_to_cancel_are_charged():
    """(M5): each shift takes a table to 0 exactly, and their sum is computed as 0."""
    shifts = np.array([1e8, 1e-9, -1e8])
    graph = graph_of([2], [((0,), [-shift, -shift]) for shift in shifts])
    logs = LogTables(graph, plain_recipes(graph))
    logs.shift(0, 0, np.array([shifts, shifts]))
    tables = logs.weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


def one_cell(stack, labels, sizes, after=()):
    """The matrices of a cell with all these tables, which hold no error. Modes ``after`` it end in a second block."""
    blocks = [[([[], [], list(after), []], list(range(len(labels))))]] + [[([[], list(after), [], []], [])]] * len(
        after
    )
    layout = layout_of(blocks, labels, sizes)
    return layout, WeightTables(layout.sizes, layout.labels, [stack], 0.0, 0.0)


def test_roundings_in_a_core_are_charged():
    """(M9): each of 200 products rounds down by nearly half a unit in the last place."""
    rng, factors, product = np.random.default_rng(0), [], 1.0
    for _ in range(200):
        tries = (1 - rng.random(20) / 1000).tolist()
        factors.append(max(tries, key=lambda x: Fraction(product) * Fraction(x) - Fraction(product * x)))
        product *= factors[-1]
    layout, tables = one_cell(np.array([factors, [0.0] * 200]), [[0]] * 200, (2,))
    matrices = Matrices(layout, tables)
    assert abs(z_of_blocks(matrices).log() - z_of_tables(tables).log()) > 50 * UNIT
    assert_within(z_of_blocks(matrices), z_of_tables(tables), matrices.error)


def test_roundings_of_the_gauge_are_charged():
    """(M9): a mode passes 60 cells without tables, in a gauge whose quotients round down."""
    rng, gauge = np.random.default_rng(0), [1.0]
    for _ in range(60):
        tries = rng.uniform(0.5, 1, 20).tolist()
        gauge.append(min(tries, key=lambda x: Fraction(x / gauge[-1]) * Fraction(gauge[-1]) / Fraction(x)))
    passing = [[([[], [0], [0], []], [])]] * 60
    layout = layout_of([[([[], [], [0], []], [0])], *passing, [([[], [0], [], []], [])]], [[0]], (2,))
    tables = WeightTables(layout.sizes, layout.labels, [np.ones((2, 1))], 0.0, 0.0)
    matrices = Matrices(layout, tables, np.repeat(gauge, 2))
    assert_within(z_of_blocks(matrices), arb(2), matrices.error)


def assert_underflow_is_covered(matrices, core, exact):
    block = matrices.build(range(matrices.n_blocks))[core]
    stored = Fraction(block.cores[0].ravel()[-1])
    assert abs(exact / Fraction(2) ** block.exponent - stored) <= Fraction(2) ** -600


def test_rescaling_does_not_magnify_an_underflow():
    """(M10): the core's entries are 2**-600 and, lost to underflow, 2**-1080."""
    layout, tables = one_cell(np.array([[2.0**-300] * 2, [2.0**-540] * 2]), [[0], [0]], (2,), after=[0])
    assert_underflow_is_covered(Matrices(layout, tables), 0, Fraction(2) ** -1080)


def test_long_sums_do_not_magnify_an_underflow():
    """(M10): an entry is lost to underflow, and would then have been doubled 300 times."""
    stack = np.ones((2, 302))
    stack[:, :2] = [[2.0**-500] * 2, [2.0**-540] * 2]
    layout, tables = one_cell(stack, [[0], [0], *([v] for v in range(1, 301))], (2,) * 301, after=[0])
    assert_underflow_is_covered(Matrices(layout, tables), 0, Fraction(2) ** -780)


def test_the_gauge_does_not_magnify_an_underflow():
    """(M10): an entry is lost to underflow, and would then have been divided by the smallest weight."""
    layout = layout_of([[([[], [], [0], []], [])], [([[], [0], [], []], [0, 1])]], [[0], [0]], (2,))
    tables = WeightTables(layout.sizes, layout.labels, [np.array([[2.0**-300] * 2, [2.0**-540] * 2])], 0.0, 0.0)
    matrices = Matrices(layout, tables, np.array([1, 2.0**-GAUGE_BITS]))
    assert_underflow_is_covered(matrices, 1, Fraction(2) ** (GAUGE_BITS - 1080))


def test_halves_in_single_precision_are_measured_in_double():
    """(M4): in float32, first + second is the table."""
    graph = graph_of([2, 2], [((0, 1), np.eye(2))])
    logs = LogTables(graph, plain_recipes(graph))
    logs.level(0)
    first, second = np.where(np.eye(2), [[[2.0**-26]], [[-(2.0**-26)]]], [[[-np.inf]], [[-1]]]).astype(np.float32)
    logs.split(0, 0, (first[:, :, None], second[:, :, None]))
    tables = logs.weights()
    assert_within(z_of_tables(tables), true_z(graph), tables.error)


@pytest.mark.parametrize(
    "refused",
    [
        pytest.param(lambda logs: (logs.level(0), logs.split(0, 0, (logs.logs[0], logs.logs[0][:1]))), id="halves"),
        pytest.param(lambda logs: (logs.shift(0, 0, np.ones((2, 1))), logs.shift(0, -2, np.ones((2, 1)))), id="shifts"),
        pytest.param(lambda logs: logs.split(0, -1), id="axis"),
        pytest.param(lambda logs: logs.split(-1, 0), id="stack"),
    ],
)
def test_a_refused_proposal_leaves_true_tables(refused):
    """(M1)"""
    graph = graph_of([2, 2], [((0, 1), np.eye(2))])
    logs = LogTables(graph, plain_recipes(graph))
    with pytest.raises(NoProofError):
        refused(logs)
    for tables in (logs.weights(), logs.weights()):
        assert_within(z_of_tables(tables), true_z(graph), tables.error)


def test_no_label_is_taken_for_the_axis_of_cells():
    """(M7): with 52 labels, einsum has no letter left for the cells."""
    assert contract([np.ones((1,) * 50 + (2, 2))], [list(range(51))], []).tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"[sS]ubscript"):
        contract([np.ones((1,) * 51 + (2, 2))], [list(range(52))], [])


def test_rows_that_would_index_as_a_mask_are_refused():
    """(M3), (M8): counting would read them as the numbers 0 and 1."""
    graph, mask = graph_of([2, 2], [((0,), [0, 1]), ((1,), [2, 7])]), np.array([False, True])
    with pytest.raises(ValueError, match="integers"):
        LogTables(graph, [Recipe(np.array([[0], [1]]), [(0, mask, (0,), mask)])])
    with pytest.raises(ValueError, match="no list of variables"):
        LogTables(graph_of([2, 2], []), [Recipe(mask[None], [])])
    layout = layout_of([[([[], [], [0], []], [0])], [([[], [0], [], []], [])]], [[0]], (2,))
    kinds = [kind._replace(rows=kind.rows.astype(bool)) for kind in layout.kinds]
    with pytest.raises(ValueError, match="integers"):
        CellLayout(layout.sizes, layout.labels, layout.starts, kinds)
