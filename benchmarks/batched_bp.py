"""Belief propagation on a batch of images with many labels, beside plain PyTorch loops, on one thread.

    python -m benchmarks.batched_bp [--images 8] [--side 40] [--labels 21] [--sweeps 100] [--tables potts] [--seeds 5]

All make the same damped updates in float64, so their marginals agree. ttz's time includes reading the tables and the
Bethe values. The first loop multiplies by the tables; the second is written for Potts tables alone.
"""

import argparse

import numpy as np
import torch

import ttz
from benchmarks.atlas.report import median_and_worst
from benchmarks.common import cpu_timed, header, row
from ttz.core.budget import open_budget
from ttz.engines.estimators.bp import BPOptions, bethe_batch
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import lattice_edges
from ttz.models.mrf import FactorGroup


def pair_logs(kind: str, shape: tuple[int, int], labels: int, rng: np.random.Generator) -> np.ndarray:
    """Symmetric log tables of the shape (images, edges, labels, labels), or with an axis of 1 where they are shared."""
    if kind == "potts":
        return 1.5 * np.eye(labels)[None, None]
    if kind == "contrast":
        return rng.uniform(0.5, 2.0, (*shape, 1, 1)) * np.eye(labels)
    factors = rng.random((*shape, labels, 2) if kind == "low_rank" else (1, 1, labels, labels)) ** 4 + 0.01
    return np.log(factors @ factors.swapaxes(-1, -2))


def torch_loop(unary: np.ndarray, pairs: np.ndarray, edges: np.ndarray, sweeps: int, potts: bool) -> np.ndarray:
    """The marginals. Messages have the shape (direction, image, edge, label)."""
    logs, weights, ends = torch.tensor(unary), torch.tensor(pairs).exp(), torch.tensor(edges.T.copy())
    messages = torch.zeros(2, len(unary), len(edges), unary.shape[-1], dtype=logs.dtype)
    excess = weights[..., 0, :1] - 1

    def beliefs() -> torch.Tensor:
        return logs.index_add(1, ends[0], messages[0]).index_add_(1, ends[1], messages[1])

    for sweep in range(sweeps):
        total = beliefs()
        for side, cavity in enumerate([total[:, ends[side]] - messages[side] for side in (1, 0)]):
            p = cavity.softmax(-1)
            if potts:
                sums = 1 + excess * p
            else:
                sums = p @ weights[0, 0] if weights.shape[1] == 1 else (weights @ p[..., None])[..., 0]
            messages[side].lerp_(sums.log(), 0.5 if sweep else 1.0)
    return beliefs().softmax(-1).numpy()


def ttz_batch(unary: np.ndarray, pairs: np.ndarray, edges: np.ndarray, sweeps: int) -> np.ndarray:
    """The marginals."""
    _, n, labels = unary.shape
    pairs = np.broadcast_to(pairs, (len(unary), len(edges), labels, labels))
    groups = [
        FactorGroup(np.arange(n)[:, None], unary[0], np.arange(n)),
        FactorGroup(edges, pairs[0], n + np.arange(len(edges))),
    ]
    graph = FactorGraph.from_model(ttz.MRF.from_groups(np.full(n, labels), groups, log=True))
    options = BPOptions(max_sweeps=sweeps, step_tol=0.0, threads=1, effort=100)
    with open_budget(options) as budget:
        found = bethe_batch([graph.with_tables(own) for own in zip(unary, pairs, strict=True)], options, budget, False)
    assert all(own.estimate.details["sweeps"] == sweeps for own in found)
    return np.reshape([own.variables for own in found], unary.shape)


def race(args: argparse.Namespace, seed: int) -> dict[str, tuple[np.ndarray, float]]:
    """Each program's marginals and CPU seconds, on one draw of the images."""
    rng, edges = np.random.default_rng(seed), np.array(lattice_edges((args.side, args.side)))
    unary = rng.standard_normal((args.images, args.side**2, args.labels))
    problem = unary, pair_logs(args.tables, (args.images, len(edges)), args.labels, rng), edges, args.sweeps
    runs = {"ttz": cpu_timed(ttz_batch, *problem), "PyTorch, any table": cpu_timed(torch_loop, *problem, False)}
    if args.tables in ("potts", "contrast"):
        runs["PyTorch, Potts only"] = cpu_timed(torch_loop, *problem, True)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"images": 8, "side": 40, "labels": 21, "sweeps": 100, "seeds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--tables", choices=["potts", "contrast", "low_rank", "shared"], default="potts")
    args = parser.parse_args()
    torch.set_num_threads(1)
    race(args, 0)  # loads the compiled code
    races = [race(args, seed) for seed in range(args.seeds)]
    header("Program", "CPU seconds: median; worst", "Largest gap to ttz's marginals")
    for name in races[0]:
        gap = max(np.abs(runs[name][0] - runs["ttz"][0]).max() for runs in races)
        row(name, median_and_worst(runs[name][1] for runs in races), gap)


if __name__ == "__main__":
    main()
