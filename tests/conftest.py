import os
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from ttz.core.budget import Budget

settings.register_profile(
    "ttz", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("ttz")


@pytest.fixture(scope="session")
def uai_dir():
    """The folder of UAI 2014 models."""
    if not os.environ.get("TTZ_UAI_DIR"):
        pytest.skip("set TTZ_UAI_DIR to a folder with the UAI 2014 models")
    return Path(os.environ["TTZ_UAI_DIR"])


@pytest.fixture(scope="session")
def hard_dir():
    """The folder of hard competition models."""
    if not os.environ.get("TTZ_HARD_DIR"):
        pytest.skip("set TTZ_HARD_DIR to a folder with the hard competition models")
    return Path(os.environ["TTZ_HARD_DIR"])


@pytest.fixture
def without_planar(monkeypatch):
    """Lattices without fields have exact formulas, so they test the other engines of ``auto`` too."""
    monkeypatch.setattr("ttz.engines.planar.engine.PlanarEngine.steps", lambda self: ())


@pytest.fixture
def work_clock(monkeypatch):
    """Time passes by the work that is counted, so ``time_limit`` acts alike on any machine and under any load.

    Each reading takes a microsecond too, so that a tiny limit runs out without any work.
    """
    now, spend = 0.0, Budget.spend

    def read():
        nonlocal now
        now += 1e-6
        return now

    def spend_time(budget, work):
        nonlocal now
        now += work
        spend(budget, work)

    monkeypatch.setattr(Budget, "spend", spend_time)
    monkeypatch.setattr(time, "perf_counter", read)
    monkeypatch.setattr(time, "time", read)
