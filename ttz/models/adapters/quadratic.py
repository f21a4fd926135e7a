"""dimod's quadratic models, binary and discrete, whose energies are minus log weights."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ttz.core.arrays import distinct_rows, positions_of_each
from ttz.core.errstate import default_errstate
from ttz.models.assembly import SPINS, offset_factor, times_beta, two_state_model
from ttz.models.checks import check_entries
from ttz.models.couplings import finite_array, finite_number
from ttz.models.mrf import MRF, FactorGroup


@default_errstate()
def from_dimod(bqm: Any, beta: float = 1.0) -> MRF:
    """The Boltzmann distribution of a dimod ``BinaryQuadraticModel`` or ``DiscreteQuadraticModel``.

    A state has weight ``exp(-beta * energy)``, and the offset counts. The variables become the names. The states are
    labelled -1 and +1 (SPIN), 0 and 1 (BINARY), or by a discrete model's cases.

    Examples
    --------
    >>> import dimod
    >>> model = from_dimod(dimod.BinaryQuadraticModel({"a": 1.0}, {("a", "b"): -2.0}, 0.5, "SPIN"))
    >>> model.factors[0], model.state_labels[0]
    (((0,), array([ 1., -1.])), (-1, 1))
    """
    if not hasattr(bqm, "to_numpy_vectors"):
        raise TypeError(f"expected a dimod BinaryQuadraticModel or DiscreteQuadraticModel, not a {type(bqm).__name__}")
    if hasattr(bqm, "num_cases"):
        return _from_discrete(bqm, beta)
    names = list(bqm.variables)
    linear, (rows, columns, quadratic), offset = bqm.to_numpy_vectors(variable_order=names)
    pairs = np.column_stack([rows, columns]).astype(np.int64)
    linear, quadratic = finite_array(linear, "the linear biases"), finite_array(quadratic, "the quadratic biases")
    return from_energy(names, linear, pairs, quadratic, offset, bqm.vartype, beta)


@default_errstate()
def to_dimod(model: MRF, vartype: Any = None) -> Any:
    """The dimod ``BinaryQuadraticModel`` whose energy is minus the model's log weight, up to rounding.

    Every variable needs two states, every factor at most two variables, and no weight may be zero. Observed variables
    are fixed and so left out. State 0 becomes -1 or 0, unless its label is 1.

    Parameters
    ----------
    vartype
        ``"SPIN"`` or ``"BINARY"``. By default BINARY where every variable is labelled 0 and 1, and otherwise SPIN.

    Examples
    --------
    >>> from ttz.models import ising
    >>> float(to_dimod(ising([0.0, 0.0], {(0, 1): 1.5})).quadratic[0, 1])
    -1.5
    """
    import dimod

    if not isinstance(model, MRF):
        raise TypeError(f"to_dimod takes an MRF, not a {type(model).__name__}")
    names = model.names or range(model.n_variables)
    if (wrong := model.cardinalities != 2).any():
        v = wrong.argmax()
        raise ValueError(f"variable {names[v]!r} has {model.cardinalities[v]} states, but dimod needs 2")
    linear, pairs, quadratic, offset = _spin_energy(model)
    bqm = dimod.BinaryQuadraticModel.from_numpy_vectors(
        linear, (*pairs.T, quadratic), offset, dimod.SPIN, variable_order=list(names)
    )
    bqm.fix_variables({names[v]: SPINS[state] for v, state in model.evidence.items()})
    for v, labels in enumerate(model.state_labels or ()):
        if labels[0] == 1 and labels[1] in (0, -1) and v not in model.evidence:
            bqm.flip_variable(names[v])
    binary = model.state_labels and all(set(labels) == {0, 1} for labels in model.state_labels)
    return bqm.change_vartype((dimod.BINARY if binary else dimod.SPIN) if vartype is None else vartype)


def from_energy(
    names: Sequence[Hashable],
    linear: np.ndarray,
    pairs: np.ndarray,
    quadratic: np.ndarray,
    offset: float,
    vartype: Any,
    beta: float,
) -> MRF:
    """The Boltzmann distribution of a binary quadratic model's biases."""
    import dimod

    labels = tuple(sorted(dimod.as_vartype(vartype).value))
    constant, state_labels = -finite_number(offset, "the offset"), [labels] * len(names)
    return two_state_model(-linear, pairs, -quadratic, beta, labels, constant, names=names, state_labels=state_labels)


def _from_discrete(dqm: Any, beta: float) -> MRF:
    """dimod numbers the cases of all variables in one run, and lists the biases between them."""
    starts, linear, (rows, columns, quadratic), names, offset = dqm.to_numpy_vectors(return_offset=True)
    n, starts = len(names), starts.astype(np.int64)
    counts = np.diff(starts, append=len(linear))
    owners = np.repeat(np.arange(n), counts)
    cases = np.sort(np.column_stack([rows, columns]).astype(np.int64), axis=1)
    codes, pair_of = np.unique(owners[cases] @ np.array([n, 1]), return_inverse=True)
    pairs = np.column_stack(np.divmod(codes, max(n, 1)))
    check_entries(len(linear) + counts[pairs].prod(axis=1, dtype=float).sum())
    linear, quadratic = finite_array(linear, "the linear biases"), finite_array(quadratic, "the quadratic biases")
    states = np.arange(len(linear)) - starts[owners]
    energies = [
        *_stacked(counts, np.arange(n)[:, None], owners, states[:, None], linear, 0),
        *_stacked(counts, pairs, pair_of, states[cases], quadratic, n),
    ]
    groups, error = offset_factor(-finite_number(offset, "the offset"), beta, n + len(pairs))
    for group in energies:
        tables, rounding = times_beta(-group.tables.reshape(len(group.index), -1), beta)
        groups.append(FactorGroup(group.scopes, tables.reshape(group.tables.shape), group.index))
        error += rounding
    labels = [dqm.get_cases(name) for name in names]
    return MRF.from_groups(counts, groups, log=True, log_error=error, names=names, state_labels=labels, copy=False)


def _stacked(
    counts: np.ndarray, scopes: np.ndarray, factors: np.ndarray, states: np.ndarray, values: np.ndarray, start: int
) -> Iterator[FactorGroup]:
    """Tables over ``scopes``, numbered from ``start``, with ``values[i]`` at ``states[i]`` of ``factors[i]``."""
    firsts, shape_of = distinct_rows(counts[scopes])
    shapes = counts[scopes[firsts]]
    factors_by_shape = positions_of_each(shape_of, len(shapes))
    values_by_shape = positions_of_each(shape_of[factors], len(shapes))
    for shape, members, listed in zip(shapes, factors_by_shape, values_by_shape, strict=True):
        tables = np.zeros((len(members), *shape))
        tables[(np.searchsorted(members, factors[listed]), *states[listed].T)] = values[listed]
        yield FactorGroup(scopes[members], tables, start + members)


def _spin_energy(model: MRF) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Minus the log weight as a polynomial in spins: linear terms, pairs, their terms, and the constant."""
    linear, offset = np.zeros(model.n_variables), 0.0
    pairs, quadratic = [np.zeros((0, 2), np.int64)], [np.zeros(0)]
    for group in model.groups:
        arity = group.scopes.shape[1]
        if arity > 2:
            raise ValueError(f"factor {group.index[0]} has {arity} variables, but dimod takes at most 2")
        with np.errstate(divide="ignore"):
            shares = -(group.tables if model.log else np.log(group.tables)) / 2**arity
        if len(zeros := np.argwhere(np.isinf(shares))):
            raise ValueError(f"factor {group.index[zeros[0, 0]]} has a zero weight, but dimod needs finite energies")
        offset += shares.sum()
        for axis in range(arity):
            slopes = np.moveaxis(shares, axis + 1, -1) @ SPINS
            np.add.at(linear, group.scopes[:, axis], slopes.reshape(len(slopes), -1).sum(axis=1))
        if arity == 2:
            pairs.append(group.scopes)
            quadratic.append(shares @ SPINS @ SPINS)
    return linear, np.concatenate(pairs), np.concatenate(quadratic), offset
