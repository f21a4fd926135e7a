import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
