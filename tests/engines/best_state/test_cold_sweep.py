"""The cold sweep's bound and states, against enumeration and exact contraction."""

from dataclasses import replace

import numpy as np
import pytest

import ttz
from tests.engines.best_state.test_searches import largest, solved_by
from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.engines.best_state.method import solve
from ttz.engines.best_state.steering.neighbourhoods import Neighbourhoods
from ttz.engines.best_state.steering.searches import LocalSearch
from ttz.engines.best_state.steering.sweeps import ColdSweep
from ttz.engines.table import load_method
from ttz.graph.montecarlo.search import GoodStates
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid, potts, sherrington_kirkpatrick

MODELS = {
    "glass": grid(4, J="gaussian"),
    "cold": grid(4, J="gaussian", h="uniform", beta=1e6),
    "hot": grid(4, J="gaussian", h="uniform", beta=1e-3),
    "three states": potts(3, J="uniform", h="uniform"),
    "zeros": ttz.models.pairwise(ttz.models.lattice_edges((4, 4)), [[1, 3], [3, 0]]),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_the_sweep_alone_finds_the_best_state_and_a_near_bound(name):
    graph = FactorGraph.from_model(MODELS[name])
    truth, crude = largest(graph), solved_by([], graph)[1].upper
    value, found = solved_by([ColdSweep], graph, effort=0.01)
    assert value == pytest.approx(truth, rel=1e-12)
    assert truth <= found.upper <= truth + 0.03 * (crude - truth) + 1e-9 * abs(truth) or crude - truth < 1e-9


def test_only_the_sweeps_upper_bound_is_trusted(monkeypatch):
    """A sweep whose value is far too low, with an interval that is still true, must not lower the bound."""
    method = load_method("tt")

    def with_a_low_value(*call):
        draws = method.samples(*call)
        return draws._replace(estimate=replace(draws.estimate, log_z=-1e6, lower=-1e6))

    monkeypatch.setattr(
        "ttz.engines.best_state.steering.sweeps.load_method", lambda _: replace(method, samples=with_a_low_value)
    )
    graph = FactorGraph.from_model(MODELS["glass"])
    found = solved_by([ColdSweep], graph, effort=0.005)[1]
    assert found.upper >= largest(graph) and found.details["upper_from"] == "cold sweep"


def test_a_dense_graph_is_left_alone():
    found = solved_by([ColdSweep, LocalSearch], sherrington_kirkpatrick(100), effort=0.001)[1]
    assert "cold sweep" not in {step["engine"] for step in found.details["steps"]}


def test_a_graft_takes_the_patches_that_gain():
    chain = [((v, v + 1), np.zeros((2, 2))) for v in range(4)]
    model = ttz.MRF([2] * 5, [*chain, *(((v,), [0, v + 1]) for v in range(5))], log=True)
    states, budget = GoodStates(FactorGraph.from_model(model)), Budget()
    states.offer(np.array([1, 1, 1, 0, 0]), "", budget)
    Neighbourhoods(states, budget, 1e-9).graft(np.array([0, 0, 1, 1, 1]), "")
    assert states.best.tolist() == [1] * 5


@pytest.mark.slow
def test_the_sweep_nearly_closes_the_gap_of_a_lattice():
    lattice = grid(14, J="gaussian", rng=3)
    model = ttz.MRF(lattice.cardinalities, [*lattice.factors, ((), -50.0)], log=True, evidence={0: 1})
    truth, (value, found) = ttz.most_probable(model), solved_by([ColdSweep, LocalSearch], model, effort=0.05)
    assert truth.converged and found.details["upper_from"] == "cold sweep"
    assert value == pytest.approx(truth.log_weight, abs=1e-9)
    assert truth.log_weight <= found.upper < truth.log_weight + 0.5


def test_an_interrupt_within_the_sweep_keeps_a_true_bound(monkeypatch):
    """The sweep is a call of its own on the same budget, and its ln Z is not on the scale of the model."""

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ColdSweep, "_take", interrupt)
    graph, options, reports = FactorGraph.from_model(MODELS["cold"]), IntervalOptions(effort=0.01), []
    with pytest.raises(KeyboardInterrupt):
        solve(graph, options, Budget(options), reports.append, (ColdSweep,))
    assert reports[-1]().upper >= largest(graph)
