"""Error against temperature for every method, on 10 x 10 Ising models with J = 1 and h uniform on [-1, 1].

This repeats the experiment of Novikov, Rodomanov, Osokin and Vetrov, "Putting MRFs on a Tensor Train" (ICML 2014):
50 models at each of 41 temperatures from 0.1 to 1000. Above T = 10 the curves are nearly straight, so by default
only every fifth temperature is run there. The truth comes from a transfer computation in extended precision that
shares no code with ttz. Needs matplotlib.
"""

import math
import sys
import time
from contextlib import nullcontext

import numpy as np
from common import parser_for, print_table, save
from matplotlib.figure import Figure

import ttz
from ttz.api.methods import METHODS
from ttz.core.budget import available_cores
from ttz.models import grid
from ttz.worker_pool import WorkerPool

PUBLISHED = "tt as published"
RUNS = {
    "tt": {"method": "tt", "tol": 1e-8},
    PUBLISHED: {
        "method": "tt",
        "eps": 1e-10,
        "order": "given",
        "rounding": "variable",
        "gauge": "none",
        "certify": False,
    },
    "wmb": {"method": "wmb", "max_table": 64},  # with its default size it is exact on these grids
    "smc": {"method": "smc", "effort": 0.01},  # its default goal takes tens of seconds for a cold model
}
RUNS |= {method: {"method": method} for method in METHODS if method not in (*RUNS, "planar")}  # it takes no fields
SLOW_METHODS = ("wmb", "adaptive_tap", "ais", "smc")
FLOOR = 1e-16
TEMPERATURES = np.logspace(-1, 3, 41)
FEWER_TEMPERATURES = np.r_[TEMPERATURES[:20], TEMPERATURES[20::5]]

# The authors' stored results (github.com/Bihaqo/TT-MRF, results.mat), at eps = 1e-10: by temperature, the median and
# worst error of their tensor train, the median errors of BP, mean field and AIS, and their error bound over Z.
AUTHORS = {
    0.1: ("2.6e-9", "190", "1.3e-3", "330", "1.0", "overflow"),
    0.316: ("2.5e-9", "33", "0.24", "67", "0.26", "e^113"),
    1: ("1.4e-11", "2.7e-7", "0.037", "14", "0.13", "e^45"),
    2: ("9.1e-12", "7.1e-11", "1.1", "4.4", "0.039", "e^41"),
    10: ("1.2e-13", "4.5e-13", "8.0e-3", "0.90", "4.4e-3", "e^30"),
}


def true_log_z(fields, beta):
    """ln Z for each grid of ``fields``, shape (models, side, side), adding one spin at a time to a row of spins."""
    count, side, _ = fields.shape
    beta, spin = np.longdouble(beta), np.array([-1, 1], dtype=np.longdouble)
    bond = np.exp(beta * np.outer(spin, spin))
    row = np.zeros((count, 2**side), dtype=np.longdouble)
    row[:, 0], log_z = 1, np.zeros(count, dtype=np.longdouble)
    for i, j in np.ndindex(side, side):
        row = (bond if i else np.ones_like(bond)) @ row.reshape(count, 2**j, 2, -1)  # replace the spin above
        row *= np.exp(beta * fields[:, i, j, None] * spin)[:, None, :, None]
        if j:
            row = row.reshape(count, 2 ** (j - 1), 2, 2, -1) * bond[:, :, None]
        row = row.reshape(count, -1)
        scale = row.sum(axis=1)
        row /= scale[:, None]
        log_z += np.log(scale)
    return log_z


class Runs:
    """One method's figures, as arrays of shape (temperatures, models)."""

    def __init__(self, name, models, truth, executor):
        outcomes = list(ttz.batch(models.ravel(), executor=executor, progress=sys.stderr.isatty(), **RUNS[name]))
        for outcome in outcomes:
            if outcome.error:
                sys.exit(f"{name} failed on model {outcome.key}: {outcome.error}")
        self.results = [outcome.result for outcome in sorted(outcomes, key=lambda outcome: outcome.key)]
        self.truth = truth[:, : models.shape[1]]
        self.errors = np.abs(self.table(lambda result: result.log_z) - self.truth).astype(float)
        lower, upper = self.table(lambda result: result.lower), self.table(lambda result: result.upper)
        self.held = int(((lower <= self.truth) & (self.truth <= upper)).sum())
        self.widths = self.table(lambda result: result.width)
        self.seconds = sum(result.seconds for result in self.results)

    @property
    def theorem(self):
        """The median, at each temperature, of the log of the theorem's bound over Z."""
        return np.median(self.table(lambda result: result.details["log_theorem_bound"]) - self.truth, axis=1).astype(
            float
        )

    def table(self, figure):
        return np.reshape([figure(result) for result in self.results], self.truth.shape)


def in_one_batch(models, truth):
    """All models through one prepared plan: how many intervals hold, the widest, and the seconds."""
    start = time.perf_counter()
    plan = ttz.prepare(models[0], tol=1e-8, threads=1)
    found = plan.log_z([np.stack([model.groups[g].tables for model in models]) for g in range(len(plan.model.groups))])
    seconds = time.perf_counter() - start
    return int(((found.lower <= truth) & (truth <= found.upper)).sum()), found.width.max(), seconds


def main():
    parser = parser_for(__doc__, "temperature.png")
    parser.add_argument("--slow-models", type=int, default=5, help=f"of the 50, for {', '.join(SLOW_METHODS)}")
    parser.add_argument("--only-tt", action="store_true", help="leave out the other methods")
    parser.add_argument("--all-temperatures", action="store_true", help="the paper's 41, in place of 25")
    arguments = parser.parse_args()
    temperatures = TEMPERATURES if arguments.all_temperatures else FEWER_TEMPERATURES
    side, count, temperatures = (4, 2, np.array([0.1, 2])) if arguments.quick else (10, 50, temperatures)
    fields = np.random.default_rng(0).uniform(-1, 1, (len(temperatures), count, side, side))
    truth = np.array([true_log_z(same, 1 / t) for same, t in zip(fields, temperatures, strict=True)])
    models = np.array(
        [[grid(side, h=h.ravel(), beta=1 / t) for h in same] for same, t in zip(fields, temperatures, strict=True)]
    )
    runs = {}
    with nullcontext() if arguments.quick else WorkerPool(available_cores()) as executor:
        for name in ("tt", PUBLISHED) if arguments.only_tt else RUNS:
            runs[name] = Runs(
                name, models[:, : arguments.slow_models if name in SLOW_METHODS else count], truth, executor
            )
    report(runs, temperatures)
    held, widest, seconds = in_one_batch(models.ravel(), truth.ravel())
    print_table(
        ["`ttz.prepare`", "Models", "Intervals that hold", "Widest interval", "Seconds"],
        [["One batch", models.size, held, f"{widest:.1e}", f"{seconds:.2f}"]],
    )
    save(draw(runs, temperatures), arguments.figure)
    if held < models.size or any(run.held < run.errors.size for run in runs.values()):
        sys.exit("an interval missed the truth")


def report(runs, temperatures):
    shown = {t: at for t in AUTHORS for at in np.flatnonzero(np.isclose(temperatures, t, rtol=0.01))}
    print_table(
        ["Method", "Models", "Intervals that hold", "Seconds", *(f"Median error, T = {t}" for t in shown)],
        [
            [method, run.errors.size, run.held, f"{run.seconds:.0f}"]
            + [f"{np.median(run.errors[at]):.1e}" for at in shown.values()]
            for method, run in runs.items()
        ],
    )
    tt, published, rows = runs["tt"], runs[PUBLISHED], []
    for t, at in shown.items():
        medians = [f"{np.median(runs[m].errors[at]):.1e}" if m in runs else "" for m in ("bp", "mean_field", "ais")]
        errors = published.errors[at]
        ours = [f"{np.median(errors):.1e}", f"{errors.max():.1e}", *medians, f"e^{published.theorem[at]:.0f}"]
        rows.append([t, *(f"{a} ({b})" for a, b in zip(ours, AUTHORS[t], strict=True))])
    print("\nThe published algorithm and its baselines: our figures, with the authors' in brackets.")
    print_table(["T", "TT median", "TT worst", "BP median", "Mean field median", "AIS median", "Bound / Z"], rows)
    print_table(
        ["T", "`tt` worst error", "Widest interval", "Theorem's bound / Z, median"],
        [
            [t, f"{tt.errors[at].max():.1e}", f"{tt.widths[at].max():.1e}", f"e^{tt.theorem[at]:.0f}"]
            for t, at in shown.items()
        ],
    )
    print_table(
        ["`tt`", "Measured"],
        [
            ["Intervals that hold", tt.held],
            ["Worst error at T >= 1", f"{tt.errors[temperatures > 0.999].max():.1e}"],
            ["Seconds, summed over the models", f"{tt.seconds:.0f}"],
        ],
    )


def draw(runs, temperatures):
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    panels = figure.subplot_mosaic([["errors", "theorem"], ["errors", "bounds"]], width_ratios=(5, 4))
    for m, (method, run) in enumerate(runs.items()):
        medians = np.maximum(np.median(run.errors, axis=1), FLOOR)
        panels["errors"].loglog(temperatures, medians, "-" if m < 10 else "--", label=method)
    panels["errors"].set(title="Median error of each method", xlabel="temperature", ylabel="|error of ln Z|")
    figure.legend(loc="outside left center")

    for name in ("tt", PUBLISHED):
        panels["theorem"].semilogx(temperatures, runs[name].theorem / math.log(10), label=name)
    panels["theorem"].set(title="The theorem's bound (median)", ylabel="log10 of bound / Z")
    panels["theorem"].set_yscale("asinh", linear_width=10)
    panels["theorem"].set_yticks([-10, 0, 10, 30, 100], ["-10", "0", "10", "30", "100"])
    panels["theorem"].set_yticks([], minor=True)
    panels["theorem"].legend()
    ranges = {
        "error of tt": runs["tt"].errors,
        "error as published": runs[PUBLISHED].errors,
        "width proved by tt": runs["tt"].widths,
    }
    for label, values in ranges.items():
        least, median, most = np.percentile(np.maximum(values, FLOOR), [0, 50, 100], axis=1)
        panels["bounds"].loglog(temperatures, median, label=label)
        panels["bounds"].fill_between(temperatures, least, most, alpha=0.2)
    panels["bounds"].set(title="Certificate and error (median, range)", xlabel="temperature", ylabel="in ln Z")
    panels["bounds"].legend()
    for axes in panels.values():
        axes.grid(alpha=0.3)
    return figure


if __name__ == "__main__":
    main()
