"""The guarantee's one demand on the steering: it does not write to what the proof shows it or has accepted."""

import numpy as np
import pytest

import ttz
from ttz.core.budget import Budget
from ttz.engines.transfer.gauge.fill import make_matrices, split_tables
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.engines.transfer.proof import certificate, entrywise, padded
from ttz.engines.transfer.proof.chain import Chain
from ttz.engines.transfer.proof.matrices import Matrices
from ttz.engines.transfer.proof.tables import LogTables
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.graph.proof.factor_graph import FactorGraph


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from arrays_in(part)


@pytest.fixture
def locked(monkeypatch):
    """Locks the arrays, and keeps copies of them too, since SciPy's LAPACK wrappers can write through a lock."""
    copies = {}

    def lock(*values):
        for array in arrays_in(values):
            array.flags.writeable = False
            copies.setdefault(id(array), (array, array.copy()))

    def after(owner, name, shown):
        original = getattr(owner, name)

        def wrapper(self, *args):
            result = original(self, *args)
            lock(shown(self, result))
            return result

        monkeypatch.setattr(owner, name, wrapper)

    def multiply(sites, tail, exponent, choose, record, original=certificate.multiply):
        lock(sites, tail)
        return original(
            sites,
            tail,
            exponent,
            lambda k, block: lock(block) or choose(k, block),
            lambda k, s: lock(s) or (record and record(k, s)),
        )

    for name in ("__init__", "level", "split", "shift"):
        after(LogTables, name, lambda self, _: (self.logs, self.errors, self.labels, self.sizes))
    after(Matrices, "__init__", lambda self, _: (self.tables, self.gauge, *vars(self.layout).values()))
    after(Matrices, "build", lambda _, blocks: blocks)
    after(certificate.Certificate, "advance", lambda self, _: self.train)
    after(padded, "norm_bound", lambda _, bound: bound.roots)
    after(Chain, "advance", lambda self, _: self.tables)
    for module in (certificate, entrywise, padded):
        monkeypatch.setattr(module, "multiply", multiply)
    return copies


@pytest.mark.parametrize("name", ["chain", "padded", "entrywise", "envelope", "block_norms"])
@pytest.mark.slow
def test_steering_leaves_the_proof_s_arrays_alone(locked, name):
    model = ttz.models.grid(10, h=0.1, beta=0.25)
    for gauge in ("auto", "convex", "balanced"):
        assert ttz.partition_function(model, "tt", certificate=name, gauge=gauge).details["certificate"] == name
    cold = ttz.models.grid(10, J="uniform", h="uniform", beta=8)
    ttz.marginals(cold, "tt", certificate=name, effort=0.05)
    ttz.sample(cold, 3, "tt", certify=False)
    assert len(locked) > 1000 and all(np.array_equal(array, copy) for array, copy in locked.values())


def test_the_store_of_blocks_overrides_nothing_of_the_proof():
    graph = FactorGraph.from_model(ttz.models.grid(4))
    layout = make_layout(graph, Budget())
    store = make_matrices(split_tables(graph, layout), layout, 1e9)
    assert not {name for name in vars(BlockStore) if not name.startswith("__")} & set(vars(Matrices))
    own = vars(Matrices(store.layout, store.tables))
    assert all(
        vars(store)[name] is value or np.array_equal(vars(store)[name], value)
        for name, value in own.items()
        if name != "token"
    )
