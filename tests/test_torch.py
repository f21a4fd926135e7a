import gc
import subprocess
import sys

import numpy as np
import pytest

import ttz
from tests.core.test_errstate import overlap_caps
from tests.differentiable import COUPLINGS, FIELDS, MODEL, SLOPES, VALUES
from tests.oracles import true_log_z
from ttz.core.errstate import arithmetic_is_default

torch = pytest.importorskip("torch", reason="the torch extra is not installed")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import ttz.torch  # noqa: E402

PLAN, SHARED = ttz.prepare(MODEL), torch.tensor(COUPLINGS)
pytestmark = pytest.mark.filterwarnings("error:ttz")


def log_z(fields, plan=PLAN):
    return ttz.torch.log_z(plan, [fields, SHARED.to(fields.dtype)])


def close(found, expected, tolerance=1e-10):
    return found.shape == np.shape(expected) and np.allclose(found.detach().double(), expected, tolerance, tolerance)


@pytest.mark.slow
def test_importing_ttz_loads_neither_library():
    subprocess.run(
        [sys.executable, "-c", "import sys, ttz; assert not {'torch', 'jax'} & set(sys.modules)"], check=True
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-6)])
@pytest.mark.parametrize("which", [(0, 0), 0])
def test_value_and_gradient(which, dtype, tolerance):
    fields = torch.tensor(FIELDS[which], dtype=dtype, requires_grad=True)
    value = log_z(fields)
    (3 * value).sum().backward()
    assert value.dtype == fields.grad.dtype == dtype
    assert close(value, VALUES[which], tolerance) and close(fields.grad, 3 * SLOPES[which], tolerance)


def test_a_shared_table_gets_the_sum_of_its_members_gradients():
    tables = [torch.tensor(array, requires_grad=True) for array in (FIELDS[0], COUPLINGS)]
    assert torch.autograd.gradcheck(
        lambda *given: ttz.torch.log_z(PLAN, given), tables, fast_mode=True, check_forward_ad=True
    )


def test_vmap_in_every_order():
    fields, vmap, grad = torch.tensor(FIELDS), torch.vmap, torch.func.grad
    assert close(vmap(vmap(log_z))(fields), VALUES) and close(vmap(log_z)(fields), VALUES)
    assert close(vmap(log_z, in_dims=1)(fields), VALUES.T)
    assert close(vmap(vmap(grad(log_z)))(fields), SLOPES)
    assert close(grad(lambda x: vmap(vmap(log_z))(x).sum())(fields), SLOPES)
    assert close(torch.func.jacfwd(log_z)(fields[0, 0]), SLOPES[0, 0])
    assert close(torch.func.jacrev(log_z)(fields[0]).sum(0), SLOPES[0])
    fields.requires_grad_()
    vmap(log_z)(fields).sum().backward()
    assert close(fields.grad, SLOPES)


def test_the_gradient_is_found_once_and_only_if_wanted(monkeypatch):
    asked, original = [], ttz.Plan.log_z
    monkeypatch.setattr(ttz.Plan, "log_z", lambda *given: asked.append(given[2]) or original(*given))
    fields = torch.tensor(FIELDS[0], requires_grad=True)
    with torch.no_grad():
        log_z(fields)
    log_z(fields).sum().backward()
    torch.vmap(torch.func.grad(log_z))(fields)
    torch.vmap(log_z)(fields).sum().backward()
    assert asked == [False, True, True, True]


def test_second_derivatives_are_refused():
    fields = torch.tensor(FIELDS[0, 0], requires_grad=True)
    (slope,) = torch.autograd.grad(log_z(fields), fields, create_graph=True)
    for second in (
        lambda: (slope**2 + fields).sum().backward(),
        lambda: torch.func.hessian(log_z)(fields),
        lambda: torch.func.jacfwd(torch.func.jacfwd(log_z))(fields),
        lambda: torch.func.jacrev(torch.func.jacfwd(log_z))(fields),
        lambda: torch.autograd.functional.hessian(log_z, fields),
    ):
        with pytest.raises(NotImplementedError, match="only once"):
            second()


def test_a_poor_gradient_is_never_silent():
    model = ttz.models.grid(8, J="uniform", h="uniform", beta=2)
    tables = [torch.tensor(group.tables, requires_grad=True) for group in model.groups]
    with pytest.raises(ttz.BudgetError, match=r"has the width .* may be poor"):
        ttz.torch.log_z(ttz.prepare(model, "tt", max_rank=2), tables)
    with pytest.raises(ttz.BudgetError, match="did not settle"):
        ttz.torch.log_z(ttz.prepare(model, "bp", max_sweeps=1), tables)
    with pytest.warns(UserWarning, match="estimates here, with no proof"):
        log_z(torch.tensor(FIELDS[0]), ttz.prepare(MODEL, "bp"))


def test_a_bad_member_is_announced_and_spoils_no_other():
    fields = torch.tensor(FIELDS[0])
    fields[0, 0, 0], fields[1, 0] = torch.nan, -torch.inf
    with pytest.warns(UserWarning, match="NaN for 1 of 3"), pytest.warns(UserWarning, match="Z is 0 for 1 of 3"):
        slopes, values = torch.vmap(torch.func.grad_and_value(log_z))(fields)
    assert values[0].isnan() and slopes[0].isnan().all() and values[1] == -np.inf
    assert close(slopes[2], SLOPES[0, 2])


def test_bad_calls_name_their_cause():
    with pytest.raises(TypeError, match=r"takes a plan from ttz\.prepare"):
        log_z(torch.tensor(FIELDS[0]), MODEL)
    with pytest.raises(TypeError, match=r"not torch\.int64"):
        log_z(torch.zeros(9, 2, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"has shape \(2, 9\)"):
        log_z(torch.zeros(2, 9))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_types_give_float32(dtype):
    fields = torch.full((9, 2), 8192.0, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu"):
        value = ttz.torch.log_z(PLAN, [fields, torch.zeros(12, 2, 2, dtype=dtype)])
    value.backward()
    assert value.dtype == torch.float32 and close(value, 9 * 8192 + 8 * np.log(2), 1e-7)
    assert fields.grad.dtype == dtype and (fields.grad[:8] == 0.5).all()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    fields = torch.tensor(FIELDS[0], requires_grad=True)
    checkpoint(log_z, fields, use_reentrant=reentrant).sum().backward()
    assert close(fields.grad, SLOPES[0])


@pytest.mark.parametrize("strategy", ["forward-mode", "reverse-mode"])
def test_a_vectorised_jacobian(strategy):
    found = torch.autograd.functional.jacobian(log_z, torch.tensor(FIELDS[0]), vectorize=True, strategy=strategy)
    assert close(found.sum(0), SLOPES[0])


def test_tables_may_be_a_modules_parameters():
    tables = torch.nn.ParameterList([torch.tensor(FIELDS[0, 0]), torch.tensor(COUPLINGS)])
    (ttz.torch.log_z(PLAN, tables) + ttz.torch.log_z(PLAN, tables.parameters())).backward()
    assert close(tables[0].grad, 2 * SLOPES[0, 0])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
def test_a_mask_of_the_least_float_forbids_a_state(dtype):
    found = []
    for mask in (torch.finfo(dtype).min, -torch.inf):
        fields = torch.tensor(FIELDS[0, 0], dtype=dtype)
        fields[2, 0] = mask
        found.append(torch.func.grad_and_value(log_z)(fields))
    assert close(found[0][0], found[1][0].double().numpy()) and close(found[0][1], found[1][1].item())


def test_an_infinite_tangent_of_a_forbidden_state_adds_nothing():
    fields = torch.tensor(FIELDS[0, 0])
    fields[2, 0] = -torch.inf
    assert torch.func.jvp(log_z, (fields,), (fields,))[1].isfinite()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.couplings = torch.nn.Parameter(torch.tensor(COUPLINGS))

    def forward(self, fields):
        return ttz.torch.log_z(PLAN, [fields, self.couplings])


TRACERS = {
    "make_fx": lambda example: make_fx(Layer())(example),
    "symbolic make_fx": lambda example: make_fx(
        lambda x: log_z(x), tracing_mode="symbolic", _allow_non_fake_inputs=True
    )(example),
    "export": lambda example: torch.export.export(Layer(), (example,)).module(),
    "dynamic export": lambda x: torch.export.export(
        Layer(), (x[:2],), dynamic_shapes=[{0: torch.export.Dim("n")}]
    ).module(),
    "compile": lambda _: torch.compile(Layer(), fullgraph=True, backend="aot_eager"),
    "dynamic compile": lambda _: torch.compile(Layer(), fullgraph=True, dynamic=True, backend="aot_eager"),
}


@pytest.mark.slow
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_function_follows_its_input(tracer):
    first, second = torch.tensor(FIELDS[0]), torch.tensor(FIELDS[1], requires_grad=True)
    traced = TRACERS[tracer](first)
    assert close(traced(first), VALUES[0])
    value = traced(second)
    value.sum().backward()
    assert close(value, VALUES[1]) and close(second.grad, SLOPES[1])


@pytest.mark.slow
def test_traced_gradients_and_other_plans():
    fields, gradient = torch.tensor(FIELDS), torch.vmap(torch.func.grad(log_z))
    assert close(make_fx(lambda x: gradient(x))(fields[0])(fields[1]), SLOPES[1])
    assert close(torch.compile(gradient, backend="aot_eager", fullgraph=True)(fields[1]), SLOPES[1])
    assert close(torch.vmap(make_fx(lambda x: log_z(x))(fields[0, 0]))(fields[1]), VALUES[1])
    compiled, other = torch.compile(log_z, backend="aot_eager"), ttz.prepare(MODEL.without_evidence())
    assert close(compiled(fields[0], PLAN), VALUES[0]) and (compiled(fields[0], other).numpy() > VALUES[0]).all()
    traced = make_fx(lambda x: log_z(x, ttz.prepare(MODEL)))(fields[0])
    gc.collect()
    with pytest.raises(RuntimeError, match="Keep a reference to the plan"):
        traced(fields[1])


def test_meta_tensors_and_inference_mode():
    assert ttz.torch.log_z(PLAN, [torch.empty(5, 9, 2, device="meta"), torch.empty(12, 2, 2)]).shape == (5,)
    with torch.inference_mode():
        assert close(log_z(torch.tensor(FIELDS[0])), VALUES[0])


def test_calls_leave_pytorchs_threads_and_arithmetic_alone():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    flushes = torch.set_flush_denormal(True)
    try:
        assert overlap_caps(torch.get_num_threads) == 2
        assert close(log_z(torch.tensor(FIELDS[0])), VALUES[0]) and arithmetic_is_default() != flushes
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def test_without_strict_a_poor_answer_comes_with_its_accuracy():
    model = ttz.models.grid(8, J="uniform", h="uniform", beta=2)
    tables = [torch.tensor(group.tables, requires_grad=True) for group in model.groups]
    value, accuracy = ttz.torch.log_z(ttz.prepare(model, "tt", max_rank=2), tables, strict=False, full_output=True)
    value.backward()
    assert accuracy.lower <= float(true_log_z(model)) <= accuracy.upper and not accuracy.converged
    assert accuracy.error_estimate > 1e-6 and not accuracy.lower.requires_grad
    assert close(tables[0].grad.sum(1), np.ones(64))
    good = torch.vmap(lambda x: ttz.torch.log_z(PLAN, [x, torch.tensor(COUPLINGS)], full_output=True)[1])
    assert good(torch.tensor(FIELDS)).converged.all()
