"""A function's stored results are reused only under its ``ttz_version``."""

from functools import partial

import numpy as np
import pytest

import ttz
from ttz.models import grid


@pytest.fixture
def value(tmp_path):
    def value(method, model=None):
        table = ttz.compare(model or grid(2), {"f": method}, certifier=None, output=tmp_path / "out.csv")
        return table[0, "f"].result.log_z

    return value


def test_a_function_runs_again_unless_its_version_is_unchanged(tmp_path, solved, value):
    def through_a_file(model):
        return next(ttz.batch([tmp_path / "m.uai"], "sum_all")).result.log_z

    for states in (2, 3):
        ttz.write_model(ttz.MRF([states]), tmp_path / "m.uai")
        assert value(through_a_file) == pytest.approx(np.log(states))
    for through_a_file.ttz_version in ("a", "a", "b", "a"):
        value(through_a_file)
    assert solved.count("function") == 4


def test_a_version_does_not_vouch_for_arguments_or_names(solved, value):
    def function(model, shift=0):
        return len(model.names[0]) + np.sum(shift() if callable(shift) else shift)

    function.ttz_version = 1
    model, long = ttz.MRF([2], names=["a"]), np.zeros(5000)
    methods = [function, (function, {"shift": 5}), partial(function, shift=7), partial(function, shift=long)]
    for _ in range(2):
        assert [value(method, model) for method in methods] == [1, 6, 8, 1] and len(solved) == 4
    long[2500] = 1
    assert value(methods[3], model) == value(function, ttz.MRF([2], names=["bb"])) == 2
    assert [value((function, {"shift": lambda k=k: k}), model) for k in (1, 2)] == [2, 3]
