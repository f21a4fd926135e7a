"""Fixing one variable keeps Z just where moving every state on changes no table."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from flint import arb

import ttz
from tests.graph.balls import ball, wide_balls  # noqa: F401
from tests.oracles import eliminate, true_log_z
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.symmetry import with_one_fixed


def clock_model(rng, states, n=4):
    differences = (np.arange(states) - np.arange(states)[:, None]) % states
    return [(pair, rng.normal(size=states)[differences]) for pair in itertools.combinations(range(n), 2)]


@pytest.mark.parametrize("states", [2, 3, 5])
@pytest.mark.parametrize("flaw", [None, "field", "other size"])
def test_log_z_is_kept(states, flaw):
    factors = clock_model(np.random.default_rng(states), states)
    factors += [((1,), 1e-3 * np.arange(states))] * (flaw == "field")
    factors += [((4,), np.zeros(states + 1)), ((0, 4), np.zeros((states, states + 1)))] * (flaw == "other size")
    model = ttz.MRF([states] * 4 + [states + (flaw == "other size")], factors, log=True)
    for variable in range(5):
        fixed = with_one_fixed(FactorGraph.from_model(model), variable)
        log_z = eliminate(fixed.cardinalities, list(fixed.factors()), log=True) + fixed.constant
        assert log_z == pytest.approx(true_log_z(model), abs=1e-12)
        assert (fixed.cardinalities[variable] == 1) == (flaw is None)


def test_a_negative_number_is_no_variable():
    with pytest.raises(ValueError, match="no such variable"):
        with_one_fixed(FactorGraph.from_model(ttz.models.grid(2)), -1)


@pytest.mark.parametrize(("constant", "field"), [(-np.log(3), 0.0), (2.0**40, 1.2e-4), (2.0**40, -1.2e-4 + 2.0**-12)])
def test_the_log_of_the_count_and_its_sum_are_charged_for(constant, field):
    """The fields are rounded by nearly half a unit, one down and one up, when they join the constant."""
    model = ttz.MRF([3, 3], [((0, 1), np.eye(3)), ((0,), [field] * 3)], log=True)
    fixed = with_one_fixed(replace(FactorGraph.from_model(model), constant=constant), 0)
    worst = 3 * np.spacing(np.log(3))  # what another library's log might add
    assert abs(ball(fixed.constant) - ball(constant) - ball(field) - arb(3).log()) + worst < fixed.error


def test_a_dense_model_without_fields_takes_half_the_work():
    works = []
    for h in (0.0, 0.1):
        result = ttz.partition_function(ttz.models.sherrington_kirkpatrick(27, h=h), "exact")
        works.append(result.details["work"])
    assert works[0] < 0.8 * works[1]
