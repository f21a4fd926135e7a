"""Hidden labels, several graphs and vectors of features, against enumeration."""

import itertools
import math
import pickle

import mpmath
import numpy as np
import pytest
import scipy.optimize
from scipy.special import logsumexp, softmax

import ttz
import ttz.learning.data
import ttz.learning.hidden
import ttz.learning.sums
from tests.learning.test_learning import FAMILY, PAIRS, STATES, examples, statistics
from ttz.learning import LogLinear, Term, log_likelihood
from ttz.models import lattice_edges


def agrees(states, shown):
    return ((np.asarray(states) == np.ma.getdata(shown)) | np.ma.getmaskarray(shown)).all(axis=1)


def optimum(cases, l2):
    """The best weights and mean log-likelihood; a case has every state's statistics, and which states it allows."""

    def parts(w):
        value = sum(logsumexp(table @ w) - logsumexp(table[allowed] @ w) for table, allowed in cases)
        slope = sum(softmax(t @ w) @ t - softmax(t[allowed] @ w) @ t[allowed] for t, allowed in cases)
        return value / len(cases) + l2 / 2 * w @ w, slope / len(cases) + l2 * w

    near = scipy.optimize.minimize(parts, np.zeros(cases[0][0].shape[1]), jac=True, tol=1e-4).x
    best = scipy.optimize.root(lambda w: parts(w)[1], near, tol=1e-10).x
    return best, l2 / 2 * best @ best - parts(best)[0]


def ising_statistics(n, edges):
    states = np.array(list(itertools.product((0, 1), repeat=n)))
    spins = 2.0 * states - 1
    return states, np.c_[spins, spins[:, edges[:, 0]] * spins[:, edges[:, 1]]]


@pytest.mark.slow
def test_a_third_of_the_labels_hidden_gives_the_optimum_of_enumeration():
    rng, edges = np.random.default_rng(0), lattice_edges((2, 3))
    states, table = ising_statistics(6, edges)
    drawn = states[rng.choice(64, 120, p=softmax(table @ rng.uniform(-0.5, 0.5, 13)))]
    data = np.ma.array(drawn, mask=rng.random(drawn.shape) < 1 / 3)
    data.data[data.mask] = 99
    best, value = optimum([(table, agrees(states, row)) for row in data], 0.0)
    found = ttz.fit(LogLinear.ising(6, edges), data)
    assert found.converged and np.abs(found.weights - best).max() < 1e-6
    assert found.log_likelihood.value == pytest.approx(value, abs=1e-11)
    assert found.log_likelihood.upper - found.log_likelihood.lower < 1e-11


@pytest.fixture(params=["listed", "by plans", "as whole graphs", "in pieces"])
def route(request, monkeypatch):
    if request.param == "by plans":
        monkeypatch.setattr(ttz.learning.hidden, "rough_work", lambda graph, budget: math.inf)
    if request.param in ("by plans", "as whole graphs"):
        monkeypatch.setattr(ttz.learning.hidden, "_FEW_TERMS", 0)
        monkeypatch.setattr(ttz.learning.hidden, "_FEW_STATES", 3)
    if request.param == "in pieces":
        monkeypatch.setattr(ttz.learning.data, "PIECE", 150)
        monkeypatch.setattr(ttz.learning.hidden, "PIECE", 150)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_a_small_field_has_the_optimum_of_enumeration_whether_listed_or_contracted(method):
    rng, edges = np.random.default_rng(0), lattice_edges((2, 3))
    states, table = ising_statistics(6, edges)
    data = states[rng.choice(64, 40)]
    best, _ = optimum([(table, agrees(states, row)) for row in data], 0.1)
    found = ttz.fit(LogLinear.ising(6, edges), data, method=method, l2=0.1)
    assert found.converged and np.abs(found.weights - best).max() < 1e-4


@pytest.mark.slow
def test_hidden_labels_in_a_conditional_field(route):
    states, features = examples(24)
    data = np.ma.array(states, mask=np.random.default_rng(1).random(states.shape) < 0.4)
    data[0] = np.ma.masked
    rows = zip(data, features["x"], features["y"], strict=True)
    best, value = optimum(
        [(np.array([statistics(s, x, y) for s in STATES]), agrees(STATES, r)) for r, x, y in rows], 0.1
    )
    found = ttz.fit(FAMILY, data, features, l2=0.1)
    assert found.converged and np.abs(found.weights - best).max() < 1e-6
    assert found.log_likelihood.value == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("scale", [1, 1e9])
@pytest.mark.parametrize("method", ["auto", "tt", "wmb", "mean_field"])
def test_the_likelihood_of_partial_examples_is_proved(method, scale):
    states, features = examples(6, seed=1)
    data = np.ma.array(states, mask=np.random.default_rng(2).random(states.shape) < 0.3)
    weights = scale * np.random.default_rng(2).normal(size=11)
    found = log_likelihood(FAMILY, weights, data, features, method=method)
    with mpmath.workdps(60):
        truth = 0
        for row, x, y in zip(data, features["x"], features["y"], strict=True):
            terms = np.array(
                [mpmath.exp(mpmath.fdot(weights.tolist(), statistics(s, x, y, mpmath.mpf))) for s in STATES]
            )
            truth += mpmath.log(mpmath.fsum(terms[agrees(STATES, row)]) / mpmath.fsum(terms)) / len(data)
        assert found.lower <= truth <= found.upper and found.lower <= found.value <= found.upper
    assert (method, scale) in [("mean_field", scale), ("tt", 1e9)] or found.upper - found.lower < 1e-6 * scale


@pytest.mark.parametrize(
    "data",
    [
        [[0, None], [1, 1]],
        [[0, np.ma.masked], (1, 1)],
        [np.ma.array([0, 7], mask=[0, 1]), [1, 1]],
        np.ma.masked_invalid([[0, math.nan], [1, 1]]),
        np.ma.masked_equal(np.array([[0, 255], [1, 1]], dtype=np.uint8), 255),
        np.ma.array([[False, True], [True, True]], mask=[[0, 1], [0, 0]]),
    ],
)
def test_every_spelling_of_a_missing_label(data):
    family = LogLinear([2, 2], {"h": Term([0], [0, 1])})  # the hidden variable is in no factor
    found = log_likelihood(family, [math.log(3)], data)
    assert found.value == pytest.approx((math.log(1 / 4) + math.log(3 / 8)) / 2, abs=1e-12)
    assert ttz.fit(family, data, initial=[1]).weights == pytest.approx([0], abs=1e-7)


def test_a_variable_that_is_never_shown_learns_to_explain_the_others():
    family = LogLinear.ising(4, [(0, 3), (1, 3), (2, 3)])
    shown = [[0, 0, 0]] * 9 + [[1, 1, 1]] * 9 + [list(state) for state in itertools.product((0, 1), repeat=3)][1:-1]
    found = ttz.fit(family, [[*row, None] for row in shown])
    assert found.converged and found.log_likelihood.value == pytest.approx(
        0.75 * math.log(9 / 24) + math.log(1 / 24) / 4
    )


def chain(kinds):
    """Two states and a vector of three features at each site; each link has one of several kinds."""
    sites = np.arange(len(kinds) + 1)
    terms = {
        "link": Term(np.c_[sites[:-1], sites[1:]], np.eye(2), tied=kinds),
        "word": Term(sites, [[0, 1], [2, 0.5]], tied=True, feature="x", feature_size=3),
    }
    return LogLinear([2] * len(sites), terms)


def chain_statistics(kinds, x):
    states = np.array(list(itertools.product((0, 1), repeat=len(x))))
    links = [(states[:, :-1] == states[:, 1:]) @ (np.array(kinds, dtype=str) == kind).astype(float) for kind in "abc"]
    words = [table[states] @ x[:, f] for f in range(3) for table in np.array([[0, 1], [2, 0.5]])]
    return states, np.array(links + words).T


def test_examples_on_different_graphs_share_weights_by_name_and_label():
    rng = np.random.default_rng(0)
    kinds = [["c", "b"], ["a", "b"], [], ["b", "b", "c"], ["a"]] * 3
    xs = [rng.normal(size=(len(links) + 1, 3)) for links in kinds]
    labels = [np.ma.array(rng.integers(2, size=len(x)), mask=rng.random(len(x)) < 0.2) for x in xs]
    tables = [chain_statistics(links, x) for links, x in zip(kinds, xs, strict=True)]
    best, value = optimum([(t, agrees(s, row)) for (s, t), row in zip(tables, labels, strict=True)], 0.05)
    families, features = [chain(links) for links in kinds], [{"x": x} for x in xs]
    found = pickle.loads(pickle.dumps(ttz.fit(families, labels, features, l2=0.05)))
    assert found.converged and np.abs(found.weights - best).max() < 1e-6
    assert found.labels == {"link": ("a", "b", "c")} and found.terms["word"].shape == (3, 2)
    assert found.log_likelihood.value == pytest.approx(value, abs=1e-7)
    assert log_likelihood(families, found.weights, labels, features) == found.log_likelihood
    x = rng.normal(size=(3, 3))
    scores = chain_statistics(["c", "c"], x)[1] @ found.weights
    assert ttz.partition_function(found.model({"x": x}, family=chain(["c", "c"]))).log_z == pytest.approx(
        logsumexp(scores)
    )
    held_out = found.evaluate([[0, 0, 0]], {"x": x[None]}, family=chain(["c", "c"]))
    assert held_out.value == pytest.approx(scores[0] - logsumexp(scores))
    with pytest.raises(ValueError, match="no weights for the label 'd'"):
        found.model({"x": x}, family=chain(["c", "d"]))


def test_a_vector_feature_is_as_many_scalar_ones():
    rng, edges = np.random.default_rng(0), [(1, 0), (1, 2)]
    x, weights = rng.normal(size=(2, 3)), rng.normal(size=(2, 3, 3, 2))
    vector = LogLinear([2, 3, 2], {"t": Term(edges, feature="x", feature_size=3)})
    scalars = LogLinear([2, 3, 2], {f"t{f}": Term(edges, feature=f"x{f}") for f in range(3)})
    assert vector.split(weights.ravel())["t"].shape == weights.shape
    for given in (x, x[0]):
        one = vector.model(weights.ravel(), {"x": given})
        other = scalars.model(weights.swapaxes(0, 1).ravel(), {f"x{f}": given[..., f] for f in range(3)})
        for (scope, table), (other_scope, other_table) in zip(one.factors, other.factors, strict=True):
            assert scope == other_scope and table == pytest.approx(other_table)


def test_pseudo_likelihood_across_graphs_and_pieces(monkeypatch):
    states, features = examples(12)
    whole = ttz.fit(FAMILY, states, features, method="pseudo_likelihood", l2=0.1)
    monkeypatch.setattr(ttz.learning.data, "PIECE", 100)
    halves = [{name: values[rows] for name, values in features.items()} for rows in (slice(5), slice(5, None))]
    split = ttz.fit([FAMILY] * 2, [states[:5], states[5:]], halves, method="pseudo_likelihood", l2=0.1, memory_limit=1)
    assert split.weights == pytest.approx(whole.weights, abs=1e-8)


class Clock:
    """Stands still, but for a second that each ln Z takes."""

    def __init__(self, monkeypatch):
        self.now, find = 0.0, ttz.learning.sums.solve_members
        monkeypatch.setattr("time.perf_counter", lambda: self.now)
        monkeypatch.setattr("time.time", lambda: self.now)

        def slow(*arguments, **keywords):
            found = find(*arguments, **keywords)
            self.now += 1
            return found

        monkeypatch.setattr(ttz.learning.sums, "solve_members", slow)


def test_time_limit_covers_the_whole_fit(monkeypatch):
    clock = Clock(monkeypatch)
    found = ttz.fit(FAMILY, *examples(30), method="exact", l2=0.1, time_limit=4.5)
    assert clock.now == 5 and not found.converged and 1 <= found.iterations <= 3
    assert found.log_likelihood.lower > -math.log(36)
    nothing = ttz.fit(FAMILY, *examples(30), method="exact", time_limit=0.5)
    assert (nothing.converged, nothing.gradient, nothing.iterations) == (False, math.inf, 0)


def test_time_limit_covers_the_whole_likelihood(monkeypatch):
    monkeypatch.setattr(ttz.learning.data, "PIECE", 1)
    exact, clock = log_likelihood(FAMILY, np.ones(11), *examples(9)), Clock(monkeypatch)
    found = log_likelihood(FAMILY, np.ones(11), *examples(9), time_limit=0.9)
    assert (
        clock.now == 2
        and -math.inf < found.lower < exact.lower - 1
        and exact.upper <= found.upper < 0
        and found.value < 0
    )


def test_examples_beyond_the_memory_limit_are_refused():
    states = np.broadcast_to(np.zeros(2, dtype=np.int8), (10**8, 2))
    with pytest.raises(ttz.BudgetError, match=r"reading the examples.*memory_limit"):
        ttz.fit(PAIRS, states, memory_limit=1e8)


def test_a_method_that_did_not_converge_makes_no_converged_fit():
    states = np.random.default_rng(0).random((50, 3)) < 0.3
    found = ttz.fit(LogLinear.ising(3, [(0, 1), (1, 2), (0, 2)]), states, tol=0)
    assert found.gradient <= 1e-6 and not found.converged


def test_underflow_raises_nothing():
    with np.errstate(all="raise"):
        found = ttz.fit(PAIRS, [[0, 0], [1, None]], initial=[0, 0, 800], l2=0.1)
        assert found.converged and found.log_likelihood.upper < 0 and found.model().n_factors == 3


TIED = LogLinear.ising(5, list(itertools.combinations(range(5), 2)), tied=True)


@pytest.mark.parametrize("weight", [-1e15, -1e100, -1e149, 1e149])
def test_huge_weights_get_a_true_interval(weight):
    found = log_likelihood(TIED, [0, weight], [[0] * 5])
    with mpmath.workprec(1000):  # the other states weigh nothing beside these 20, or these 2
        truth = 12 * mpmath.mpf(weight) - mpmath.log(20) if weight < 0 else -mpmath.log(2)
        assert found.lower <= truth <= found.upper


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_likelihood(TIED, [0, -1e299], [[0] * 5]), "beyond the limit of 1e.150"),
        (lambda: log_likelihood(TIED, [0, -1e299], [[0] * 5], time_limit=1), "beyond the limit of 1e.150"),
        (lambda: ttz.fit(TIED, [[0] * 5], initial=[0, -1e299]), "beyond the limit of 1e.150"),
        (lambda: ttz.fit(PAIRS, [[0, None]], method="pseudo_likelihood"), "needs every label"),
        (lambda: ttz.fit(PAIRS, [{0, 1}]), "states must be numbers"),
        (lambda: ttz.fit(PAIRS, [["0", "1"]]), "states must be numbers"),
        (lambda: PAIRS.model(np.ma.array([0, 0, 1], mask=[0, 0, 1])), "masked"),
        (lambda: PAIRS.model([0, 0, 1j]), "real numbers"),
        (lambda: FAMILY.model(np.ones(11), {"x": np.ma.masked_equal([1, 2], 1), "y": 1}), "masked"),
        (lambda: FAMILY.model(np.ones(11), {"x": ["1", "2"], "y": 1}), "real numbers"),
        (lambda: FAMILY.model(np.ones(11), {"x": np.ones((2, 4)), "y": 1}), "feature_size=4"),
        (lambda: LogLinear.ising(2, [(0, 1)], tied="False"), "True or False"),
        (lambda: LogLinear.ising(2, (0, 1)), "edges must be pairs"),
        (lambda: LogLinear([2, 2], {"t": Term([{1, 0}])}), "no order"),
        (lambda: LogLinear([2, 2], {"t": Term({1, 0})}), "no order"),
        (lambda: LogLinear([2, 2], {"t": Term([(True, 0)])}), "must be integers"),
        (lambda: LogLinear([2, 2], {"t": Term([0, 1], tied=[1, "1"])}), "all text or all numbers"),
        (lambda: LogLinear([2, 2], {"t": Term([0, 1], tied="no")}), "2 labels"),
        (lambda: LogLinear([2], {"t": Term([0], np.ma.masked_equal([1, 2], 1))}), "masked"),
        (lambda: LogLinear([2], {"t": Term([0], feature_size=2)}), "name that feature"),
        (lambda: ttz.fit([PAIRS, LogLinear.ising(3, [(0, 1)])], [[0, 1], [0, 1, 1]]), "'h'.*other factors"),
        (lambda: ttz.fit([PAIRS, TIED], [[0, 1], [0] * 5]), "'h' is tied in one way"),
        (lambda: ttz.fit([PAIRS, PAIRS], [[0, 1]]), "2 families, 1 states"),
        (lambda: ttz.fit([PAIRS, PAIRS], [[0, 1], [0, 2]]), "family 1: example 0 gives variable 1"),
        (lambda: ttz.fit([TIED], [[0] * 5], l2=1).model(), "on which graph"),
    ],
)
def test_what_could_be_misread_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
