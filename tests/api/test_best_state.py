import itertools
import json
import math
import pickle

import numpy as np
import pytest

import ttz
from tests.cli.conftest import run  # noqa: F401
from tests.graph.reduce.test_simplify import random_model
from tests.oracles import log_joint
from ttz.engines.best_state.steering import solvers
from ttz.graph.reduce.steering import bulk
from ttz.models import grid, sherrington_kirkpatrick, write_model


def joint_of(model):
    return log_joint(list(model.cardinalities), model.factors, model.log, model.evidence)


def assert_true(best, model):
    joint = joint_of(model)
    assert best.upper >= joint.max()
    assert best.log_weight == pytest.approx(float(joint[tuple(best.state)]), rel=1e-13, abs=1e-11)
    return float(joint.max())


def assert_optimal(best, model):
    assert best.log_weight == pytest.approx(assert_true(best, model), rel=1e-13, abs=1e-9)
    assert best.converged or abs(best.log_weight) > 1e8


@pytest.mark.parametrize("count", [200, pytest.param(1000, marks=pytest.mark.slow)])
def test_small_models_equal_enumeration(count, monkeypatch):
    for seed in range(count):
        monkeypatch.setattr(bulk, "FEW_TABLES", 2000 * (seed % 2))
        model = random_model(seed)
        model = model.with_evidence({0: 0}) if seed % 5 == 0 else model
        assert_optimal(ttz.most_probable(model), model)


def test_names_labels_and_evidence():
    table = [[6, 3, 1], [1, 4, 5]]
    model = ttz.MRF([2, 3], [((0, 1), table)], names=["rain", "traffic"], state_labels=[["no", "yes"], "abc"])
    assert ttz.most_probable(model).assignment == {"rain": "no", "traffic": "a"}
    best = pickle.loads(pickle.dumps(ttz.most_probable(model.with_evidence({"traffic": "c"}))))
    assert (best.state.tolist(), best.assignment) == ([1, 2], {"rain": "yes", "traffic": "c"})
    assert best.log_weight == pytest.approx(math.log(5))


def test_a_spin_model_answers_in_its_values():
    model = ttz.SpinModel([0.1, 0.0, -0.2], {(0, 1): 0.5}, lam=0.5, values=(-1, 0, 2), terms={(0, 1, 2): 0.3})
    best = ttz.most_probable(model)
    assert_optimal(best, model.to_mrf())
    assert best.assignment == {0: 2, 1: 2, 2: 2}
    with pytest.raises(ValueError, match="continuous"):
        ttz.most_probable(ttz.SpinModel([0.0], {}, lam=1.0, values=ttz.REAL_LINE))


def test_a_model_without_an_allowed_state_is_proved_to_be_one():
    pigeons = ttz.MRF([3] * 4, [(pair, 1 - np.eye(3)) for pair in itertools.combinations(range(4), 2)])
    best = ttz.most_probable(pigeons)
    assert (best.log_weight, best.upper, best.gap, best.converged) == (-math.inf, -math.inf, 0, True)
    assert "every state has weight 0" in str(best)


@pytest.mark.parametrize("model", [ttz.MRF([]), ttz.MRF([3, 1]), ttz.MRF([2], [((), 2.0)], evidence={0: 1})])
def test_models_without_choices(model):
    assert_optimal(ttz.most_probable(model), model)


@pytest.mark.parametrize("limit", [{"effort": 1e-9}, {"memory_limit": 1, "effort": 0.01}, {"time_limit": 1e-6}])
@pytest.mark.usefixtures("work_clock")
def test_the_smallest_limits_still_give_a_state_and_a_bound(limit):
    model = sherrington_kirkpatrick(14, h="uniform")
    with np.errstate(all="raise"):
        best = ttz.most_probable(model, **limit)
    assert_true(best, model)
    assert math.isfinite(best.gap)


def test_huge_weights_that_cancel():
    model = ttz.MRF([2, 2], [((), -1e17), ((0,), [1e17, 1e17]), ((1,), [9.0, 0.0])], log=True)
    best = ttz.most_probable(model)
    assert best.log_weight == 9 <= best.upper


def test_calls_repeat():
    model = sherrington_kirkpatrick(70)
    first, second = (ttz.most_probable(model, effort=0.005) for _ in range(2))
    assert (first.state.tolist(), first.upper) == (second.state.tolist(), second.upper)
    assert not first.converged


def test_options_are_checked():
    with pytest.raises(TypeError, match=r"no option 'time_limt'\. Did you mean 'time_limit'"):
        ttz.most_probable(grid(2), time_limt=1)
    with pytest.raises(TypeError, match=r"must be a ttz\.MRF"):
        ttz.most_probable("grid.uai")


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(solvers, "exact_best", interrupt)
    model = sherrington_kirkpatrick(12)
    with pytest.raises(ttz.SearchInterrupted) as caught:
        ttz.most_probable(model)
    assert_true(caught.value.result, model)


def test_the_command(run, tmp_path):  # noqa: F811
    model, path = grid(3, J="uniform", h="uniform"), tmp_path / "grid.uai"
    write_model(model, path)
    expected = np.unravel_index(joint_of(model).argmax(), model.cardinalities)
    status, out, _ = run("map", path)
    assert (status, out.splitlines()[0].split()[1:]) == (0, list(map(str, expected)))
    assert out.splitlines()[-1].startswith("proved optimal")
    fields = json.loads(run("map", path, "--json", "--time-limit", "5s")[1])
    assert (fields["state"], fields["converged"]) == (list(expected), True)
    assert run("map", path, "--tol", "-1")[0] == 1
