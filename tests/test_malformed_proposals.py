"""Proposals of the wrong type, range or timing, each of which would make some bound false if it were taken."""

import math

import numpy as np
import pytest
import scipy.sparse as sparse

import ttz
from tests import rationals as q
from tests.engines.transfer.proof.test_block_norms import ring_of
from tests.engines.transfer.proof.test_matrices import NONE, graph_of, layout_of, plain_recipes
from tests.platforms import needs_long_double
from ttz.core.proof.checks import NoProofError
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.estimators.proof.gaussian import log_integral, mean_field_bound, whiten
from ttz.engines.estimators.proof.mean_field import proved_lower_bound
from ttz.engines.minibucket.proof.layout import BucketLayout
from ttz.engines.minibucket.proof.passes import Elimination
from ttz.engines.minibucket.proof.rules import Weighting
from ttz.engines.observables.proof.cases import cases
from ttz.engines.transfer.proof.layout import CellLayout
from ttz.engines.transfer.proof.matrices import Block, Matrices
from ttz.engines.transfer.proof.padded import Residuals
from ttz.engines.transfer.proof.tables import LogTables, WeightTables
from ttz.graph.proof.bounds import crude_bounds, state_lower
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.clauses import ClauseSolver
from ttz.graph.reduce.proof.components import split
from ttz.graph.reduce.proof.pruning import restrict
from ttz.graph.reduce.proof.soft_zeros import without_negligible
from ttz.graph.reduce.proof.walls import OnWalls
from ttz.learning.proof.layout import Layout
from ttz.learning.proof.tables import Contributions
from ttz.tt.proof.product import Site, multiply

OPPOSED = graph_of([2], [((0,), [10, 0]), ((0,), [0, 10])])


def test_an_exponent_that_would_swallow_the_slack():
    with pytest.raises(NoProofError, match="out of range"):
        multiply([Site(np.ones((1, 1, 1)), None)], np.ones(1), 2**50, None, lambda k, step: None)


def test_a_product_inside_a_product():
    sweep = Residuals(q.given([Block([np.ones((1, 1, 2, 1))], 0)] * 2), True)

    def choose(k, unrounded):
        q.advance(sweep, lambda k, unrounded: np.eye(2))
        return np.eye(2)

    with pytest.raises(NoProofError, match="another product"):
        q.advance(sweep, choose)
    assert sweep.waiting == len(sweep.log2_errors) == 1


def test_a_shift_with_masked_entries():
    logs = LogTables(OPPOSED, plain_recipes(OPPOSED))
    logs.shift(0, 0, np.ma.array([[5.0, -5.0], [5.0, -5.0]], mask=[[0, 1], [0, 1]]))
    assert logs.logs[0].tolist() == [[15, -5], [5, 5]]


def test_state_counts_whose_logs_would_be_half_precision():
    lower, upper = crude_bounds(FactorGraph.from_factors(np.uint8([3]), []))[0]
    assert lower <= math.log(3) <= upper


def test_a_ring_whose_length_would_wrap_round():
    cores = [np.ones((1, 1, 1, 1))]
    found, wanted = (ring_of(cores, pairs).log2_norm(Block(cores, 0)) for pairs in (np.int8(65), 65))
    assert found == wanted > 0


def test_starts_whose_differences_would_wrap_round():
    layout = layout_of([[(NONE, [v])] for v in range(3)], [[0], [1], [2]], (2, 2, 2))
    with pytest.raises(NoProofError, match="needs a cell"):
        CellLayout(layout.sizes, layout.labels, np.uint8([0, 2, 1, 3]), layout.kinds)


def test_a_gauge_that_changes_after_its_check():
    layout = layout_of([[([[], [], [0], []], [0])], [([[], [0], [], []], [])]], [[0]], (2,))
    gauge = np.ones(2)
    matrices = Matrices(layout, WeightTables(layout.sizes, layout.labels, [np.ones((2, 1))], 0.0, 0.0), gauge)
    before = matrices.build(range(1))[0].exponent
    gauge /= 4
    assert matrices.build(range(1))[0].exponent == before


def test_sources_that_can_be_read_only_once():
    recipes = [recipe._replace(sources=iter(recipe.sources)) for recipe in plain_recipes(OPPOSED)]
    assert LogTables(OPPOSED, recipes).logs[0].tolist() == [[10, 0], [0, 10]]


def test_a_walk_along_an_edge_that_is_not_there():
    ends = np.array([[0, 1], [1, 2], [2, 0]])
    graph = graph_of([2] * 3, [(tuple(edge), np.eye(2)) for edge in ends])
    with pytest.raises(NoProofError, match="not there"):
        OnWalls(graph, ends, [], [], sparse.csr_array(([1], [-1], [0, 1]), shape=(1, 3)))


def test_a_table_added_after_the_search_has_decided():
    solver = ClauseSolver(graph_of([2], [((0,), [-np.inf, 0])]), [0])
    solver.solve(lambda visits: True)
    with pytest.raises(NoProofError, match="before the search"):
        solver.add_table(0, 0)


@pytest.mark.parametrize("use", [state_lower, without_negligible])
def test_a_state_that_would_index_as_a_mask(use):
    with pytest.raises(ValueError, match="state numbers"):
        use(OPPOSED, np.array([True]))


def test_flags_that_would_index_as_numbers():
    with pytest.raises(NoProofError, match="one flag"):
        restrict(graph_of([3], [((0,), [0, 5, 9])]), np.array([0, 1, 1]))


def test_bundles_numbered_by_infinity():
    parts = split(graph_of([2, 3, 5], []), lambda sizes: np.full(len(sizes), np.inf))
    assert [part.cardinalities.tolist() for _, part in parts] == [[2, 3, 5]]


def test_pivots_that_would_index_as_a_mask():
    layout = BucketLayout(graph_of([2, 2], [((0, 1), np.eye(2)), ((1,), [0, 10])]))
    with pytest.raises(NoProofError, match="numbers of variables"):
        layout.add_round(np.array([True, True]), lambda tables, pivots: np.zeros(len(pivots), int))


def test_a_pass_inside_a_pass():
    layout = BucketLayout(OPPOSED)
    layout.add_round(np.array([0, 0]), lambda tables, pivots: np.arange(2))
    passes, rule = Elimination(OPPOSED, layout, 1), Weighting(np.full(2, 0.5), np.zeros(4))
    with pytest.raises(NoProofError, match="meanwhile"):
        passes.bound(lambda k: rule, lambda batch: passes.bound(lambda k: rule, lambda batch: None))


def test_a_pivot_that_is_another_one_counted_from_the_end():
    with pytest.raises(NoProofError, match="no variable"):
        list(cases(graph_of([2, 2, 2], []), [-2, 2]))


@pytest.mark.parametrize("mean", [np.array([3j]), np.int8([-128]), np.zeros((1, 1))])
def test_a_mean_that_is_no_float_vector(mean):
    model = ttz.SpinModel([0.0], [[0.0]], 1.0, ttz.REAL_LINE)
    assert mean_field_bound(model, mean) == log_integral(whiten(model, np.eye(1)), mean).lower == -math.inf


def test_a_model_that_is_not_gaussian():
    model = ttz.SpinModel([0.0], [[0.0]], 1.0)
    assert whiten(model, np.eye(1)) is None and mean_field_bound(model, np.zeros(1)) == -math.inf


@needs_long_double
def test_weights_below_the_range_of_float64():
    weights = np.full(2, np.longdouble(5e-324) * 1.4)
    assert proved_lower_bound(OPPOSED, weights) <= 10 + math.log(2)


def test_features_in_single_precision():
    zero = np.zeros(1, int)
    terms = Contributions(Layout(np.array([2]), [np.array([[0]])]), zero, zero, zero, np.float32([0.1]))
    with pytest.raises(NoProofError, match="float64"):
        terms.entries(np.ones(1), np.float32([[0.3]]))


def test_a_cooled_bound_that_would_overflow_or_underflow():
    assert Cooling(OPPOSED, 200).bound(np.float32(2)) >= 2.0**-199
    cooling = Cooling(OPPOSED, -600)
    assert cooling.bound(1e200) == math.inf and cooling.bound(-1e200) > -math.inf == cooling.bound(-math.inf)


@needs_long_double
def test_tables_with_more_digits_than_float64_are_refused():
    model = ttz.models.grid(2, h="uniform")
    plan, tables = ttz.prepare(model), [np.zeros(group.tables.shape, np.longdouble) for group in model.groups]
    assert plan.log_z(tables).log_z == pytest.approx(4 * math.log(2))
    tables[0][0] = np.longdouble(2**20) + 2.0**-34
    with pytest.raises(ValueError, match="more digits"):
        plan.log_z(tables)
