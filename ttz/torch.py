"""ln Z as a differentiable function of PyTorch tensors. Needs the ``torch`` extra.

The solver is the registered operator ``ttz::log_z``, so that tracers record a call and not its value. An
``autograd.Function`` around it gives the derivatives, since an operator can have no forward-mode rule.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("ttz.torch needs PyTorch: pip install 'ttz[torch]'", name=error.name) from error

from ttz.api.differentiable import NO_SECOND_DERIVATIVE, Accuracy, check_call, evaluate
from ttz.api.plans import Plan, plan_with_key
from ttz.api.structure import batch_size, listed

__all__ = ["Accuracy", "log_z"]


def log_z(plan: Plan, log_tables: Iterable[torch.Tensor], strict: bool = True, *, full_output: bool = False) -> Any:
    """ln Z of the plan's model with these log tables. Its gradient is the factors' marginals.

    The work is done on the CPU in float64. It works under ``torch.func``, ``torch.compile`` and ``torch.export``.

    Parameters
    ----------
    plan : ttz.Plan
    log_tables : list of tensors, or nn.ParameterList
        As for :meth:`ttz.Plan.log_z`: one for each of the model's groups, with or without a leading batch axis.
        An entry below -1e150, such as a mask of ``finfo(float64).min``, is read as ``-inf``.
    strict : bool
        If False, a hard member raises nothing, and gets the best value and gradient that the plan's ``effort`` or
        ``time_limit`` buys. If the plan was given neither, each member gets about a second for each million entries,
        and at least one.
    full_output : bool
        Also return an :class:`Accuracy`, which says how good each value is.

    Returns
    -------
    Tensor, or (Tensor, Accuracy)
        A scalar, or a vector over the batch, on the tables' device. It is float64 if a table is, and else float32.

    Raises
    ------
    BudgetError
        With ``strict``, if a member is neither proved nor estimated to be within the plan's ``tol``.
    NotImplementedError
        For a second derivative.
    """
    check_call(plan, strict, full_output)
    tables = listed(log_tables)
    for g, table in enumerate(tables):
        if not isinstance(table, torch.Tensor) or not table.is_floating_point():
            kind = table.dtype if isinstance(table, torch.Tensor) else type(table).__name__
            raise TypeError(f"log_tables[{g}] must be a tensor of real floating-point numbers, not {kind}")
        if table.layout != torch.strided:
            raise TypeError(f"log_tables[{g}] must be a dense tensor, not {table.layout}. Call to_dense().")
    value, accuracy = _solve(plan.key, bool(strict), *tables)
    if not full_output:
        return value
    return value, Accuracy(accuracy[..., 0], accuracy[..., 1], accuracy[..., 2], accuracy[..., 3] > 0)


@torch.compiler.allow_in_graph
def _solve(key: str, strict: bool, *given: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Give all tables one type, device and batch axis. The compiler's front end cannot read a forward-mode rule."""
    plan = plan_with_key(key)
    size = batch_size(plan.model, [tuple(table.shape) for table in given])
    if not given:
        value, accuracy = evaluate(plan, [], False, strict, np.float32)
        return torch.tensor(value), torch.tensor(accuracy)
    dtype = torch.float64 if any(table.dtype == torch.float64 for table in given) else torch.float32
    batch = () if size is None else (size,)
    pairs = zip(given, plan.model.groups, strict=True)
    tables = [table.to(given[0].device, dtype).expand(*batch, *group.tables.shape) for table, group in pairs]
    return _LogZ.apply(key, strict, _needs_gradient(tables), *tables)[:2]


def _needs_gradient(tables: list[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(table.requires_grad for table in tables)


@torch.library.custom_op("ttz::log_z", mutates_args=())
def _operator(tables: list[torch.Tensor], key: str, strict: bool, gradient: bool) -> list[torch.Tensor]:
    """:func:`evaluate`, for tables of one type and batch shape."""
    arrays = [table.numpy(force=True) for table in tables]
    found = evaluate(plan_with_key(key), arrays, gradient, strict, arrays[0].dtype)
    return [torch.from_numpy(array).to(tables[0].device) for array in found]


@_operator.register_fake
def _result_shapes(tables: list[torch.Tensor], key: str, strict: bool, gradient: bool) -> list[torch.Tensor]:
    batch = tables[0].shape[: -plan_with_key(key).model.groups[0].tables.ndim]
    shapes = [batch, (*batch, len(Accuracy._fields)), *(table.shape for table in tables if gradient)]
    return [tables[0].new_empty(shape) for shape in shapes]


@_operator.register_vmap
def _mapped_operator(info: Any, axes: Any, tables: list[torch.Tensor], key: str, strict: bool, gradient: bool) -> Any:
    found = _operator(_stacked(tables, axes[0], info.batch_size), key, strict, gradient)
    return found, [0] * len(found)


def _stacked(tables: Iterable[torch.Tensor], axes: Iterable[int | None], size: int) -> list[torch.Tensor]:
    """The axis that ``vmap`` maps becomes one more leading batch axis."""
    pairs = zip(tables, axes, strict=True)
    return [table.expand(size, *table.shape) if axis is None else table.movedim(axis, 0) for table, axis in pairs]


def _remember(ctx: Any, key: str, strict: bool, tables: Iterable[torch.Tensor], output: Any) -> None:
    """Keep the plan alive, with the tables and any marginals."""
    ctx.plan, ctx.strict = plan_with_key(key), strict
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*tables, *output[2:])
    ctx.save_for_forward(*tables, *output[2:])


def _marginals(ctx: Any) -> list[torch.Tensor]:
    """The marginals that were saved; or else they are found now."""
    saved, count = ctx.saved_tensors, len(ctx.plan.model.groups)  # checkpointing allows only one reading
    tables, marginals = saved[:count], saved[count:]
    marginals = marginals or _LogZ.apply(ctx.plan.key, ctx.strict, True, *(table.detach() for table in tables))[2:]
    return [_Final.apply(own, *tables) for own in marginals]


def _gradients(ctx: Any, weight: torch.Tensor) -> list[torch.Tensor]:
    return [weight.reshape(weight.shape + (1,) * (own.ndim - weight.ndim)) * own for own in _marginals(ctx)]


_operator.register_autograd(  # for a traced graph, which holds the operator without the function below
    lambda ctx, weights: (_gradients(ctx, weights[0]), None, None, None),
    setup_context=lambda ctx, inputs, output: _remember(ctx, inputs[1], inputs[2], inputs[0], output),
)


class _LogZ(torch.autograd.Function):
    """The operator, with the derivatives that ``torch.func`` and forward mode need."""

    @staticmethod
    def forward(key: str, strict: bool, gradient: bool, *tables: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_operator(list(tables), key, strict, gradient))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[3:], output)
        ctx.n_outputs = len(output)

    @staticmethod
    def backward(ctx: Any, weight: torch.Tensor, *_: Any) -> "tuple[torch.Tensor | None, ...]":
        return None, None, None, *_gradients(ctx, weight)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> tuple[Any, ...]:
        """A forbidden state adds nothing, even if its tangent is infinite."""
        change = sum(
            (own * torch.where(own == 0, 0.0, tangent)).sum(tuple(range(own.ndim - group.tables.ndim, own.ndim)))
            for own, tangent, group in zip(_marginals(ctx), tangents[3:], ctx.plan.model.groups, strict=True)
        )
        return change, *[None] * (ctx.n_outputs - 1)

    @staticmethod
    def vmap(info: Any, axes: Any, key: str, strict: bool, gradient: bool, *tables: torch.Tensor) -> Any:
        stacked = _stacked(tables, axes[3:], info.batch_size)
        found = _LogZ.apply(key, strict, gradient or _needs_gradient(stacked), *stacked)
        return found, (0,) * len(found)


class _Final(torch.autograd.Function):
    """Ties marginals to their tables, so that a second derivative is refused where it would otherwise come out as 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(marginals: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        return marginals.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing needs to be kept."""

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(NO_SECOND_DERIVATIVE)

    jvp = backward
