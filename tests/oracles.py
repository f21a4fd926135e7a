"""Exact answers that share no code with ttz. Models are plain state counts and (scope, table) pairs."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg


def _logs(table, log):
    table = np.asarray(table, dtype=np.longdouble)
    with np.errstate(divide="ignore"):
        return table if log else np.log(table)


def _spread(scope, table, onto):
    """``table`` with its axes where its variables stand in ``onto``."""
    table = table.transpose(sorted(range(len(scope)), key=lambda axis: onto.index(scope[axis])))
    sizes = iter(table.shape)
    return table.reshape([next(sizes) if v in scope else 1 for v in onto])


def _with_evidence(cardinalities, factors, log, evidence):
    tables = [(tuple(scope), _logs(table, log)) for scope, table in factors]
    for v, d in enumerate(cardinalities):
        allowed = np.arange(d) == evidence[v] if evidence and v in evidence else np.ones(d)
        tables.append(((v,), _logs(allowed, False)))
    return tables


def log_joint(cardinalities, factors, log=False, evidence=None):
    """The log weight of every state, in extended precision, with one axis for each variable."""
    onto = list(range(len(cardinalities)))
    tables = _with_evidence(cardinalities, factors, log, evidence)
    return sum((_spread(scope, table, onto) for scope, table in tables), np.zeros((), np.longdouble))


def eliminate(cardinalities, factors, log=False, evidence=None):
    """ln Z by elimination in index order, in logs and extended precision."""
    tables = _with_evidence(cardinalities, factors, log, evidence)
    for v in range(len(cardinalities)):
        bucket = [f for f in tables if v in f[0]]
        tables = [f for f in tables if v not in f[0]]
        onto = sorted({w for scope, _ in bucket for w in scope})
        joint = sum(_spread(scope, table, onto) for scope, table in bucket)
        tables.append((tuple(onto[1:]), np.asarray(np.logaddexp.reduce(joint, axis=0))))
    return sum((table[()] for _, table in tables), np.longdouble(0))


def true_log_z(model):
    """:func:`eliminate` on the numbers that a ``ttz.MRF`` holds."""
    return eliminate(list(model.cardinalities), model.factors, model.log, model.evidence)


def true_marginal(model, scope):
    """The marginal of a ``ttz.MRF`` over ``scope`` by enumeration, axes as in the scope."""
    joint = log_joint(list(model.cardinalities), model.factors, model.log, model.evidence)
    weights = np.exp(joint - joint.max())
    return np.einsum(weights / weights.sum(), range(joint.ndim), list(scope)).astype(float)


def kac_ward(points, edges, couplings):
    """ln Z of a zero-field Ising model whose straight ``edges`` between ``points`` do not cross."""
    points, edges, couplings = np.asarray(points, float), np.asarray(edges), np.asarray(couplings, float)
    n, m = len(points), len(edges)
    tails, heads = np.r_[edges[:, 0], edges[:, 1]], np.r_[edges[:, 1], edges[:, 0]]
    direction = (points[heads] - points[tails]) @ [1, 1j]
    arcs = np.arange(2 * m)
    enters = scipy.sparse.csr_array((np.ones(2 * m), (arcs, heads)), shape=(2 * m, n))
    leaves = scipy.sparse.csr_array((np.ones(2 * m), (tails, arcs)), shape=(n, 2 * m))
    first, second = (enters @ leaves).nonzero()
    onward = second != (first + m) % (2 * m)
    first, second = first[onward], second[onward]
    entries = np.tanh(couplings[first % m]) * np.exp(0.5j * np.angle(direction[second] / direction[first]))
    turns = scipy.sparse.csc_array((entries, (first, second)), shape=(2 * m, 2 * m))
    lu = scipy.sparse.linalg.splu(scipy.sparse.eye_array(2 * m, format="csc") - turns)
    log_det = np.log(np.abs(lu.U.diagonal())).sum()
    return n * np.log(2) + (np.logaddexp(couplings, -couplings) - np.log(2)).sum() + log_det / 2
