"""``auto`` beside the best single method, on grids of every side: ``python -m benchmarks.schedule [FIRST LAST]``.

Each figure is the least CPU time of three runs on one thread.
"""

import sys
import time

import ttz
from benchmarks.common import header, row

WIDEST_EXACT = 20
"""Beyond this side, contraction is far slower than a sweep."""


def seconds(model, method):
    def once():
        start = time.process_time()
        assert ttz.partition_function(model, method, threads=1).converged
        return time.process_time() - start

    return min(once() for _ in range(3))


def main(first=4, last=40):
    header("Side", "auto (ms)", "exact (ms)", "tt (ms)", "auto over the best")
    for side in range(first, last + 1):
        model = ttz.models.grid(side, J="uniform", h="uniform")
        auto, tt = seconds(model, "auto"), seconds(model, "tt")
        exact = seconds(model, "exact") if side <= WIDEST_EXACT else float("inf")
        row(side, 1e3 * auto, 1e3 * exact, 1e3 * tt, auto / min(exact, tt))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
