"""When a loop is left to the interpreter, and when its compiled form is not cached. Nothing is compiled here."""

import os
import time

import numba
import numpy as np
import pytest

from ttz.tt.proof import compiler
from ttz.tt.proof.loops import LOADED, compiled_loops, loop


@pytest.fixture
def counted(monkeypatch):
    """A loop that counts its arrays, with a compiled form that only says so."""
    monkeypatch.setattr(compiler, "_compiled", lambda function: lambda *_: "compiled")
    monkeypatch.setattr(numba.config, "DISABLE_JIT", False)
    monkeypatch.setattr("ttz.tt.proof.loops.MARKED", {})
    return loop(1)(lambda arrays: len(arrays))


def test_only_short_lists_of_small_arrays_are_compiled_and_only_on_request(counted):
    assert counted([np.ones(2)]) == 1
    with compiled_loops(True):
        assert counted([np.ones(2)]) == "compiled"
        assert counted([np.ones(2)] * 10**5) == 10**5 and counted([np.ones(10**6)]) == 1
    assert counted([np.ones(2)]) == 1


def test_loops_are_interpreted_where_numba_is_switched_off(counted, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with compiled_loops(True):
        assert counted([np.ones(2)]) == 1


def test_code_is_not_cached_under_the_digest_of_a_file_that_changed_after_loading(tmp_path):
    path = tmp_path / "source.py"
    path.touch()
    for changed, is_cached in ((LOADED - 60, True), ((LOADED + time.time()) / 2, False), (time.time() + 3600, True)):
        os.utime(path, (changed, changed))
        assert compiler._are_as_loaded([path]) == is_cached
