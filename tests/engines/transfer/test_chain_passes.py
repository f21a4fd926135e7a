"""The chain's steering: it proves warm disordered lattices, and is soon given up on critical ones."""

import numpy as np
import pytest

import ttz
from benchmarks.atlas import families as f
from benchmarks.atlas.rows import shuffled
from tests.oracles import true_log_z
from tests.random_models import random_model
from ttz.engines.transfer.proof.chain import Chain


@pytest.fixture
def chains(monkeypatch):
    """Every chain that is started."""
    started, start = [], Chain.__init__
    monkeypatch.setattr(Chain, "__init__", lambda self, *arguments: started.append(self) or start(self, *arguments))
    return started


def test_the_chain_proves_a_warm_disordered_lattice():
    model, truth = f.glass(24, 0.4)
    result = ttz.partition_function(shuffled(model, 1), "tt")
    assert result.converged and result.details["certificate"] == "chain"
    assert result.lower - 1e-10 <= truth() <= result.upper + 1e-10  # the formula is evaluated in float64


@pytest.mark.slow
def test_the_chain_is_given_up_early_on_a_critical_lattice(chains):
    """The couplings differ a little, so that the rows do not repeat."""
    rng, edges = np.random.default_rng(0), ttz.models.lattice_edges((48, 48))
    model = ttz.models.grid(48, J=rng.uniform(0.9, 1.1, len(edges)), beta=f.CRITICAL)
    result = ttz.partition_function(model, "tt", tol=1e-2)
    assert result.converged and chains
    given_up = [chain for chain in chains if len(chain.log2_exact) < chain.matrices.n_blocks]
    assert given_up and all(len(chain.log2_exact) < chain.matrices.n_blocks / 2 for chain in given_up)


@pytest.mark.parametrize("rounding", ["block", "variable"])
def test_intervals_hold_with_a_window_of_one_column(monkeypatch, chains, rounding):
    monkeypatch.setattr("ttz.engines.transfer.certificates.chain._WINDOWS", (2,))
    for seed in range(8):
        model = random_model(np.random.default_rng(seed))[0]
        result = ttz.partition_function(model, "tt", certificate="chain", max_rank=3, rounding=rounding)
        assert result.lower <= true_log_z(model) <= result.upper
    assert chains
