import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.optimize
from scipy.special import logsumexp

import ttz
from ttz.learning import LogLinear, Term, log_likelihood
from ttz.models import lattice_edges

CARDINALITIES = [2, 3, 2, 3]
PAIR = np.array([[1.0, -0.5, 0.25], [0.0, 2.0, -1.0]])
FAMILY = LogLinear(
    CARDINALITIES,
    {
        "bias": Term([1, 3]),
        "pair": Term([(0, 1), (2, 1), (0, 3)], PAIR, tied=["b", "a", "b"]),
        "back": Term([(1, 0), (3, 2)], [PAIR.T, PAIR.T**2], tied=True, feature="x"),
        "triple": Term([(2, 3, 0)], np.arange(12.0).reshape(2, 3, 2) / 12, feature="y"),
    },
)
STATES = list(itertools.product(*map(range, CARDINALITIES)))


def statistics(s, x, y, number=float):
    """What each weight of FAMILY multiplies, written out by hand."""
    pair = [[number(entry) for entry in line] for line in PAIR]
    back = [(number(x[0]), pair[s[0]][s[1]]), (number(x[1]), pair[s[2]][s[3]])]
    return [
        *(int(s[v] == state) for v in (1, 3) for state in range(3)),
        pair[s[2]][s[1]],
        pair[s[0]][s[1]] + pair[s[0]][s[3]],
        sum(feature * entry for feature, entry in back),
        sum(feature * entry**2 for feature, entry in back),
        number(y) * number((6 * s[2] + 2 * s[3] + s[0]) / 12),
    ]


def examples(count, seed=0):
    rng = np.random.default_rng(seed)
    contexts = rng.integers(3, size=count)
    features = {"x": rng.normal(size=(3, 2))[contexts], "y": rng.normal(size=3)[contexts]}
    return rng.integers(CARDINALITIES, size=(count, 4)), features


def reference_optimum(states, features, l2, alternatives):
    """Minimise the loss by brute force, where each example competes with each list in ``alternatives(state)``."""
    blocks = [
        np.array([statistics(other, x, y) for other in others]) - statistics(s, x, y)
        for s, x, y in zip(states, features["x"], features["y"], strict=True)
        for others in alternatives(s)
    ]
    width = max(map(len, blocks))
    mask = np.array([np.arange(width) < len(block) for block in blocks])
    stacked = np.array([np.resize(block, (width, 11)) for block in blocks])

    def loss(w):
        return logsumexp(stacked @ w, b=mask, axis=1).sum() / len(states) + l2 / 2 * w @ w

    return scipy.optimize.minimize(loss, np.zeros(11), tol=1e-9).x


@pytest.mark.parametrize("method", ["auto", "exact", "tt"])
def test_conditional_fit_finds_the_maximum(method):
    states, features = examples(30)
    found = ttz.fit(FAMILY, states, features, method=method, l2=0.1)
    assert found.converged and found.gradient <= 1e-6
    np.testing.assert_allclose(found.weights, reference_optimum(states, features, 0.1, lambda s: [STATES]), atol=2e-5)
    assert {name: w.shape for name, w in found.terms.items()} == {
        "bias": (2, 3),
        "pair": (2,),
        "back": (2,),
        "triple": (1,),
    }


def test_pseudo_likelihood_finds_its_maximum():
    def single_changes(s):
        return [[[*s[:v], state, *s[v + 1 :]] for state in range(d)] for v, d in enumerate(CARDINALITIES)]

    states, features = examples(30)
    found = ttz.fit(FAMILY, states, features, method="pseudo_likelihood", l2=0.1)
    np.testing.assert_allclose(found.weights, reference_optimum(states, features, 0.1, single_changes), atol=2e-5)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3, 1e9])
def test_log_likelihood_holds_the_value_in_exact_arithmetic(scale):
    states, features = examples(6, seed=1)
    weights = scale * np.random.default_rng(2).normal(size=11)
    with mpmath.workdps(60):
        truth = 0
        for s, x, y in zip(states, features["x"], features["y"], strict=True):
            scores = [mpmath.fdot(weights.tolist(), statistics(t, x, y, mpmath.mpf)) for t in [s, *STATES]]
            truth += (scores[0] - mpmath.log(mpmath.fsum(map(mpmath.exp, scores[1:])))) / len(states)
        for method in ("bp", "mean_field", "auto"):
            found = log_likelihood(FAMILY, weights, states, features, method=method)
            assert found.lower <= truth <= found.upper and found.lower <= found.value <= found.upper
    assert found.upper - found.lower < 1e-11 * max(scale, 1)


def test_bounds_cover_cancellation_within_a_table():
    """In float64 the three contributions add up to 0; their true sum is 1."""
    family = LogLinear([2], {name: Term([0], [0, 1]) for name in "abc"})
    weights = [1e17, 1, -1e17]
    assert sum(map(Fraction, weights)) == 1 and family.model(weights).factors[0][1][1] == 0
    found, result = log_likelihood(family, weights, [[1]]), ttz.partition_function(family.model(weights), "exact")
    assert found.lower <= 1 - math.log1p(math.e) <= found.upper
    assert result.lower <= math.log1p(math.e) <= result.upper


@pytest.mark.parametrize("method", ["bp", "mean_field", "sum_all", "taylor"])
def test_approximate_training_still_gets_a_certified_likelihood(method):
    family = LogLinear.ising(4, lattice_edges((2, 2)))
    states = np.random.default_rng(0).random((200, 4)) < [0.4, 0.5, 0.55, 0.6]
    found, best = (ttz.fit(family, states, method=name, l2=0.5) for name in (method, "exact"))
    assert found.converged
    assert found.log_likelihood.upper - found.log_likelihood.lower < 1e-10
    assert -4 * math.log(2) < found.log_likelihood.lower
    assert found.log_likelihood.value == pytest.approx(best.log_likelihood.value, abs=0.02)
    assert found.evaluate(states) == found.log_likelihood


def test_fitted_marginals_match_the_data():
    edges = lattice_edges((3, 3))
    states = np.random.default_rng(0).random((400, 9)) < np.linspace(0.2, 0.8, 9)
    found = ttz.fit(LogLinear([2] * 9, {"edges": Term(edges)}), states, gradient_tol=1e-11)
    assert found.converged  # far below where differences of the loss are lost in its rounding
    marginals = ttz.marginals(found.model())
    for (scope, _), table in zip(marginals.model.factors, marginals.factors, strict=True):
        counts = np.histogram2d(*states[:, scope].T.astype(int), bins=2)[0]
        np.testing.assert_allclose(table, counts / 400, atol=1e-10)


def test_units_of_a_feature_do_not_matter():
    rng = np.random.default_rng(0)
    family = LogLinear([2], {"bias": Term([0], [0, 1]), "slope": Term([0], [0, 1], feature="x")})
    states, x = rng.integers(2, size=(8, 1)), rng.normal(size=8)
    plain, huge = (ttz.fit(family, states, {"x": x * unit}, method="exact") for unit in (1, 1e6))
    assert huge.converged and huge.iterations < 30
    np.testing.assert_allclose(huge.weights * [1, 1e6], plain.weights, atol=1e-4)


def test_a_fit_goes_on_from_given_weights():
    family = LogLinear.ising(4, lattice_edges((2, 2)))
    states = np.random.default_rng(0).integers(2, size=(50, 4))
    early = ttz.fit(family, states, method="exact", max_iterations=1)
    assert not early.converged and early.iterations == 1
    assert ttz.fit(family, states, initial=early.weights).iterations > 1


PAIRS = LogLinear.ising(2, [(0, 1)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ttz.fit(PAIRS, [[1, -1]]), r"example 0 gives variable 1 the state -1.*\(s \+ 1\) // 2"),
        (lambda: ttz.fit(PAIRS, [[1, math.nan]]), "the state nan"),
        (lambda: ttz.fit(PAIRS, [0, 1]), r"shape \(N, 2\)"),
        (lambda: ttz.fit(PAIRS, [[0, 1]], {"x": [1]}), r"use the features \[\], but \['x'\]"),
        (lambda: ttz.fit(PAIRS, [[0, 1]], method="ais"), "cannot train with method 'ais'. Choose from auto"),
        (lambda: ttz.fit(PAIRS, [[0, 1]], l2=-1), "l2 must be"),
        (lambda: ttz.fit(PAIRS, [[0, 1]], method="pseudo_likelihood", tol=1), "has no option 'tol'"),
        (lambda: ttz.fit(PAIRS, [[0, 1]], initial=[0]), "3 finite numbers"),
        (lambda: ttz.fit(ttz.MRF([2]), [[0]]), "must be a ttz.LogLinear"),
        (lambda: ttz.fit(FAMILY, [[0] * 4], {"x": [[1, 2, 3]], "y": [1]}), r"'x' has shape \(1, 3\); give \(1, 2\)"),
        (lambda: LogLinear([2, 2], {"t": Term([(0, 0)])}), r"'t': scope \(0, 0\) repeats"),
        (lambda: LogLinear([2, 2], {"t": Term([(0, 2)])}), "is not within 0 to 1"),
        (lambda: LogLinear([2, 3], {"t": Term([0, 1])}), "a term of its own"),
        (lambda: LogLinear([2, 3], {"t": Term([(1, 0)], PAIR)}), r"shape \(2, 3\), but its state counts are \(3, 2\)"),
        (lambda: LogLinear([2, 2], {"t": Term([0, 1], tied=[0])}), "2 labels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
