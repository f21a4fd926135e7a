"""Every interface beside a peer or a baseline, worst gap first: ``python -m benchmarks.interfaces [WORD ...]``.

Each case has a target for the ratio of ttz's time to the baseline's, and its gap is the ratio over that target. Times
are CPU seconds on one thread after a first run. The cases on two cores read the clock, and need an idle machine. Words
choose the cases whose title holds one of them.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import opt_einsum
import scipy.optimize
import scipy.special
import torch
from threadpoolctl import threadpool_limits

import ttz
import ttz.jax
import ttz.torch
from benchmarks import decoding, training
from benchmarks.common import header, row, stacked_logs
from ttz.models import grid, honeycomb, potts, triangular

ONE = {"threads": 1}
GLASS = {"J": "uniform", "h": "uniform"}
LEAST_SECONDS = 0.2
"""A short call is repeated until it has taken this long."""


def cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def seconds_of(call, clock):
    """The first run compiles and fills caches, so it is left out."""
    call()
    start, runs = clock(), 0
    while not runs or clock() - start < LEAST_SECONDS:
        call()
        runs += 1
    return (clock() - start) / runs


def value(model, **options):
    return partial(ttz.partition_function, model, **ONE, **options)


def by_einsum(model):
    operands = [part for scope, table in model.factors for part in (np.exp(table), list(scope))]
    return lambda: np.log(opt_einsum.contract(*operands, [], optimize="greedy"))


def single_calls():
    for name, model in {"a grid of 4": grid(4, **GLASS), "a honeycomb": honeycomb(8, **GLASS)}.items():
        yield f"`partition_function`, {name}", value(model), "opt_einsum, unproved", by_einsum(model), 1.0
    models = {f"a grid of {side}": grid(side, **GLASS) for side in (4, 12, 20, 40)}
    models |= {"a triangular lattice": triangular(22, beta=0.5, **GLASS), "Potts": potts(14, states=3, beta=0.7)}
    for name, model in models.items():
        yield f"`marginals`, {name}", partial(ttz.marginals, model, **ONE), "ln Z", value(model), 2.5
    for name in ("a grid of 4", "a triangular lattice"):
        model = models[name]
        calls = {
            "probability": (partial(ttz.probability, model, {3: 1}), 2.5),
            "joint_marginal": (partial(ttz.joint_marginal, model, [0, 14]), 5.0),
            "expectation": (partial(ttz.expectation, model, [((3,), [-1, 1])]), 5.0),
            "thermodynamics": (partial(ttz.thermodynamics, model, [0.5, 1.0]), 10.0),
            "sample": (partial(ttz.sample, model, 100), 3.0),
            "most_probable": (partial(ttz.most_probable, model), 2.0),
        }
        for call, (run, target) in calls.items():
            yield f"`{call}`, {name}", partial(run, **ONE), "ln Z", value(model), target
    model = grid(6, **GLASS)
    yield "`susceptibility`, 36 spins", partial(ttz.susceptibility, model, **ONE), "ln Z", value(model), 36.0


def loop(models):
    return lambda: [ttz.partition_function(model, **ONE) for model in models]


def planned(models, **options):
    return lambda: ttz.prepare(models[0], **options).log_z(stacked_logs(models))


def many_solves():
    families = {
        "eight cosets at distance 11": decoding.cosets(11, 2),
        "50 grids of 8": [grid(8, rng=seed, **GLASS) for seed in range(50)],
        "six triangular lattices": [triangular(22, beta=0.5, rng=seed, **GLASS) for seed in range(6)],
    }
    for name, models in families.items():
        yield f"A plan, {name}", planned(models, **ONE), "a loop", loop(models), 1.2
    models = families["50 grids of 8"]
    yield "`batch`, 50 grids of 8", lambda: list(ttz.batch(models, **ONE)), "a loop", loop(models), 1.2
    yield "`compare`, 50 grids of 8", partial(ttz.compare, models, ["auto"]), "a loop", loop(models), 1.5
    cosets, peer = decoding.cosets(13, 2), partial(decoding.by_qecsim, 13, 2, 8)
    yield "Decoding at distance 13, `tol=1e-2`", partial(decoding.by_ttz, cosets, 1e-2), "qecsim, bond 8", peer, 0.25


def two_cores():
    """Processes start only after a second of work, so the batch takes longer than that."""
    models = [grid(32, rng=seed, **GLASS) for seed in range(128)]
    here, shared = (partial(ttz.prepare(models[0], **own).log_z, stacked_logs(models)) for own in (ONE, {}))
    yield "A plan on two cores", shared, "one core", here, 1 / 1.8
    yield "`batch` on two cores", lambda: list(ttz.batch(models)), "one core", loop(models), 1 / 1.8


def forward_algorithm(fields, links):
    message = fields[:, 0]
    for k, link in enumerate(links, start=1):
        message = torch.logsumexp(message[:, :, None] + link, dim=1) + fields[:, k]
    return message.logsumexp(dim=1)


def torch_bp(scores, table, sweeps):
    """Parallel belief propagation on a batch of images, in float64."""
    tails, heads = torch.tensor(np.r_[training.EDGES, training.EDGES[:, ::-1]].T)
    logs, weights = torch.zeros(len(scores), len(tails), len(table), dtype=torch.float64), table.exp()
    for _ in range(sweeps):
        cavity = scores.index_add(1, heads, logs)[:, tails] - logs.roll(len(tails) // 2, dims=1)
        logs = (cavity.softmax(dim=-1) @ weights).log()
    return scores.index_add(1, heads, logs).softmax(dim=-1)


def torch_gradient(function, arrays):
    tables = [torch.tensor(array, requires_grad=True) for array in arrays]
    return lambda: torch.autograd.grad(function(tables).sum(), tables)


def adapters():
    models = [grid(8, rng=seed, **GLASS) for seed in range(32)]
    plan, tables = ttz.prepare(models[0], **ONE), stacked_logs(models)
    direct = partial(plan.log_z, tables, True)
    yield "`ttz.torch`, 32 grids of 8", torch_gradient(partial(ttz.torch.log_z, plan), tables), "the plan", direct, 1.2
    jitted = jax.jit(jax.grad(lambda given: ttz.jax.log_z(plan, given).sum()))
    yield "`ttz.jax`, 32 grids of 8", lambda: jax.block_until_ready(jitted(tables)), "the plan", direct, 1.2
    rng, chain = np.random.default_rng(0), ttz.prepare(potts(1, 50, states=9), **ONE)
    arrays = [rng.normal(size=(32, 50, 9)), rng.normal(size=(49, 9, 9))]
    ours, theirs = (
        torch_gradient(f, arrays) for f in (partial(ttz.torch.log_z, chain), lambda t: forward_algorithm(*t))
    )
    yield "`ttz.torch`, 32 chains of 9 labels", ours, "the forward algorithm in PyTorch", theirs, 1.0
    scores, table, sweeps = training.images(8, 21)[1], training.COUPLING * np.eye(21), 100
    bp = ttz.prepare(training.structure(21), "bp", max_sweeps=sweeps, step_tol=1e-300, **ONE)
    ours = partial(bp.log_z, [scores.numpy(), np.broadcast_to(table, (len(training.EDGES), 21, 21))], True)
    yield (
        "`bp`, eight images of 21 labels",
        ours,
        "PyTorch",
        partial(torch_bp, scores, torch.tensor(table), sweeps),
        0.5,
    )


def learning():
    model, edges = grid(3, 4, **GLASS), np.asarray(ttz.models.lattice_edges((3, 4)))
    family, states = ttz.LogLinear.ising(12, edges), ttz.sample(model, 500).states

    def features(rows):
        return np.c_[2.0 * rows - 1, (2.0 * rows - 1)[:, edges].prod(axis=2)]

    def by_enumeration():
        every, mean = features(np.indices([2] * 12).reshape(12, -1).T), features(states).mean(axis=0)

        def loss(weights):
            logs = every @ weights
            return scipy.special.logsumexp(logs) - mean @ weights, scipy.special.softmax(logs) @ every - mean

        return scipy.optimize.minimize(loss, np.zeros(len(mean)), jac=True, method="L-BFGS-B")

    yield "`fit`, 12 spins", partial(ttz.fit, family, states, **ONE), "SciPy over all states", by_enumeration, 2.0


def files():
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.uai"), Path(folder, "small.uai")
        ttz.write_model(grid(100, **GLASS), large)
        ttz.write_model(grid(4, **GLASS), small)

        def split():
            return np.array(large.read_text().split()[1:], dtype=float)

        def python(*arguments):
            """The first run leaves the bytecode that an installed package has."""
            cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
            return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True, env=cached)

        yield "`read_model`, a grid of 100", partial(ttz.read_model, large), "splitting into floats", split, 2.0
        start = python("-c", "import numpy, scipy.linalg, scipy.sparse")
        yield "`ttz logz`, a grid of 4", python("-m", "ttz", "logz", small), "importing NumPy and SciPy", start, 1.5


def main(words):
    rows = []
    for cases in (single_calls, many_solves, adapters, learning, files, two_cores):
        clock = time.perf_counter if cases is two_cores else cpu_seconds
        for title, ours, name, baseline, target in cases():
            if not words or any(word in title for word in words):
                own, other = seconds_of(ours, clock), seconds_of(baseline, clock)
                rows.append((own / other / target, title, own, name, other, own / other, target))
    header("Gap", "Case", "Seconds", "Baseline", "Its seconds", "Ratio", "Target")
    for cells in sorted(rows, reverse=True):
        row(*cells)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main(sys.argv[1:])
