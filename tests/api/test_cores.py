"""Batches on several cores, without an executor."""

import os
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest

import ttz
from ttz.api.cores import process_count, run_on_cores
from ttz.core.budget import available_cores
from ttz.models import grid

pytestmark = pytest.mark.skipif(available_cores() < 2, reason="there is one core")


def slow_pid():
    time.sleep(0.02)
    return os.getpid()


def start_processes():
    """Run jobs until one has been answered by another process."""
    while {pid for _, pid in run_on_cores([(k, slow_pid, True) for k in range(8)], 2, 8)} == {os.getpid()}:
        pass


def test_limits_from_the_caller_are_not_multiplied():
    assert process_count(None, False) == min(available_cores(), 4) and process_count(2, True) == 2
    assert process_count(1, False) == process_count(None, True) == 1


@pytest.mark.slow
def test_answers_come_in_order_and_what_cannot_travel_runs_here():
    start_processes()
    locked = partial(lambda lock: slow_pid(), threading.Lock())
    jobs = [(0, slow_pid, True), (1, locked, True), (2, slow_pid, False), (3, slow_pid, True)]
    found = list(run_on_cores(jobs, 2, 8, seconds_each=1.0))
    assert [(key, pid == os.getpid()) for key, pid in found] == [(0, False), (1, True), (2, True), (3, False)]


@pytest.mark.slow
def test_the_death_of_a_process_loses_no_job():
    start_processes()
    here = os.getpid()
    jobs = [(k, lambda k=k: k if k != 2 or os.getpid() == here else os._exit(1), True) for k in range(6)]
    assert [value for _, value in run_on_cores(jobs, 2, 8, seconds_each=1.0)] == list(range(6))


@pytest.mark.slow
def test_where_a_member_runs_changes_no_digit():
    start_processes()
    models = [grid(12, J="uniform", h="uniform", rng=seed) for seed in range(6)]
    tables = [np.stack([model.groups[g].tables for model in models]) for g in range(2)]
    plans = [ttz.prepare(models[0], "tt", threads=threads) for threads in (1, 2)]
    for _ in range(2):
        here, there = (plan.log_z(tables, gradient=True) for plan in plans)
        assert np.array_equal(here.lower, there.lower) and np.array_equal(here.gradient[1], there.gradient[1])
    here, there = ([(own.key, own.result.lower) for own in ttz.batch(models, "tt", **o)] for o in ({"threads": 1}, {}))
    assert here == there


@pytest.mark.slow
def test_a_script_needs_no_guard_and_ends_at_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("print('top')\nfrom tests.api.test_cores import start_processes\nstart_processes()\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stdout, done.stderr) == (0, "top\n", "")
