import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import ttz
from tests.platforms import needs_posix
from ttz.models import grid, sherrington_kirkpatrick
from ttz.worker_pool import WorkerPool

MODELS = [grid(4, J="uniform", h="uniform", rng=seed) for seed in range(12)]


def numbers(outcomes):
    return {o.key: o.error or (o.result.log_z, o.result.lower, o.result.upper) for o in outcomes}


def after_a_pause(model):
    time.sleep(0.2)
    return model


class ThreadReporter(ttz.MRF):
    """Fails from inside the solver, with the BLAS thread counts in force there."""

    def __getattribute__(self, name):
        if name == "log_error":
            raise RuntimeError({pool["num_threads"] for pool in threadpool_info()})
        return super().__getattribute__(name)


class Unreadable:
    """Can be pickled, but not unpickled."""

    def __reduce__(self):
        return int, ("no number",)


def assert_bad_travellers_fail_alone(executor):
    sources = [MODELS[0], partial(id, threading.Lock()), partial(id, Unreadable()), partial(sys.exit, 3), MODELS[1]]
    found = numbers(ttz.batch(sources, "exact", executor=executor))
    assert "lock" in found.pop(1) and "Error" in found.pop(2) and found.pop(3) == "SystemExit: 3"
    assert found == numbers(ttz.batch({0: MODELS[0], 4: MODELS[1]}, "exact"))


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


def test_a_pool_gives_the_numbers_of_single_calls_and_survives_failures(pool, tmp_path):
    ttz.write_model(MODELS[0], tmp_path / "m.LG")
    sources = [*MODELS, tmp_path / "m.LG", partial(grid, 3), tmp_path / "absent.uai", partial(grid, -1), lambda: 0]
    found = numbers(ttz.batch(sources, "exact", executor=pool, in_flight=3))
    for key, model in enumerate([*MODELS, ttz.read_model(tmp_path / "m.LG"), grid(3)]):
        result = ttz.partition_function(model, "exact", threads=1)
        assert found[key] == (result.log_z, result.lower, result.upper)
    assert found[14].startswith("FileNotFoundError") and found[15].startswith("ValueError")
    assert "pickle" in found[16].lower()


def test_a_model_that_cannot_travel_or_that_exits_fails_alone(pool):
    assert_bad_travellers_fail_alone(pool)
    assert numbers(ttz.batch([partial(sys.exit, 3)])) == {0: "SystemExit: 3"}


def test_a_closed_executor_is_an_error_of_the_call():
    with ThreadPoolExecutor(1) as executor:
        pass
    with pytest.raises(RuntimeError, match="after shutdown"):
        list(ttz.batch(MODELS, executor=executor))


@pytest.mark.parametrize("effort", [1, 2e-4])
@pytest.mark.parametrize("method", ["auto", "tt", "wmb"])
def test_the_numbers_are_those_of_plain_calls(method, effort):
    models = [grid(7, J="uniform", h="uniform", rng=1, beta=beta) for beta in (0.3, 1, 8, 0.5)]
    results = [ttz.partition_function(model, method, threads=1, effort=effort) for model in models]
    assert numbers(ttz.batch(models, method, effort=effort)) == {
        key: (result.log_z, result.lower, result.upper) for key, result in enumerate(results)
    }


def test_a_generator_as_seed_gives_the_same_numbers_everywhere(pool):
    serial, pooled = (
        numbers(ttz.batch(MODELS[:3], "ais", executor=executor, rng=np.random.default_rng(1), effort=1e-3))
        for executor in (None, pool)
    )
    assert serial == pooled and all(isinstance(value, tuple) for value in serial.values())


def test_workers_use_one_blas_thread_unless_told(pool):
    for options, expected in (({}, "{1}"), ({"threads": 2}, "{2}")):
        (outcome,) = ttz.batch([ThreadReporter([2])], "exact", executor=pool, **options)
        assert outcome.error == f"RuntimeError: {expected}"


def test_an_endless_stream_is_read_only_as_needed():
    drawn = itertools.count()
    with ThreadPoolExecutor(1) as executor:
        outcomes = ttz.batch((MODELS[0] for _ in drawn), "exact", executor=executor, in_flight=4)
        assert len(list(itertools.islice(outcomes, 6))) == 6
        outcomes.close()
    assert next(drawn) <= 10


def test_submitted_work_is_handed_over_when_the_stream_fails():
    def stream():
        yield from MODELS[:3]
        raise KeyError("no more")

    keys = []
    with ThreadPoolExecutor(1) as executor, pytest.raises(KeyError, match="no more"):
        for outcome in ttz.batch(stream(), "exact", executor=executor):
            keys.append(outcome.key)
    assert sorted(keys) == [0, 1, 2]


def test_progress_and_keys(capsys):
    assert [outcome.key for outcome in ttz.batch({"a": MODELS[0], "b": MODELS[1]}, "exact", progress=True)] == [
        "a",
        "b",
    ]
    assert "2/2" in capsys.readouterr().err


def test_bad_calls_fail_before_any_iteration():
    with pytest.raises(TypeError, match="has no option 'rank'"):
        ttz.batch(MODELS, "exact", rank=3)
    with pytest.raises(TypeError, match="get_executor"):
        ttz.batch(MODELS, executor=2)
    with pytest.raises(TypeError, match="must be a list"):
        ttz.batch("model.uai")


@pytest.mark.slow
def test_a_dying_process_fails_only_its_own_model():
    with WorkerPool(1) as executor:
        found = numbers(ttz.batch([MODELS[0], partial(os._exit, 1), MODELS[1]], "exact", executor=executor))
    assert found.pop(1).startswith("ChildProcessError: the worker died with exit code 1")
    assert found == numbers(ttz.batch({0: MODELS[0], 2: MODELS[1]}, "exact"))


@pytest.mark.slow
def test_an_interrupt_does_not_wait_for_the_workers():
    with pytest.raises(KeyboardInterrupt), WorkerPool(1) as executor:
        assert isinstance(executor.submit(int, "x").exception(), ValueError)
        jobs = [executor.submit(time.sleep, 600) for _ in range(3)]
        raise KeyboardInterrupt
    assert all(job.cancelled() or job.exception() for job in jobs)


BUSY_POOL = """
from ttz.worker_pool import WorkerPool

with WorkerPool(1) as pool:
    pool.submit(exec, "import time; print('busy', flush=True); time.sleep(100)")
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@needs_posix
def test_a_busy_worker_ends_with_its_parent(name):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + BUSY_POOL
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline() == b"busy\n"
        parent.send_signal(getattr(signal, name))
        parent.communicate(timeout=30)  # the worker holds the pipe open for as long as it lives


@pytest.fixture
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as connected:
        yield connected


@pytest.mark.slow
def test_dask_loses_nothing_when_a_worker_is_stopped(client):
    sources = [partial(after_a_pause, model) for model in MODELS * 2]
    outcomes = ttz.batch(sources, "exact", executor=client.get_executor(pure=False))
    found = list(itertools.islice(outcomes, 4))
    before = set(client.nthreads())
    client.cluster.sync(client.cluster.workers[0].kill)
    found += outcomes
    assert before - set(client.nthreads())
    assert len(found) == 24 and numbers(found) == numbers(ttz.batch(MODELS * 2, "exact"))


@pytest.mark.slow
def test_on_dask_a_bad_model_fails_alone_and_a_plan_spreads_its_batch(client):
    executor = client.get_executor(pure=False)
    assert_bad_travellers_fail_alone(executor)
    tables = [np.stack([model.groups[g].tables for model in MODELS * 200]) for g in range(2)]
    here, there = (ttz.prepare(MODELS[0], executor=own).log_z(tables) for own in (None, executor))
    assert there.converged.all() and np.array_equal(here.upper, there.upper)


@pytest.mark.slow
def test_slices_of_one_contraction_run_on_dask(client):
    from distributed import get_task_stream

    model, limit = sherrington_kirkpatrick(22), 1e6
    with get_task_stream(client) as stream:
        spread = ttz.partition_function(model, "exact", memory_limit=limit, executor=client.get_executor(pure=False))
    whole = ttz.partition_function(model, "exact")
    assert spread.details["slices"] > 1 and stream.data
    assert spread.width < 1e-9 and spread.lower <= whole.upper and whole.lower <= spread.upper


@pytest.mark.usefixtures("work_clock")
def test_a_file_is_read_within_the_limits(tmp_path):
    small, large = tmp_path / "small.uai", tmp_path / "large.fg"
    ttz.write_model(MODELS[0], small)
    large.write_text("1\n\n2\n0 1\n5000 5000\n1\n0 1.0\n")
    solved, refused = ttz.batch([small, large], memory_limit=1e6, time_limit=5)
    assert solved.result.log_z == pytest.approx(ttz.partition_function(MODELS[0]).log_z)
    assert refused.error.startswith("BudgetError: reading") and "memory_limit" in refused.error
