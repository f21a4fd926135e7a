import numpy as np
import pytest

import ttz
from tests.differentiable import COUPLINGS, FIELDS, MODEL, SLOPES, VALUES
from tests.oracles import true_log_z

jax = pytest.importorskip("jax", reason="the jax extra is not installed")

import ttz.jax  # noqa: E402

PLAN = ttz.prepare(MODEL)
pytestmark = [pytest.mark.filterwarnings("error:ttz"), pytest.mark.slow]  # JAX compiles for each test


def log_z(fields, plan=PLAN):
    return ttz.jax.log_z(plan, [fields, COUPLINGS])


def close(found, expected, tolerance=1e-6):
    return found.shape == np.shape(expected) and np.allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_value_and_gradient_in_float32(wrap):
    value, slope = wrap(jax.value_and_grad(lambda fields: 3 * log_z(fields)))(FIELDS[0, 0])
    assert value.dtype == slope.dtype == np.float32
    assert close(value, 3 * VALUES[0, 0]) and close(slope, 3 * SLOPES[0, 0])
    assert close(wrap(log_z)(FIELDS[0]), VALUES[0])


def test_float64():
    jax.config.update("jax_enable_x64", True)
    try:
        value, slope = jax.jit(jax.value_and_grad(log_z))(FIELDS[0, 0])
        assert close(value, VALUES[0, 0], 1e-12) and close(slope, SLOPES[0, 0], 1e-12)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_vmap_in_every_order():
    vmap, grad = jax.vmap, jax.grad
    assert close(vmap(vmap(log_z))(FIELDS), VALUES) and close(jax.jit(vmap(log_z, in_axes=1))(FIELDS), VALUES.T)
    assert close(jax.jit(vmap(vmap(grad(log_z))))(FIELDS), SLOPES)
    assert close(jax.jit(grad(lambda x: vmap(log_z)(x).sum()))(FIELDS), SLOPES)
    assert close(jax.jit(jax.jacfwd(log_z))(FIELDS[0, 0]), SLOPES[0, 0])


def test_a_shared_table_gets_the_sum_of_its_members_gradients():
    slope = jax.jit(jax.grad(lambda couplings: ttz.jax.log_z(PLAN, [FIELDS[0], couplings]).sum()))(COUPLINGS)
    assert close(slope, PLAN.log_z([FIELDS[0], COUPLINGS], gradient=True).gradient[1].sum(axis=0))


def test_second_derivatives_are_refused():
    for second in (jax.hessian(log_z), jax.grad(lambda x: (jax.grad(log_z)(x) ** 2).sum())):
        with pytest.raises(NotImplementedError, match="only once"):
            jax.jit(second)(FIELDS[0, 0])


def test_a_poor_gradient_is_never_silent():
    model = ttz.models.grid(8, J="uniform", beta=2)
    plan, tables = ttz.prepare(model, "tt", max_rank=2), [group.tables for group in model.groups]
    slope = jax.grad(lambda given: ttz.jax.log_z(plan, given))
    with pytest.raises(ttz.BudgetError, match="may be poor"):
        slope(tables)
    with pytest.raises(Exception, match="may be poor"):
        jax.block_until_ready(jax.jit(slope)(tables))


def test_a_bad_member_is_announced_and_spoils_no_other():
    fields = FIELDS[0].copy()
    fields[0, 0, 0] = np.nan
    with pytest.warns(UserWarning, match="NaN for 1 of 3"):
        slopes = np.asarray(jax.jit(jax.vmap(jax.grad(log_z)))(fields))
    assert np.isnan(slopes[0]).all() and close(slopes[1:], SLOPES[0, 1:])


def test_bad_calls_name_their_cause():
    with pytest.raises(TypeError, match="not int32"):
        log_z(np.zeros((9, 2), np.int32))
    with pytest.raises(ValueError, match=r"has shape \(2, 9\)"):
        log_z(np.zeros((2, 9)))


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_float64_within_a_block(wrap):
    fields = np.broadcast_to(FIELDS[0] + 1e-9, (100, 3, 9, 2))  # large enough to run on another thread
    with jax.enable_x64(True):
        value, slope = wrap(jax.vmap(jax.vmap(jax.value_and_grad(log_z))))(fields)
        assert close(np.asarray(value)[-1], VALUES[0] + 9e-9, 1e-12) and close(np.asarray(slope)[-1], SLOPES[0], 1e-12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types_give_float32(dtype):
    tables = [jax.numpy.full((9, 2), 8192, dtype), jax.numpy.zeros((12, 2, 2), dtype)]
    value, slopes = jax.jit(jax.value_and_grad(lambda given: ttz.jax.log_z(PLAN, given)))(tables)
    assert value.dtype == np.float32 and close(value, 9 * 8192 + 8 * np.log(2), 1e-7) and slopes[0].dtype == dtype


@pytest.mark.parametrize("wide", [False, True])
def test_a_mask_of_the_least_float_forbids_a_state(wide):
    masked, forbidden = FIELDS[0, 0].copy(), FIELDS[0, 0].copy()
    masked[2, 0], forbidden[2, 0] = np.finfo(np.float64 if wide else np.float32).min, -np.inf
    with jax.enable_x64(wide):
        found, expected = map(jax.jit(jax.value_and_grad(log_z)), (masked, forbidden))
        assert close(found[0], expected[0]) and close(found[1], expected[1])
        assert np.isfinite(jax.jvp(log_z, (forbidden,), (forbidden,))[1])


def test_a_callback_keeps_subnormal_numbers():
    plan = ttz.prepare(ttz.MRF([2], [((0,), [1, 1])]))
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda table: ttz.jax.log_z(plan, [table])))(np.array([[0.0, -700.0]]))
        found = jax.jit(lambda table: ttz.jax.log_z(plan, [table], full_output=True))(np.array([[3e-310, -np.inf]]))
    assert np.asarray(slope)[0, 1] == pytest.approx(np.exp(-700), rel=1e-9, abs=0)
    assert float(found[1].lower) <= 3e-310 <= float(found[1].upper) and float(found[0]) == 3e-310


def test_scan_and_checkpoint():
    def total(fields):
        return jax.lax.scan(lambda carry, own: (carry + jax.checkpoint(log_z)(own), None), 0.0, fields)[0]

    assert close(jax.grad(total)(FIELDS[0]), SLOPES[0])


def test_without_strict_a_poor_answer_comes_with_its_accuracy():
    model = ttz.models.grid(8, J="plus_minus", beta=2)
    plan, tables = ttz.prepare(model, "tt", max_rank=2), [group.tables for group in model.groups]
    step = jax.grad(lambda given: ttz.jax.log_z(plan, given, strict=False, full_output=True), has_aux=True)
    slopes, accuracy = jax.jit(step)(tables)
    assert accuracy.lower <= float(true_log_z(model)) <= accuracy.upper and not accuracy.converged
    assert close(slopes[0].sum(1), np.ones(64))
