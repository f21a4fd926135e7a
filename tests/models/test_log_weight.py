"""A model's log weight at given states."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from scipy.special import logsumexp

import ttz
from tests.oracles import true_log_z
from ttz.models import mrf
from ttz.testing import mrfs


@given(mrfs())
def test_the_weights_of_all_states_add_up_to_z(model):
    states = list(itertools.product(*map(range, model.cardinalities)))
    with np.errstate(divide="ignore"):
        assert logsumexp(model.log_weight(states)) == pytest.approx(float(true_log_z(model)), abs=1e-9)


def test_shapes_names_and_evidence(monkeypatch):
    monkeypatch.setattr(mrf, "_MOST_GATHERED", 4)
    table = np.array([[1, 2, 3], [4, 5, 0]])
    model = ttz.MRF([3, 2], [((1, 0), table), ((), 2)], names="ab", state_labels=["xyz", "no"])
    states = np.stack(np.meshgrid(range(3), range(2)), axis=-1)
    np.testing.assert_allclose(np.exp(model.log_weight(states)), 2 * table)
    observed = model.with_evidence({"b": "o"})
    assert observed.log_weight({"a": "y"}) == observed.log_weight([1.0, 1.0]) == pytest.approx(np.log(10))
    assert observed.log_weight({"a": "y", "b": "n"}) == -np.inf and model.log_weight(np.zeros((0, 2))).shape == (0,)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([-1, 1], "no state -1"),
        ([0, 2], "no state 2"),
        ([0.5, 0], "no state 0.5"),
        ([0], "last axis"),
        ({0: 1}, "1 is"),
    ],
)
def test_what_is_no_state_is_refused(states, message):
    with pytest.raises(ValueError, match=message):
        ttz.MRF([2, 2]).log_weight(states)


def test_a_spin_model_takes_values():
    model = ttz.SpinModel([0.1, 0, -0.2], {(0, 1): 0.5}, lam=0.5, values=(-1, 0, 2), terms={(0, 1, 2): 0.3})
    assert model.log_weight([2, -1, 2]) == pytest.approx(0.2 - 0.4 - 9 / 4 - 1 - 1.2)
    with pytest.raises(ValueError, match="x holds 1"):
        model.log_weight([1, 0, 0])
