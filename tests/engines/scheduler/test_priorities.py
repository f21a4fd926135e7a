"""The scheduler's rule, on toy engines."""

import itertools
import math

import pytest

from tests.engines.scheduler import toys
from tests.engines.scheduler.toys import TRUTH, around, solve, toy, work_of
from ttz.api.solve import solve_model
from ttz.core.budget import BudgetError
from ttz.core.proof.estimate import Estimate
from ttz.engines.scheduler.questions import method_of
from ttz.models import grid

EFFORTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def hard():
    return {"sampler": toys.sampler(), "truncation": toys.truncation(), "bounds": toys.loose_bounds()}


def test_the_cheapest_forecast_to_finish_wins_and_the_others_cost_little():
    found = solve(dear=toys.exact(9.0), cheap=toys.exact(2.0), **hard())
    assert found.details["upper_from"] == "cheap" and work_of(found, "dear") == 0
    assert sum(step["work"] for step in found.details["steps"]) < 1.3 * 2.0
    assert found.error_estimate is None and "effort_needed" not in found.details


def test_more_effort_never_does_worse():
    runs = [solve(effort, exact=toys.exact(100.0), **hard()) for effort in EFFORTS]
    for less, more in itertools.pairwise(runs):
        assert more.width <= less.width
        assert (more.error_estimate or 0.0) <= less.error_estimate
    assert runs[-1].width < 1e-6 < runs[-2].width


def test_a_longer_call_continues_a_shorter_one():
    short, long = ([(s["engine"], s["work"]) for s in solve(effort, **hard()).details["steps"]] for effort in (0.1, 1))
    assert short[:-3] == long[: len(short) - 3]


@pytest.mark.parametrize("effort", EFFORTS[:-1])
def test_effort_needed_is_above_the_one_that_failed_and_is_enough(effort):
    engines = {"exact": toys.exact(100.0), **hard()}
    needed = solve(effort, **engines).details["effort_needed"]
    assert effort < needed < 5
    assert solve(needed, **engines).width < 1e-6


def test_effort_needed_is_infinite_where_no_engine_sees_a_proof():
    assert solve(**hard()).details["effort_needed"] == math.inf


def test_the_value_gets_most_of_the_budget_where_no_proof_is_near():
    totals = [solve(effort, sampler=toys.sampler(), bounds=toys.loose_bounds()) for effort in (0.5, 0.6, 0.8, 1.0)]
    assert sum(work_of(found, "sampler") for found in totals) > sum(work_of(found, "bounds") for found in totals)


def test_an_engine_that_starts_behind_but_converges_faster_takes_over():
    found = solve(**hard())
    assert found.details["log_z_from"] == "truncation"
    assert work_of(found, "truncation") > 3 * work_of(found, "sampler")


def test_the_engine_with_an_accurate_value_gets_the_work_for_a_proof_that_it_cannot_forecast():
    def finding(work):
        return around(1e-7) if work > 10 else Estimate(TRUTH, error_estimate=1e-7)

    found = solve(sweeps=toy("proof", toys.doubling, finding), bounds=toys.loose_bounds())
    assert found.width < 1e-6 and work_of(found, "bounds") < work_of(found, "sweeps") / 4


def test_a_false_forecast_does_not_keep_a_true_one_waiting():
    stuck = toy("proof", toys.doubling, lambda work: around(5.0), work_to_finish=lambda work: 0.01)
    found = solve(stuck=stuck, exact=toys.exact(2.0))
    assert found.width < 1e-6 and work_of(found, "stuck") < 5 * 2.0


def test_a_forecast_of_no_width_does_not_end_the_call():
    boasting = toy("proof", lambda: [0.1], lambda work: around(5.0), expected_width=lambda _: 0.0)
    assert solve(boasting=boasting, exact=toys.exact(2.0)).width < 1e-6


def test_an_engine_by_name_is_converged_only_if_its_proof_meets_tol():
    method = method_of("loose", toy("proof", lambda: [0.1], lambda work: around(5.0)))
    model = grid(10, J="plus_minus", beta=2.0)
    assert [solve_model(model, method, {"tol": tol}).converged for tol in (1.0, 6.0)] == [False, True]


def test_it_stops_when_more_work_gains_nothing():
    nearly = toy("proof", lambda: [1.0], lambda work: Estimate(TRUTH, TRUTH - 1e-5, TRUTH + 1e-5, error_estimate=1e-9))
    found = solve(nearly=nearly, **hard())
    assert found.width < 1e-4 and sum(step["work"] for step in found.details["steps"]) < 20
    assert "likely to gain" in found.details["stop_reason"]


def test_a_step_that_is_cut_short_costs_only_its_own_finding():
    def give_up(work):
        raise BudgetError("no memory")

    found = solve(failing=toy("proof", lambda: [0.1], give_up, expected_width=lambda _: 0.0), exact=toys.exact(1.0))
    assert found.width < 1e-6
    assert [step["action"] for step in found.details["steps"] if step["engine"] == "failing"] == ["pretend (cut short)"]


def test_the_smallest_budget_still_gets_the_crude_bounds():
    found = solve(1e-12, **hard())
    assert found.lower < TRUTH < found.upper < math.inf
    assert "limits leave no time" in found.details["stop_reason"]
