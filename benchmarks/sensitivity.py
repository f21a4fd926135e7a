"""Move every tuned number by a quarter at random, and see whether a proof is lost or much slower.

``python -m benchmarks.sensitivity [--draws 10] [--name 'dimers 32' ...]``. The tuned numbers are the floats that the
modules named ``tuning`` define. Work is counted, so a row's figures repeat exactly and need no quiet machine.
"""

import argparse
import ast
import importlib
import inspect
import math
import pkgutil
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import ttz
from benchmarks.common import header, row
from benchmarks.gate import TOL, cases, measure
from ttz.core.budget import WORK_PER_EFFORT

ROWS = (
    *("potts3 48", "3-colourings 48", "nishimori 48", "segmentation 2", "segmentation 5"),
    *("hard squares 80", "dimers 32", "ice 32", "potts4 32", "syndrome 18"),
)
FACTOR = 1.25
CLIFF = 3.0


def tuned_numbers():
    """(module, name) for each float that a tuning module assigns."""
    names = [found.name for found in pkgutil.walk_packages(ttz.__path__, "ttz.") if found.name.endswith(".tuning")]
    for module in map(importlib.import_module, names):
        statements = [line for line in ast.parse(inspect.getsource(module)).body if isinstance(line, ast.Assign)]
        targets = (node for line in statements for target in line.targets for node in ast.walk(target))
        for name in (node.id for node in targets if isinstance(node, ast.Name)):
            if isinstance(getattr(module, name), float):
                yield module, name


@contextmanager
def moved(numbers, seed):
    powers = np.random.default_rng(seed).choice([-1, 1], len(numbers)).tolist()
    with ExitStack() as stack:
        for (module, name), power in zip(numbers, powers, strict=True):
            stack.enter_context(mock.patch.object(module, name, getattr(module, name) * FACTOR**power))
        yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--name", nargs="+", default=ROWS)
    parser.add_argument("--method", default="auto")
    arguments, numbers, known = parser.parse_args(), list(tuned_numbers()), cases()
    print(f"{len(numbers)} numbers, each times or over {FACTOR}")
    header("Row", "Width", "Work", "Widest", "Least work", "Most work", "Draws at a cliff")
    for name in arguments.name:
        model = known[name][0]()
        usual, runs = measure(model, math.nan, 0.0, 1.0, arguments.method), []
        effort = min(2 * CLIFF * usual.work / WORK_PER_EFFORT, 1.0)  # a draw that needs more is at a cliff anyway
        for seed in range(arguments.draws):
            with moved(numbers, seed):
                runs.append(measure(model, math.nan, 0.0, effort, arguments.method))
        works, widest = [run.work for run in runs], max(run.width for run in runs)
        cliffs = [k for k, run in enumerate(runs) if usual.width <= TOL < run.width or run.work > CLIFF * usual.work]
        row(name, usual.width, usual.work, widest, min(works), max(works), ", ".join(map(str, cliffs)))


if __name__ == "__main__":
    main()
