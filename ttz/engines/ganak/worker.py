"""The program of the counter's process. It is run by its path, so that it does not wait for ttz to be imported.

It reads a formula as one line of JSON, and writes the log of the count as its last line.
"""

import json
import math
import os
import sys
import threading


def log_count(variables: int, clauses: list[list[int]], weights: list[list[float]] | None) -> float:
    """Infinite if the count is 0, or is weighted and beyond the range of float64."""
    import pyganak

    counter = pyganak.Counter() if weights is None else pyganak.WeightedCounter()
    counter.new_vars(variables)
    counter.add_clauses(clauses)
    for variable, (false, true) in enumerate(weights or (), start=1):
        counter.set_lit_weight(-variable, false)
        counter.set_lit_weight(variable, true)
    count = counter.count()
    return math.log(count) if count >= sys.float_info.min else -math.inf


def _exit_when_input_ends() -> None:
    """The parent keeps the pipe open for as long as it lives. Ganak lets other threads run while it counts."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    formula = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_when_input_ends, daemon=True).start()
    print(f"\n{log_count(**formula)!r}")
