"""ln Z of every UAI file in a folder, beside cotengra's contraction and pyGMs' weighted mini-buckets.

``python -m benchmarks.uai [FOLDER] [--tier core] [--name 'Grids*']``. Each solver runs in a fresh process on one
thread. Its time includes the search for an order, but not imports or parsing. ``NAME.uai.evid`` is applied where it
exists, and a ``reference.csv`` with the columns name, tier and ln_z is used if the folder has one.
"""

import argparse
import csv
import fnmatch
import math
import os
import signal
import statistics
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ttz
from benchmarks.common import header, isolated, row, timed
from ttz.core.blas import blas_threads
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import evidence_beside

COTENGRA_MAX_BITS = 28
MINI_BUCKET_ENTRIES = 2**20
REFERENCE_ERROR = 1e-10


@dataclass
class Run:
    """What a solver gave. ``failure`` says why it gave nothing."""

    log_z: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf
    seconds: float = math.nan
    gigabytes: float = math.nan
    failure: str = ""

    @property
    def width(self):
        return 0.0 if self.lower == self.upper else self.upper - self.lower

    def cells(self, *figures):
        return [self.failure, *[""] * (len(figures) + 1)] if self.failure else [self.seconds, self.gigabytes, *figures]


def ttz_solver(model, arguments):
    def solve():
        result = ttz.partition_function(model, method=arguments.method, time_limit=arguments.time_limit)
        return Run(result.log_z, result.lower, result.upper)

    ttz.partition_function(ttz.MRF([2], [((0,), [1, 2])]), method=arguments.method)  # loads the method's modules
    return solve


def peer_tables(model):
    """Weights with the evidence applied and maxima of 1, the state counts, and the log of what was divided out."""
    graph = FactorGraph.from_model(model)
    factors = list(graph.factors())
    used = {variable for scope, _ in factors for variable in scope}
    factors += [((v,), np.zeros(d)) for v, d in enumerate(graph.cardinalities) if d > 1 and v not in used]
    shift = graph.constant + math.fsum(table.max() for _, table in factors)
    return [(scope, np.exp(table - table.max())) for scope, table in factors], graph.cardinalities.tolist(), shift


def cotengra_solver(model, _):
    import cotengra

    factors, states, shift = peer_tables(model)
    inputs = [tuple(map(cotengra.get_symbol, scope)) for scope, _ in factors]
    sizes = {cotengra.get_symbol(v): d for v, d in enumerate(states)}

    def solve():
        optimizer = cotengra.RandomGreedyOptimizer(seed=0, parallel=False)
        tree = cotengra.array_contract_tree(inputs, (), sizes, optimize=optimizer)
        if tree.max_size() > 2**COTENGRA_MAX_BITS:
            return Run(failure=f"needs 2^{math.log2(tree.max_size()):.0f}")
        value, exponent = tree.contract([table for _, table in factors], strip_exponent=True)
        return Run(float(np.log(value) + exponent * math.log(10) + shift))

    return solve


def pygms_solver(model, _):
    import pygms
    import pygms.wmb

    factors, states, shift = peer_tables(model)
    numbers = {v: k for k, v in enumerate(sorted({v for scope, _ in factors for v in scope}))}
    theirs = pygms.GraphModel(
        [
            pygms.Factor([pygms.Var(numbers[v], states[v]) for v in sorted(scope)], table.transpose(np.argsort(scope)))
            for scope, table in factors
        ]
    )

    def bound(order, sign):
        buckets = pygms.wmb.WMB(theirs, order, sBound=MINI_BUCKET_ENTRIES, weights=sign)
        bounds = [buckets.msgForward(0.0, 0.0), buckets.msgForward(1.0, 0.0)]  # moment matching gives NaN on zeros
        buckets.msgBackward(0.0, 0.0)
        bounds.append(buckets.msgForward(0.5, 0.0))
        return shift + sign * min((sign * float(b) for b in bounds if math.isfinite(b)), default=math.inf)

    def solve():
        order = pygms.eliminationOrder(theirs, "minfill")[0]
        return Run(lower=bound(order, -1.0), upper=bound(order, 1.0))

    return solve


def capped(solver, path, arguments):
    """One solver on one file, in this process. A failure is a result too."""

    def stop(*_):
        raise TimeoutError

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, stop)
    try:
        solve = solver(ttz.read_model(path, evidence_beside(path)), arguments)
        signal.alarm(arguments.cap if solver is ttz_solver else arguments.peer_cap)
        with blas_threads(1):
            run, run.seconds = timed(solve)
        return run
    except TimeoutError:
        return Run(failure="over the cap")
    except Exception as error:
        return Run(failure=type(error).__name__)
    finally:
        signal.alarm(0)


def measure(solver, path, arguments):
    if solver is not ttz_solver and solver.__name__.removesuffix("_solver") not in arguments.peers:
        return Run(failure="not run")
    run, _, run.gigabytes = isolated(capped, solver, path, arguments)
    return run


def losses(ours, contraction, buckets, truth):
    """Where ttz did worse than a peer, or was wrong."""
    found = {
        "WRONG": truth < ours.lower - REFERENCE_ERROR or truth > ours.upper + REFERENCE_ERROR,
        "slower than cotengra": not contraction.failure and not ours.seconds <= contraction.seconds,
        "wider than pyGMs": ours.width > max(buckets.width, 1e-6),
    }
    return ", ".join(name for name, lost in found.items() if lost)


def summarise(results):
    """``results`` holds (tier, true ln Z or NaN, our run, cotengra's run) for each model."""
    header("Tier", "Figure", "Measured")
    for tier in sorted({tier for tier, *_ in results}):
        runs = [result[1:] for result in results if result[0] == tier]
        ours = [run for _, run, _ in runs]
        held = sum(
            math.isfinite(run.width) and not (z < run.lower - REFERENCE_ERROR or z > run.upper + REFERENCE_ERROR)
            for z, run, _ in runs
        )
        row(tier, "finite interval that holds the reference", f"{held} of {len(runs)}")
        row(tier, "width at most 1e-6", f"{sum(run.width <= 1e-6 for run in ours)} of {len(runs)}")
        largest = f"{max(run.seconds for run in ours):.3g} s, {max(run.gigabytes for run in ours):.2g} GB"
        row(tier, "longest time, most memory", largest)
        if pairs := [(run.seconds, peer.seconds) for _, run, peer in runs if not (run.failure or peer.failure)]:
            own, theirs = map(statistics.geometric_mean, zip(*pairs, strict=True))
            figure = f"geometric mean time on the {len(pairs)} that both solved"
            row(tier, figure, f"{own:.3g} s, cotengra {theirs:.3g} s")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("TTZ_UAI_DIR") or None)
    parser.add_argument("--tier", nargs="+", help="only these tiers of reference.csv")
    parser.add_argument("--name", nargs="+", default=["*"], help="only names that match one of these patterns")
    parser.add_argument("--peers", nargs="*", choices=["cotengra", "pygms"], default=["cotengra", "pygms"])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--time-limit", type=float, help="ttz's time_limit; by default it counts its work")
    parser.add_argument("--cap", type=int, default=300, help="seconds after which ttz is stopped")
    parser.add_argument("--peer-cap", type=int, default=20, help="seconds after which a peer is stopped")
    arguments = parser.parse_args()
    if arguments.folder is None or not arguments.folder.is_dir():
        parser.error("give a folder of .uai files, or set TTZ_UAI_DIR to one")
    return arguments


def main():
    arguments, references, results = parse_arguments(), {}, []
    if (table := arguments.folder / "reference.csv").exists():
        with table.open(newline="") as file:
            references = {line["name"]: (line["tier"], float(line["ln_z"])) for line in csv.DictReader(file)}
    columns = ["ttz s", "GB", "error", "width", "cotengra s", "GB", "error", "pyGMs s", "GB", "upper gap", "width"]
    header("Model", "Tier", *columns, "Losses")
    for path in sorted(arguments.folder.glob("*.uai")):
        tier, truth = references.get(path.stem, ("unlisted", math.nan))
        if tier not in (arguments.tier or [tier]) or not any(fnmatch.fnmatch(path.stem, p) for p in arguments.name):
            continue
        ours, contraction, buckets = (measure(s, path, arguments) for s in (ttz_solver, cotengra_solver, pygms_solver))
        centre = ours.log_z if math.isnan(truth) else truth
        row(
            "".join(c if c.isalnum() or c in " .-_" else f"&#{ord(c)};" for c in path.stem),
            tier,
            *ours.cells("" if math.isnan(truth) else abs(ours.log_z - truth), ours.width),
            *contraction.cells(abs(contraction.log_z - centre)),
            *buckets.cells(buckets.upper - centre, buckets.width),
            losses(ours, contraction, buckets, truth),
        )
        results.append((tier, truth, ours, contraction))
    summarise(results)


if __name__ == "__main__":
    main()
