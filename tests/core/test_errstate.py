"""Every call is right whatever the calling thread's arithmetic, and leaves that as it was."""

import ctypes
import math
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import ttz
from ttz.core.blas import blas_threads
from ttz.core.errstate import arithmetic_is_default
from ttz.models import clock, grid, pairwise, potts

x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets the MXCSR register through Linux's fenv_t"
)
MODES = {"flush to zero": 0x8000, "denormals are zero": 0x40, "down": 0x2000, "up": 0x4000, "toward zero": 0x6000}
SUBNORMAL, NEGATIVE = np.array([1e-310, 3e-310]), np.array([-1e-310, 1.0])
NARROW = np.array([1e-40, 3e-40], dtype=np.float32)
GLASS = grid(3, J="uniform", h="uniform")
TINY = ttz.MRF([2, 2], [((0,), SUBNORMAL), ((0, 1), [[1, 2], [3, 4]])])
TRAIN = ttz.tt.TTVector.from_dense(np.random.default_rng(0).normal(size=(3, 4, 3)))
BETAS = [0.3, 0.7]


@contextmanager
def arithmetic(bits):
    library, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    library.fegetenv(environment)
    saved = environment[7]
    environment[7] |= bits
    library.fesetenv(environment)
    try:
        yield
    finally:
        environment[7] = saved
        library.fesetenv(environment)


def bounds(found):
    return [found.lower, found.upper]


def entries(model):
    return [group.tables for group in model.groups] + [model.log_error]


CALLS = {
    "partition_function": lambda: bounds(ttz.partition_function(TINY)) + bounds(ttz.partition_function(GLASS, "tt")),
    "marginals": lambda: [ttz.marginals(TINY).variables[0]],
    "probability": lambda: bounds(ttz.probability(TINY, {0: 1})),
    "joint_marginal": lambda: [ttz.joint_marginal(TINY, [0, 1]).table],
    "most_probable": lambda: [ttz.most_probable(TINY).upper],
    "sample": lambda: [ttz.sample(TINY, 3).log_weights],
    "expectation": lambda: bounds(ttz.expectation(TINY, [((0,), [0, 1])])),
    "thermodynamics": lambda: [ttz.thermodynamics(GLASS, BETAS).energy],
    "plan": lambda: [(found := ttz.prepare(GLASS).log_z(entries(GLASS)[:-1], True)).width, *found.gradient],
    "batch": lambda: bounds(next(ttz.batch([TINY])).result),
    "MRF": lambda: entries(ttz.MRF([2], [((0,), NARROW)])),
    "builders": lambda: entries(grid(2, J="uniform", beta=0.3)) + entries(potts(2, beta=0.3)) + entries(clock(2)),
    "pairwise": lambda: entries(pairwise([(0, 1)], np.tile(NARROW, (2, 1)))),
    "SpinModel": lambda: entries(ttz.SpinModel([0.1, 0.2], {(0, 1): 0.3}, values=[0.1, 0.7]).to_mrf()),
    "rounding": lambda: [(TRAIN + TRAIN * 0.1).round(max_rank=1)[1]],
}


@x86_linux
@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_same_bits_in_any_arithmetic(name):
    expected = [np.asarray(array).tobytes() for array in CALLS[name]()]
    for mode, bits in MODES.items():
        with arithmetic(bits):
            found = CALLS[name]()
            assert not arithmetic_is_default(), mode
        assert [np.asarray(array).tobytes() for array in found] == expected, mode


@x86_linux
def test_subnormal_weights_are_not_taken_for_zeros():
    with arithmetic(0x8040):
        result = ttz.partition_function(ttz.MRF([2], [((0,), SUBNORMAL)]))
        with pytest.raises(ValueError, match="not negative"):
            ttz.MRF([2], [((0,), NEGATIVE)])
    assert result.lower <= math.log(SUBNORMAL.sum()) <= result.upper and result.width < 1e-10


@x86_linux
def test_a_callers_workers_may_have_any_arithmetic():
    plan, tables = ttz.prepare(GLASS), [np.multiply.outer(BETAS, table) for table in entries(GLASS)[:-1]]
    sliced = grid(12, J="uniform"), "exact"
    with ThreadPoolExecutor(1) as pool:
        with arithmetic(0xC040):
            assert not pool.submit(arithmetic_is_default).result()
        assert np.array_equal(bounds(plan.log_z(tables, executor=pool)), bounds(plan.log_z(tables)))
        assert bounds(next(ttz.batch([TINY], executor=pool)).result) == bounds(ttz.partition_function(TINY))
        here, there = (ttz.partition_function(*sliced, memory_limit=3e5, executor=own) for own in (None, pool))
        assert bounds(here) == bounds(there) and here.details["slices"] > 1


@x86_linux
def test_where_the_arithmetic_cannot_be_reset_the_call_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with arithmetic(0x8000), pytest.raises(FloatingPointError, match="set_flush_denormal"):
        ttz.partition_function(TINY)


@x86_linux
@pytest.mark.slow
def test_blas_threads_that_flush_to_zero_are_not_used():
    script = """
import ctypes, os
os.environ["OPENBLAS_NUM_THREADS"] = "2"
library, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
library.fegetenv(environment)
environment[7] |= 0x8040
library.fesetenv(environment)
import numpy as np, scipy.linalg
library.fesetenv(ctypes.c_void_p(-1))
from ttz.core.budget import Options, open_budget
with open_budget(Options()):
    assert (np.full((300, 300), 1e-310) @ np.eye(300) > 0).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def overlap_caps(read):
    """Two threads cap BLAS, and the first to begin ends first. Returns what ``read`` gives in this one afterwards."""
    entered, left = threading.Event(), threading.Event()

    def second():
        with blas_threads(1):
            entered.set()
            left.wait()

    with ThreadPoolExecutor(1) as pool:
        with blas_threads(1):
            pool.submit(second)
            entered.wait()
        left.set()
    return read()


def test_overlapping_calls_leave_the_thread_counts_as_they_were():
    def counts():
        return [library["num_threads"] for library in threadpool_info()]

    before = threadpool_limits(2)
    try:
        OpenBLASController.clear_controlling_thread()
        expected = counts()
        assert overlap_caps(counts) == expected
    finally:
        before.restore_original_limits()
        OpenBLASController.clear_controlling_thread()
