"""Where a sweep's time goes: ``python -m benchmarks.kernel``. Needs py-spy, and the right to trace a child process.

The share inside BLAS and LAPACK is that of py-spy's native samples. The rate counts the operations of the matrix
products and factorisations that the sweep's shapes call for.
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from ttz.core.budget import Budget
from ttz.engines.transfer.gauge.weights import plain_matrices
from ttz.engines.transfer.layout.sweep_layout import make_layout
from ttz.engines.transfer.proof.certificate import Certificate
from ttz.engines.transfer.sweep.guide import Guide
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid
from ttz.tt.proof.product import multiply

RANKS = (8, 24, 64)


class Counter(Certificate):
    flops = 0.0

    def _multiply(self, block, exponent, propose):
        sites = self.train.sites(block, self.forward)
        return multiply(sites, self.train.tail, exponent, propose(sites, None), self._record)

    def _record(self, k, step):
        (size, length), (core, operator) = step.unrounded.shape, step.site
        bond, states, _, next_bond = operator.shape
        applying = 2 * (0 if core is None else core.size * next_bond) + 2 * operator.size * size / bond
        gram = (applying + states * len(step.before) ** 2) * size
        rank = 0 if step.basis is None else len(step.basis)
        factorising = size**3 / 3 + 2 * size**2 * length + 2 * length * min(size, length) ** 2 + 2 * length * rank**2
        self.flops += applying * length / states + gram + bool(rank) * (factorising + 2 * size * length * rank)


def sweep(rank, count=False):
    """A function that sweeps the critical 64 x 64 lattice at this rank, and returns its certificate."""
    graph, budget = FactorGraph.from_model(grid(64, beta=1 / 2.269)), Budget()
    matrices = plain_matrices(graph, make_layout(graph, budget), budget, "even")

    def run():
        guide = Guide(matrices, True)
        guide.certificate = Counter(matrices, True) if count else guide.certificate
        for block in matrices.blocks(forward=True):
            guide.advance(block, 1e-14, rank)
        return guide.certificate

    return run


def share_in_blas(rank):
    with tempfile.TemporaryDirectory() as folder:
        path, child = Path(folder, "samples"), [sys.executable, "-m", "benchmarks.kernel", str(rank)]
        spy = ["py-spy", "record", "--native", "--format", "raw", "--output", path, "--", *child]
        subprocess.run(spy, capture_output=True, check=False)
        stacks = [line.rsplit(" ", 1) for line in path.read_text().splitlines() if "advance" in line]
    return sum(int(count) for stack, count in stacks if "openblas" in stack) / sum(int(count) for _, count in stacks)


def main():
    square = np.random.default_rng(0).random((1000, 1000))
    peak = 2e9 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    header("Rank", "Seconds", "Inside BLAS and LAPACK", "GFLOP/s", f"Of dgemm's {peak / 1e9:.0f}")
    for rank in RANKS:
        seconds = min(timeit.repeat(sweep(rank), number=1, repeat=2))
        rate = sweep(rank, count=True)().flops / seconds
        row(rank, seconds, f"{share_in_blas(rank):.0%}", rate / 1e9, f"{rate / peak:.0%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        if len(sys.argv) > 1:
            timeit.timeit(sweep(int(sys.argv[1])), number=1 + 120 // int(sys.argv[1]))
        else:
            main()
