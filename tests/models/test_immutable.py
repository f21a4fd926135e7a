"""Nothing in a model can be changed, however the model was made or copied."""

import copy
import json
import operator
import pickle

import numpy as np
import pytest

import ttz
from ttz.models import FactorGroup, grid


def out_of_band(model):
    """As Dask sends it: the arrays arrive in buffers that the receiver can write to."""
    buffers = []
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    received = [bytearray(buffer) for buffer in buffers]
    model = pickle.loads(data, buffers=received)
    for buffer in received:
        buffer[:] = bytes(len(buffer))
    return model


COPIES = {
    "itself": lambda model: model,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "pickle 2": lambda model: pickle.loads(pickle.dumps(model, 2)),
    "out of band": out_of_band,
}
MODELS = {
    "lone table": lambda: ttz.MRF([2, 3], [((0, 1), np.ones((2, 3))), ((), 2.0)], names="ab", evidence={0: 1}),
    "builder": lambda: grid(12, h="uniform").with_evidence({0: 1}),
    "empty": lambda: ttz.MRF([]),
    "spins": lambda: ttz.SpinModel(0.5, {(0, 1): 1.0}, terms={(0, 1, 2): 0.3}),
    "no couplings": lambda: ttz.SpinModel([0.5], {}),
}


@pytest.fixture(params=[(name, way) for name in MODELS for way in COPIES], ids=", ".join)
def model(request):
    name, way = request.param
    original = MODELS[name]()
    made = COPIES[way](original)
    assert all(map(np.array_equal, arrays(made), arrays(original)))
    return made


def arrays(model):
    if isinstance(model, ttz.MRF):
        stacks = [array for group in model.groups for array in vars(group).values()]
        return [model.cardinalities, *stacks, *(table for _, table in model.factors[:3])]
    terms = [array for group in model.products for array in vars(group).values()]
    return [model.h, model.lam, model.J.data, model.J.indices, model.J.indptr, *terms]


def test_nothing_can_be_written(model):
    for array in arrays(model):
        while isinstance(array, np.ndarray) and array.size:
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True
            array = array.base
        assert not getattr(array, "size", 0) and getattr(array, "readonly", True)
    for name in [*(name for name in dir(model) if name[0] != "_"), "new"]:
        with pytest.raises(AttributeError, match="immutable"):
            setattr(model, name, 1)
        with pytest.raises(AttributeError, match="immutable"):
            delattr(model, name)
    mapping, groups = (model.evidence, model.groups) if isinstance(model, ttz.MRF) else (model.terms, model.products)
    changes = [("__setitem__", 0, 0), ("__delitem__", 0), ("__ior__", {}), ("update", {0: 0}), ("setdefault", 5, 0)]
    for change in [*changes, ("pop", 0), ("popitem",), ("clear",)]:
        with pytest.raises(TypeError, match="immutable"):
            operator.methodcaller(*change)(mapping)
    for group in groups:
        with pytest.raises(AttributeError):
            group.scopes = None


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_the_matrix_of_couplings_cannot_reach_the_model():
    model = MODELS["spins"]()
    for place in [(0, 1), (0, 2)]:
        with pytest.raises(ValueError, match="read-only"):
            model.J[place] = 5
    model.J.data = np.zeros(2)
    model.J.resize((4, 4))
    assert model.J.toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_arrays_that_were_given_up_cannot_reach_the_model():
    def build(tables):
        return ttz.MRF.from_groups([2], [FactorGroup(np.array([[0]]), tables, np.array([0]))], copy=False)

    whole, memory = np.ones((3, 2)), bytearray(np.ones(2).tobytes())
    models = build(whole[:1]), build(np.frombuffer(memory)[None])
    with pytest.raises(ValueError, match="read-only"):
        whole[0] = 5
    memory[:] = bytes(16)
    assert [model.factors[0][1].tolist() for model in models] == [[1, 1], [1, 1]]


def test_evidence_still_reads_as_a_dict_and_tables_are_shared():
    model = MODELS["builder"]()
    assert model.evidence == {0: 1} and json.dumps(model.evidence) == '{"0": 1}' and repr(model.evidence) == "{0: 1}"
    changed = model.evidence.copy()
    changed[1] = 0
    assert model.with_evidence(changed).evidence == model.evidence | {1: 0}
    assert model.without_evidence().groups[0].tables is model.groups[0].tables
