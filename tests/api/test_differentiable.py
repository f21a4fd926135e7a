"""What the PyTorch and JAX functions share, on NumPy arrays."""

import numpy as np
import pytest

import ttz
from tests.differentiable import COUPLINGS, FIELDS, MODEL, VALUES
from ttz.api.differentiable import evaluate

PLAN = ttz.prepare(MODEL)


def test_bounds_are_rounded_outward():
    accuracy = evaluate(PLAN, [FIELDS, COUPLINGS], False, True, np.float32)[1]
    assert (accuracy[..., 0] <= VALUES).all() and (accuracy[..., 1] >= VALUES).all()
    assert (accuracy[..., 1] - accuracy[..., 0] < 1e-5).all()


def test_the_upper_bound_covers_masked_states():
    plan = ttz.prepare(ttz.MRF([2], [((0,), [1, 1])]))
    with pytest.warns(UserWarning, match="Z is 0"):
        _, (lower, upper, *_) = evaluate(plan, [np.full((1, 2), -1e200)], False, True, np.float64)
    assert lower <= -1e200 <= upper < 0


@pytest.mark.parametrize("options", [{"method": "exact", "memory_limit": 1e4, "effort": 1e-4}, {"time_limit": 1e-9}])
@pytest.mark.usefixtures("work_clock")
def test_without_strict_a_member_that_fails_gets_belief_propagation(options):
    model = ttz.models.grid(30, J=0.1, h="uniform")
    tables = [np.stack([group.tables] * 2) for group in model.groups]
    plan, expected = ttz.prepare(model, **options), ttz.marginals(model, "bp")
    with pytest.raises(ttz.BudgetError):
        evaluate(plan, tables, True, True, float)
    value, accuracy, fields, _ = evaluate(plan, tables, True, False, float)
    assert value == pytest.approx([expected.result.log_z] * 2, abs=0.5) and not accuracy[:, 3].any()
    assert fields[1] == pytest.approx(np.array(expected.variables[:]), abs=1e-2)


@pytest.mark.parametrize("strict", [False, True])
def test_a_model_without_tables(strict):
    value, accuracy = evaluate(ttz.prepare(ttz.MRF([2, 3])), [], False, strict, float)
    assert value.shape == () and accuracy[0] <= np.log(6) <= accuracy[1] and value == pytest.approx(np.log(6))
