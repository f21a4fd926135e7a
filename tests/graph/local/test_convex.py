"""Convex messages: their bound is true and falls, and where the relaxation is tight they find the best state."""

import numpy as np
import pytest

from tests.oracles import log_joint, true_log_z
from tests.random_models import random_network
from ttz import MRF, models
from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.graph.local.convex import ConvexMessages
from ttz.graph.proof.factor_graph import FactorGraph


def run(model, sweeps, temperature):
    messages = ConvexMessages(FactorGraph.from_model(model))
    messages.run(Budget(), sweeps, temperature, gap=-1.0)
    return messages


def joint(model):
    return log_joint(model.cardinalities, model.factors, model.log, model.evidence).astype(float)


@pytest.mark.parametrize("seed", range(20))
def test_max_product_bound_is_true_and_never_rises(seed):
    model = random_network(np.random.default_rng(seed), 1.0, 0.1 * (seed % 2))
    messages, best = run(model, 15, 0.0), joint(model).max()
    assert messages.bound() >= best - 1e-9
    assert best == -np.inf or np.all(np.diff(messages.bounds) <= 1e-9)


def test_shifts_give_the_bound():
    messages = run(models.grid(5, J="uniform", h="uniform"), 10, 0.0)
    held, total = np.zeros((25, 2)), 0.0
    for group, shifts in zip(messages.graph.groups, messages.shifts(), strict=True):
        if group.tables.ndim == 2:
            np.add.at(held, group.scopes[:, 0], group.tables)
            continue
        total += (group.tables - shifts[0][:, :, None] - shifts[1][:, None]).max(axis=(1, 2)).sum()
        for scope, shift in zip(group.scopes.T, shifts, strict=True):
            np.add.at(held, scope, shift)
    assert total + held.max(axis=1).sum() == pytest.approx(messages.bound(), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_ferromagnet_is_solved(seed):
    model = models.grid(4, J=0.4, h="uniform", rng=seed)
    messages, weights = run(model, 100, 0.0), joint(model)
    assert weights[tuple(messages.state())] == weights.max() == pytest.approx(messages.bound(), abs=1e-8)


def test_a_chain_at_temperature_one_is_summed_exactly():
    rng = np.random.default_rng(0)
    model = MRF([3] * 8, [((v, v + 1), rng.normal(size=(3, 3))) for v in range(7)], log=True)
    assert run(model, 2, 1.0).bound() == pytest.approx(float(true_log_z(model)), abs=1e-12)


def test_a_run_stops_with_the_budget():
    messages = ConvexMessages(FactorGraph.from_model(models.grid(10, h="uniform")))
    assert not messages.run(Budget(Options(effort=3.5 * messages.work / 60)), 100, gap=-1.0)
    assert messages.sweeps == 3
