"""Marginals by the default call: ``python -m benchmarks.marginals [time] [published] [--sides N ...] [--seeds N]``.

``time`` divides their CPU time by that of ln Z, on one thread, on shuffled grids of three families. It gives the median
and the worst of the seeds. ``published`` compares them with the .MAR files in the folder TTZ_UAI_DIR.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import ttz
from benchmarks.atlas.families import CRITICAL
from benchmarks.atlas.rows import shuffled
from benchmarks.common import cpu_timed, header, row
from ttz.models import evidence_beside, grid

FAMILIES = {
    "Glass with fields": partial(grid, J="uniform", h="uniform"),
    "Critical ferromagnet": partial(grid, beta=CRITICAL),
    "±J glass": partial(grid, J="plus_minus"),
}
REPEATS = 3
"""The least of so many times counts, which leaves out imports and compiling."""


def time_ratio(model):
    """The seconds of the marginals over those of ln Z. The two calls take turns."""
    calls = ttz.marginals, ttz.partition_function
    seconds = [[cpu_timed(call, model, threads=1)[1] for call in calls] for _ in range(REPEATS)]
    own, value = np.min(seconds, axis=0).tolist()
    return own / value


def time_table(sides, seeds):
    header("Side", *(f"{name}: median, worst" for name in FAMILIES))
    worst = dict.fromkeys(FAMILIES, (0.0, 0))
    for side in sides:
        cells = []
        for name, build in FAMILIES.items():
            ratios = [time_ratio(shuffled(build(side, rng=seed), seed)) for seed in range(seeds)]
            worst[name] = max(worst[name], (max(ratios), side))
            cells.append(f"{np.median(ratios):.2f}, {max(ratios):.2f}")
        row(side, *cells)
    row("Worst", *(f"{ratio:.2f} at side {side}" for ratio, side in worst.values()))


def published_difference(path):
    """The largest difference from the marginals in ``NAME.uai.MAR``, and our result."""
    model_path = path.with_suffix("")
    found = ttz.marginals(ttz.read_model(model_path, evidence_beside(model_path)))
    ours = np.concatenate([[len(found.variables)], *([len(table), *table] for table in found.variables)])
    published = np.array(path.read_text().split()[1:], dtype=float)
    return float(np.abs(ours - published).max()), found.result


def published_table():
    if not os.environ.get("TTZ_UAI_DIR"):
        sys.exit("set TTZ_UAI_DIR to a folder with the UAI 2014 models")
    header("Model", "Largest difference", "Seconds")
    for path in sorted(Path(os.environ["TTZ_UAI_DIR"]).glob("*.MAR")):
        difference, result = published_difference(path)
        row(path.name.removesuffix(".uai.MAR"), difference, result.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["time", "published"])
    parser.add_argument("--sides", type=int, nargs="+", default=range(4, 41))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if "time" in arguments.parts:
        with threadpool_limits(1):
            time_table(arguments.sides, arguments.seeds)
    if "published" in arguments.parts:
        published_table()


if __name__ == "__main__":
    main()
