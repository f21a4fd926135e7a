import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from hypothesis import Phase, find, given, settings
from numpy.testing import assert_array_equal

import ttz
from tests.oracles import kac_ward, log_joint, true_log_z
from ttz import testing
from ttz.models import MRF, FactorGroup, cube, grid, ising, lattice_edges, potts, sherrington_kirkpatrick, torus

PAIR = np.arange(1.0, 7.0).reshape(2, 3)


def test_factors_keep_their_order_and_are_grouped_by_shape():
    factors = [((0, 1), PAIR), ((), 2.0), ((2, 1), 2 * PAIR), ((1,), [1, 0, 3])]
    model = MRF([2, 3, 2], iter(factors))
    assert [(scope, table.tolist()) for scope, table in model.factors] == [
        (scope, np.asarray(table).tolist()) for scope, table in factors
    ]
    assert [group.index.tolist() for group in model.groups] == [[0, 2], [1], [3]]
    assert math.exp(true_log_z(model)) == pytest.approx(2 * 2 * (5**2 + 3 * 9**2))


def test_inputs_are_copied_and_arrays_are_read_only():
    table, counts, evidence = PAIR.copy(), np.array([2, 3]), {0: 1}
    model = MRF(counts, [((0, 1), table)], evidence=evidence)
    stacked = MRF.from_groups(counts, [FactorGroup(np.array([[0, 1]]), table[None], np.array([0]))])
    table[:], counts[:], evidence[0] = 0, 7, 0
    assert model.evidence == {0: 1}
    for built in (model, stacked):
        assert_array_equal(built.factors[0][1], PAIR)
        assert built.cardinalities.tolist() == [2, 3]
        assert not any(a.flags.writeable for a in (built.cardinalities, built.factors[0][1], built.groups[0].scopes))


def test_names_and_labels():
    model = MRF([2, 3], [(("a", "b"), PAIR)], names=["a", "b"], state_labels=[["no", "yes"], "xyz"], evidence={"a": 0})
    assert model.factors[0][0] == (0, 1)
    assert pickle.loads(pickle.dumps(model)).with_evidence({"b": "z"}).evidence == {0: 0, 1: 2}
    assert model.with_evidence({0: "yes"}).evidence == {0: 1}
    assert model.without_evidence().evidence == {}
    assert model.evidence == {0: 0}


def test_integer_names_win_over_numbers_unless_told():
    model = MRF([2, 2], names=[1, 2], state_labels=[(1, 0), (-1, 1)])
    assert model.resolve({1: 1, 2: -1}) == {0: 0, 1: 0}
    assert model.resolve({1: 1}, by_number=True) == {1: 1}
    with pytest.raises(ValueError, match="0 is not among the variables, which are 1, 2"):
        model.resolve({0: 1})


@pytest.mark.parametrize("shape", [(2, *[1] * 38, 3), (2, 3)])
def test_wide_scopes_lose_their_one_state_variables(shape):
    model = MRF([2, *[1] * 38, 3], [(range(40), PAIR.reshape(shape))])
    assert model.factors[0][0] == (0, 39)
    assert_array_equal(model.factors[0][1], PAIR)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([2, 0],), {}, "variable 1 has 0 states"),
        (([2.5],), {}, "whole number"),
        ((3,), {}, "flat list"),
        (([10**12],), {}, "the limit is"),
        (([3, 2], [((0, 1), PAIR)]), {}, r"factor 0 over variables \(0, 1\) has shape \(2, 3\).*Transpose"),
        (([2, 3], [((0, 1), PAIR.ravel())]), {}, "one axis for each variable"),
        (([2, 3], [((0, 2), PAIR)]), {}, "factor 0 .* 2 is not among the variables"),
        (([2, 3], [((0, -1), PAIR)]), {}, "-1 is not among"),
        (([2, 3], [((0, 1.0), PAIR)]), {}, "give an integer"),
        (([2], [((0, 0), np.eye(2))]), {}, "variable 0 twice"),
        (([2], [(0, [1, 2])]), {}, r"not a \(scope, table\) pair"),
        (([2], [((0,), [1, 1]), ((0,), [1, -1])]), {}, r"factor 1 has the entry -1.0 at \(1,\).*log=True"),
        (([2], [((0,), [1, np.inf])]), {}, "finite"),
        (([2], [((0,), [1, np.nan])]), {"log": True}, "entry nan"),
        (([2], [((0,), [1, np.inf])]), {"log": True}, "entry inf"),
        (([2], [((0,), [0, -1e300])]), {"log": True}, "-inf for a forbidden state"),
        (([2], [((0,), [1, 1j])]), {}, "real numbers"),
        (([2], [((0,), [1, 10**400])]), {}, "real numbers"),
        (([2], [((0,), [1, Fraction(1, 10**400)])]), {}, "beyond the range of float64"),
        (([2] * 30, [(range(30), np.broadcast_to(1.0, [2] * 30))]), {}, "limit"),
        (([2, 2],), {"names": "aa"}, "two of the variables are named 'a'"),
        (([2, 2],), {"names": "a"}, "1 names"),
        (([2],), {"state_labels": ["xyz"]}, "states of variable 0 number 2"),
        (([2],), {"evidence": {0: 2}}, "2 is not among the states of variable 0"),
        (([2],), {"names": "a", "evidence": {0: 0, "a": 1}}, "two states"),
    ],
)
def test_bad_models_are_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        MRF(*arguments, **options)


@pytest.mark.parametrize(
    ("scopes", "index", "message"),
    [
        ([[0]], [1], "once each"),
        ([[1]], [0], "names variable 1"),
        ([0], [0], "needs scopes"),
        ([[0.5]], [0], "integers"),
    ],
)
def test_bad_groups_are_refused(scopes, index, message):
    with pytest.raises(ValueError, match=message):
        MRF.from_groups([2], [FactorGroup(np.array(scopes), np.ones((1, 2)), np.array(index))])


H = [0.3, -0.2, 0.0, 1.1]
J = np.array([[0, 0.7, 0, -0.4], [0.7, 0, 1.3, 0], [0, 1.3, 0, 0], [-0.4, 0, 0, 0]])


@pytest.mark.parametrize(
    "couplings",
    [J, J.tolist(), scipy.sparse.csc_matrix(J), scipy.sparse.dok_array(J), {(1, 0): 0.7, (0, 3): -0.4, (1, 2): 1.3}],
)
def test_ising_counts_each_pair_once(couplings):
    model = ising(H, couplings, beta=0.6)
    spins = np.array(list(itertools.product([-1, 1], repeat=4)))
    expected = 0.6 * (spins @ H + np.einsum("si,ij,sj->s", spins, np.triu(J), spins))
    assert log_joint(model.cardinalities, model.factors, log=True).ravel() == pytest.approx(expected)
    assert [sorted(scope) for scope, _ in model.factors] == [[0], [1], [2], [3], [0, 1], [0, 3], [1, 2]]


@pytest.mark.parametrize("beta", [1 / 3, -77.7, 1e-320])
def test_log_error_covers_the_rounding_of_beta(beta):
    model = ising(H, J, beta)
    pairs = zip([*H, 0.7, -0.4, 1.3], model.factors, strict=True)
    moved = sum(abs(Fraction(beta) * Fraction(value) - Fraction(table.flat[-1])) for value, (_, table) in pairs)
    assert 0 < moved <= model.log_error <= 5e-16 * abs(beta) + 1e-322
    assert ising(H, J).log_error == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((H, np.triu(J)), r"J\[0, 1\] is 0.7 and J\[1, 0\] is 0.0.*J \+ J.T"),
        ((H, scipy.sparse.csr_array(np.tril(J))), "not symmetric"),
        ((H, J + np.eye(4)), "fill_diagonal"),
        ((H, J[:3]), "square"),
        ((H[:3], J), "h has 3 entries"),
        (([*H, 0], J), "h has 5 entries"),
        ((H, {(0, 4): 1}), "over 5 spins"),
        ((H, {(0, 1): 1, (1, 0): 1}), r"both \(0, 1\) and \(1, 0\)"),
        ((H, {(2, 2): 1}), "itself"),
        ((H, {(-1, 2): 1}), "numbered from 0"),
        ((H, {("a", "b"): 1}), "pairs of spin numbers"),
        ((H, {(0, 1): 1, (0, 1, 2): 1}), "pairs of spin numbers"),
        ((H, {(0, 1): np.nan}), "J must be finite"),
        ((H, J, np.inf), "beta must be finite"),
        ((H, 1e200 * J, 1e200), "the limit is 1e\\+150"),
    ],
)
def test_bad_couplings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ising(*arguments)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (5,), (2, 4), (3, 3), (3, 2, 4)])
def test_lattice_edges_join_exactly_the_neighbours(shape, periodic):
    def distance(a, b):
        steps = np.abs(np.subtract(a, b))
        return (np.minimum(steps, shape - steps) if periodic else steps).sum()

    sites = enumerate(np.ndindex(shape))
    expected = [[i, j] for (i, a), (j, b) in itertools.combinations(sites, 2) if distance(a, b) == 1]
    assert sorted(np.sort(lattice_edges(shape, periodic)).tolist()) == expected


def test_grid_matches_kac_ward():
    edges = lattice_edges((3, 4))
    couplings = np.random.default_rng(5).uniform(-1, 1, len(edges))
    expected = kac_ward(list(np.ndindex(3, 4)), edges, 0.8 * couplings)
    for model in (grid(3, 4, J=couplings, beta=0.8), grid(3, 4, J="uniform", beta=0.8, rng=5)):
        assert true_log_z(model) == pytest.approx(expected)


def test_rings_match_their_transfer_matrices():
    assert math.exp(true_log_z(torus(1, 5))) == pytest.approx((2 * math.cosh(1)) ** 5 + (2 * math.sinh(1)) ** 5)
    ring = potts(1, 5, states=4, periodic=True)
    assert math.exp(true_log_z(ring)) == pytest.approx((math.e + 3) ** 5 + 3 * (math.e - 1) ** 5)


def test_fields_land_on_their_sites():
    fields = np.arange(8.0).reshape(2, 2, 2)
    assert [table[1] for _, table in cube(2, h=fields).factors[:8]] == list(range(8))
    assert [table.tolist() for _, table in potts(2, states=2, h=fields).factors[:4]] == fields.reshape(4, 2).tolist()
    assert potts(1, 2, h=[1, 2]).factors[1][1].tolist() == [2, 0, 0]


def test_sherrington_kirkpatrick_couplings_have_variance_one_over_n():
    couplings = sherrington_kirkpatrick(200, coupling=2.0).groups[1].tables[:, 0, 0]
    assert len(couplings) == 200 * 199 // 2
    assert couplings.var() == pytest.approx(4 / 200, rel=0.05)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: grid(0), "at least 1"),
        (lambda: grid(2, J="normal"), "uniform"),
        (lambda: grid(2, 3, h=np.ones((3, 2))), r"shape \(2, 3\)"),
        (lambda: grid(10**6), "limit"),
        (lambda: potts(2, states=10**6), "limit"),
        (lambda: sherrington_kirkpatrick(10**6), "limit"),
    ],
)
def test_bad_lattices_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@given(testing.mrfs(min_variables=2, max_variables=4, max_arity=2, temperature=(1, 2), positive=True, log=True))
def test_strategy_respects_its_options(model):
    assert 2 <= model.n_variables <= 4
    assert all(len(scope) <= 2 and np.abs(table).max() <= 1 for scope, table in model.factors)


@given(testing.ising_grids(min_side=2, max_side=2, fields=False, temperature=(2, 2)))
def test_grid_strategy_respects_its_options(model):
    assert not model.groups[0].tables.any()
    assert model.n_factors == 8
    assert np.abs(model.groups[1].tables).max() <= 0.5


@pytest.mark.parametrize(
    "feature",
    [
        lambda model: true_log_z(model) == -np.inf,
        lambda model: model.evidence and model.log,
        lambda model: any(len(scope) == 4 for scope, _ in model.factors),
    ],
)
def test_strategy_reaches_the_hard_cases(feature):
    assert feature(find(testing.mrfs(), feature, settings=settings(max_examples=500, phases=[Phase.generate])))


@pytest.mark.parametrize(
    "table", [np.array([2**53 + 1, 0]), np.array([2**64 - 1, 0], np.uint64), [10**30, 0], [-(2**53) - 1, 0.5]], ids=str
)
def test_an_integer_log_weight_is_never_rounded(table):
    with pytest.raises(ValueError, match="float64 cannot hold"):
        MRF([2], [((0,), table)], log=True)
    assert MRF([2], [((0,), [2**60, -(2**70)])], log=True).factors[0][1].tolist() == [2**60, -(2**70)]


_ODD = 2**53 + 1
_FIELD = ttz.LogLinear([2], {"h": ttz.Term([0], [0, 1], feature="x")})


@pytest.mark.parametrize(
    "build",
    [
        lambda big: ising(np.array([big, -(2**53)]), {}),
        lambda big: ising(0, {(0, 1): big}),
        lambda big: ising(0, scipy.sparse.csr_array([[0, big], [big, 0]])),
        lambda big: ttz.SpinModel([1.0], {}, values=[0, big]),
        lambda big: grid(2, beta=big),
        lambda big: grid(2, h=[big, 0.5, 0, 0]),
        lambda big: ttz.models.pairwise([(0, 1)], [[big, 0], [0, 0]], log=True),
        lambda big: ttz.models.pairwise([(0, 1)], np.eye(2), unary=[big, 0], log=True),
        lambda big: ttz.LogLinear([2], {"h": ttz.Term([0], [0, big])}),
        lambda big: _FIELD.model([big], {"x": 1}),
        lambda big: _FIELD.model([1], {"x": big}),
    ],
)
def test_no_integer_on_its_way_to_a_log_weight_is_rounded(build):
    """With both spins up, the first model has ln Z = 1, and its rounded fields would prove 0."""
    with pytest.raises(ValueError, match="float64 cannot hold"):
        build(_ODD)
    build(_ODD + 1)
