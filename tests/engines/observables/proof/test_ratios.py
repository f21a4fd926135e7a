"""The allowances of ratios and of centred tables, against 300-bit arithmetic."""

import math
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import ttz
from tests.engines.estimators.proof.exactly import MP
from ttz.core.proof.interval import Interval
from ttz.engines.observables.proof import ratios
from ttz.engines.observables.proof.temperatures import Centred
from ttz.engines.observables.proof.tilts import place
from ttz.graph.proof.factor_graph import FactorGraph


def one_table(logs, **more):
    return replace(FactorGraph.from_model(ttz.MRF([len(logs)], [((0,), logs)], log=True)), **more)


@pytest.mark.parametrize("tiny", [1e-30, -1e-30])
def test_a_ratio_takes_the_worst_ends_and_rounds_outward(tiny):
    lower, upper = ratios.log_ratio(Interval(1.0, 2.0), Interval(-abs(tiny), abs(tiny)))
    assert 1 - 1e-15 < lower <= 1 - Fraction(abs(tiny)) and 2 + Fraction(abs(tiny)) <= upper < 2 + 1e-15


@pytest.mark.parametrize("log", [-0.1, -3.0, -740.0])
@pytest.mark.parametrize("units", [-3, 3])
def test_a_probability_under_a_poor_exponential(monkeypatch, log, units):
    def poor(x):
        return math.exp(x) + units * math.ulp(math.exp(x))

    monkeypatch.setattr(ratios, "math", SimpleNamespace(exp=poor, inf=math.inf))
    lower, upper = ratios.exponential(Interval(log, log))
    assert lower <= MP.exp(log) <= upper <= lower * (1 + 1e-14) + 1e-300


def test_an_exponential_beyond_float64_has_no_upper_bound():
    assert ratios.exponential(Interval(0.0, 800.0)).upper == math.inf


@pytest.mark.parametrize("host, error", [("cancels", 0.0), (900.1, 0.0), (0.0, 0.25)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_weighted_table_is_within_its_error(host, error, sign):
    term = np.array([1.1, -1.3, 0.0]) * (1e100 if host == "cancels" else 1.0)
    logs = np.full(3, -230.0 if host == "cancels" else host)
    graph = ratios.weighted(place(one_table(logs, error=error), one_table(term)), (0, 0), sign)
    for found, log, value in zip(graph.groups[0].tables[0], logs, sign * term, strict=True):
        assert abs(MP.log(value) + log - found) + error <= graph.error if value > 0 else found == -np.inf


@pytest.mark.parametrize("error", [0.0, 0.25])
def test_centred_tables_are_within_their_error(error):
    logs = [0.1, -1000.7, -np.inf]
    centred = Centred(one_table(logs, constant=1e9, error=error))
    offset = Fraction(0.1) + 10**9
    assert centred.offset.lower <= offset <= centred.offset.upper and centred.graph.groups[0].tables[0, 2] == -np.inf
    for found, log in zip(centred.graph.groups[0].tables[0], logs[:2], strict=False):
        assert abs(Fraction(found) + offset - Fraction(log) - 10**9) + Fraction(error) <= centred.graph.error
