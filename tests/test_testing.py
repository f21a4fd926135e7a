import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import ttz
from tests.oracles import true_log_z
from ttz.models import grid
from ttz.testing import as_code, assert_log_z, ising_grids, mrfs

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None, print_blob=False)
SIX, VOID, INF = ttz.MRF([2, 3]), ttz.MRF([2], [((0,), [0, 0])]), math.inf


def contents(model):
    if isinstance(model, ttz.SpinModel):
        return model.h.tobytes(), model.lam.tobytes(), model.J.toarray().tobytes(), model.values, model.terms
    tables = [(scope, table.shape, table.tobytes()) for scope, table in model.factors]
    rest = model.log, model.log_error, model.n_auxiliary, model.names, model.state_labels, dict(model.evidence)
    return model.cardinalities.tolist(), tables, rest


def rebuilt(code):
    return eval(code, {"ttz": ttz})


@QUICK
@given(st.one_of(mrfs(min_variables=0), ising_grids(max_side=2)))
def test_a_drawn_model_prints_as_the_code_that_builds_it(model):
    assert contents(rebuilt(repr(model))) == contents(model) == contents(pickle.loads(pickle.dumps(model)))
    assert_log_z(model, true_log_z(model))


@pytest.mark.parametrize(
    "model",
    [
        grid(2, J="uniform", beta=0.3).with_evidence({0: 1}),
        ttz.MRF([2, 2], [((), 5e-324), ((1,), [-0.0, 1])], names=['a"\n)', (np.int64(1),)]).with_evidence({(1,): 0}),
        ttz.MRF([2, 2], names=[1, 0], state_labels=[["1", "0"], [1, 0]]).with_evidence({1: "1", 0: 1}),
        ttz.SpinModel([0.1, 0, 0, 0], {(1, 0): 0.3}, lam=0.2, values=(0, 1, 2), terms={(0, 1, 2): 1e-3}),
        ttz.SpinModel([0.1, 0], {(0, 1): 0.3}, lam=[2, 3], values=ttz.REAL_LINE),
        ttz.SpinModel([0.1], {}, values=ttz.RealRange(-1, 2)),
    ],
)
def test_any_model_can_be_written_as_code(model):
    assert contents(rebuilt(as_code(model))) == contents(model)


@pytest.mark.slow
def test_hypothesis_reports_a_small_model_that_can_be_pasted():
    def transposing(model):
        factors = [(sorted(scope), table) for scope, table in model.factors]
        return true_log_z(ttz.MRF(model.cardinalities, factors, log=True))

    @settings(QUICK, max_examples=1000, report_multiple_bugs=False)
    @given(mrfs(max_variables=3, max_states=2, max_factors=4, positive=True, evidence=False, log=True))
    def check(model):
        if (model.cardinalities == 2).all():
            assert abs(transposing(model) - true_log_z(model)) < 1e-9

    with pytest.raises(AssertionError) as caught:
        check()
    call = "\n".join(caught.value.__notes__).partition("check(")[2]
    model = eval(f"dict({call[: call.rindex(')') + 1]}", {"ttz": ttz})["model"]
    assert abs(transposing(model) - true_log_z(model)) > 1e-9 and model.n_factors == 2


def test_shrinking_ends_at_short_numbers():
    model = find(
        mrfs(max_variables=3, max_factors=3),
        lambda model: any(table.ndim == 2 for _, table in model.factors),
        settings=QUICK,
    )
    assert model.n_factors == 1 and model.n_variables == 2 and len(repr(model)) < 80


@pytest.mark.parametrize(
    ("model", "answer", "options"),
    [
        (SIX, math.log(6) + 1e-9, {}),
        (SIX, math.log(6), {"atol": 0, "rtol": 0}),
        (SIX, 1.7, {"atol": 0.1}),
        (SIX, 1.7, {"rtol": 0.06}),
        (SIX, (1, 2), {}),
        (SIX, [None, math.log(6)], {}),
        (SIX, (-INF, INF), {"method": "bp"}),
        (SIX, SimpleNamespace(log_z=math.log(6), lower=0), {}),
        (VOID, -INF, {}),
        (VOID, (-INF, 3), {}),
    ],
)
def test_a_right_answer_passes(model, answer, options):
    assert assert_log_z(model, answer, **options) is None


@pytest.mark.parametrize(
    ("model", "answer", "message"),
    [
        (SIX, math.log(6) + 1e-8, "value .* is 1e-08 too high"),
        (SIX, 1.0, "value 1.0 is 0.79 too low"),
        (SIX, -INF, "too low"),
        (SIX, INF, "too high"),
        (SIX, math.nan, "NaN"),
        (SIX, (math.nan, 2), "NaN"),
        (SIX, (2, 1), "lower bound 2.0"),
        (SIX, (0, 1), "upper bound 1.0"),
        (SIX, {"log_z": 1.5, "lower": 1, "upper": 2}, "value 1.5"),
        (VOID, -1e300, "too high"),
        (VOID, (-1e300, 0), "lower bound"),
    ],
)
def test_a_wrong_answer_fails_with_the_model_as_code(model, answer, message):
    with pytest.raises(AssertionError, match=message) as caught:
        assert_log_z(model, answer)
    assert contents(rebuilt(str(caught.value).partition(" for\n")[2])) == contents(model)


@pytest.mark.parametrize("answer", [50.0, (50.0, None)])
def test_a_wide_interval_passes_nothing(answer):
    with pytest.raises(ttz.BudgetError, match="cannot tell"):
        assert_log_z(grid(2), answer, method="mean_field")


@pytest.mark.parametrize("strategy", [mrfs(positive="False"), mrfs(log="no"), ising_grids(periodic=(False, False))])
def test_flags_are_checked(strategy):
    with pytest.raises(ValueError, match="must be True or False"):
        find(strategy, lambda model: True, settings=QUICK)
