"""The members of a plan follow an earlier one's proof, and skip the search for a gauge while that works."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import ttz
from benchmarks.common import stacked_logs
from tests.oracles import true_log_z
from ttz.core.proof.checks import NoProofError
from ttz.engines.transfer import engine, precedent
from ttz.engines.transfer.certificates.table import CERTIFICATES, Entry
from ttz.engines.transfer.gauge import probes
from ttz.engines.transfer.tasks import Task

MODELS = [ttz.models.grid(13, beta=2, J="uniform", h="uniform", rng=seed) for seed in range(3)]
TABLES = stacked_logs(MODELS)


@pytest.fixture
def probed(monkeypatch):
    """One entry for each probe that is run."""
    found, run = [], probes.two_way_pass
    monkeypatch.setattr(probes, "two_way_pass", lambda *arguments: found.append(1) or run(*arguments))
    return found


@pytest.fixture
def trials(monkeypatch):
    """Every trial that starts a certificate."""
    started = []

    def recorded(*arguments):
        trial = precedent.Trial(*arguments)
        started.extend([trial] * bool(trial.streams))
        return trial

    monkeypatch.setattr(engine, "Trial", recorded)
    return started


def spoil_unmeasured_gauges(monkeypatch, work=0.01):
    """Each certificate fails unless its gauge has been probed."""

    def refuse(_):
        raise NoProofError("a poor gauge")

    def spoiled(passes):
        def tasks(context, gauged):
            if gauged.probe is None:
                yield Task("proof", "in vain", work, refuse, work_to_finish=work)
            yield from passes(context, gauged)

        return tasks

    monkeypatch.setattr(engine, "CERTIFICATES", [Entry(name, spoiled(passes)) for name, passes in CERTIFICATES])


def test_members_are_proved_without_a_probe_and_have_good_gradients(probed):
    found = ttz.prepare(MODELS[0], "tt", threads=1).log_z(TABLES, gradient=True)
    assert found.converged.all() and not probed
    for k, model in enumerate(MODELS):
        assert found.lower[k] <= true_log_z(model) <= found.upper[k]
    chance = np.exp(true_log_z(MODELS[2].with_evidence({84: 1})) - true_log_z(MODELS[2]))
    assert found.gradient[0][2, 84, 1] == pytest.approx(float(chance), abs=1e-7)


def test_a_single_call_makes_no_trial(trials):
    assert ttz.prepare(MODELS[0], "tt").partition_function().converged and not trials


@pytest.mark.parametrize("options", [{"gauge": "balanced"}, {"max_rank": 4}, {"eps": 1e-4}, {"effort": 0.002}])
def test_no_trial_overrides_an_option_or_risks_a_small_budget(trials, options):
    found = ttz.prepare(MODELS[0], "tt", threads=1, **options).log_z(TABLES)
    assert not trials and not found.errors


@pytest.mark.parametrize("work", [0.01, 30.0])
def test_after_a_failed_or_slow_trial_the_search_proves_all_members_and_later_batches(monkeypatch, trials, work):
    spoil_unmeasured_gauges(monkeypatch, work)
    plan = ttz.prepare(MODELS[0], "tt", threads=1)
    for own in (plan, plan):
        found = own.log_z(TABLES, gradient=True)
        assert found.converged.all() and len(trials) == 1
    assert pickle.loads(pickle.dumps(plan)).log_z(TABLES).converged.all() and len(trials) == 1


def test_one_failure_does_not_end_a_precedent_that_has_served(monkeypatch, probed):
    plan, first = ttz.prepare(MODELS[0], "tt", threads=1), [stack[0] for stack in TABLES]
    plan.log_z(first)
    with monkeypatch.context() as patch:
        spoil_unmeasured_gauges(patch)
        assert plan.log_z(first).converged and probed
    probed.clear()
    assert plan.log_z(first).converged and not probed


def test_a_plan_whose_trial_failed_tries_again_after_some_batches(monkeypatch, probed):
    plan, first = ttz.prepare(MODELS[0], "tt", threads=1), [stack[0] for stack in TABLES]
    with monkeypatch.context() as patch:
        spoil_unmeasured_gauges(patch)
        plan.log_z(first)
    for _ in range(16):
        plan.log_z(first)
    probed.clear()
    assert plan.log_z(first).converged and not probed


def test_a_trial_that_proves_less_than_tol_is_followed_by_a_proof_after_the_search(monkeypatch, trials):
    def coarse_unless_measured(passes):
        return lambda context, gauged: passes(context if gauged.probe else replace(context, tol=0.1), gauged)

    entries = [Entry(name, coarse_unless_measured(passes)) for name, passes in CERTIFICATES]
    monkeypatch.setattr(engine, "CERTIFICATES", entries)
    plan = ttz.prepare(MODELS[0], "tt", threads=1, certificate="block_norms")
    assert plan.log_z([stack[0] for stack in TABLES]).converged and trials
