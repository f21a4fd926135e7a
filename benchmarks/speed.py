"""Error against time for ttz and quimb, and certified width against size: ``python -m benchmarks.speed [FIGURE]``.

Each runs on one thread, in CPU seconds. ttz is timed from the model, so its time includes finding the orders and
building the matrices; quimb is timed from a ready two-dimensional network. Every setting is refined until its error is
1e-9.
"""

import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import quimb.tensor as qtn
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from threadpoolctl import threadpool_limits

import ttz
from benchmarks.common import cpu_timed, header, row
from ttz.models import grid

GOAL = 1e-9
RANDOM = {"J": "uniform", "h": "uniform"}
CASES = {
    "32 x 32, J = 1, T = 2.269": (32, {"beta": 1 / 2.269}, 940.920963545878),
    "64 x 64, J = 1, T = 2.269": (64, {"beta": 1 / 2.269}, 3785.54879724418),
    "32 x 32, J = u, h = u, T = 1": (32, RANDOM, None),
    "64 x 64, J = u, h = u, T = 1": (64, RANDOM, None),
}
SIDES = {"one-sided": ("xmin",), "two-sided": ("xmin", "xmax")}
BONDS = (4, 6, 8, 10, 12, 16, 20, 24, 28, 32, 40, 48)


def network_of(model, side):
    """The grid as quimb's two-dimensional network, each coupling split evenly by its SVD."""
    fields, halves = np.ones((side * side, 2)), {}
    for scope, table in model.factors:
        if len(scope) == 1:
            fields[scope] *= np.exp(table)
        else:
            left, values, right = np.linalg.svd(np.exp(table))
            halves[scope], halves[scope[::-1]] = left * np.sqrt(values), right.T * np.sqrt(values)
    tensors = []
    for v in range(side * side):
        around = [w for w in (v - side, v - 1, v + 1, v + side) if (v, w) in halves]
        parts = [x for k, w in enumerate(around, 1) for x in (halves[v, w], [0, k])]
        data = np.einsum(fields[v], [0], *parts, range(1, len(around) + 1))
        i, j = divmod(v, side)
        tensors.append(qtn.Tensor(data, [f"{min(v, w)}-{max(v, w)}" for w in around], [f"I{i},{j}", f"X{i}", f"Y{j}"]))
    ids = {"site_tag_id": "I{},{}", "x_tag_id": "X{}", "y_tag_id": "Y{}"}
    return qtn.TensorNetwork(tensors).view_as(qtn.TensorNetwork2D, Lx=side, Ly=side, **ids)


def quimb_log_z(network, bond, method, sequence):
    options = {"max_bond": bond, "cutoff": 0.0, "method": method, "sequence": sequence, "strip_exponent": True}
    mantissa, exponent = network.contract_boundary(**options)
    return np.log(abs(mantissa)) + exponent * np.log(10)


def ttz_log_z(model, eps):
    return ttz.partition_function(model, "tt", eps=eps, certify=False, threads=1).log_z


def refine(solve, settings, truth, patience=np.inf):
    """(seconds, error, setting) for each setting, until the goal is met or a run takes longer than ``patience``."""
    points = []
    for setting in settings:
        value, seconds = cpu_timed(solve, setting)
        if abs(value - truth) <= GOAL:
            return [*points, (min(seconds, cpu_timed(solve, setting)[1]), abs(value - truth), setting)]
        points.append((seconds, abs(value - truth), setting))
        if seconds > patience:
            break
    return points


def race(side, parameters, truth):
    """The curves of ttz and of each of quimb's settings, and quimb's fastest point that meets the goal."""
    model = grid(side, **parameters)
    truth = truth or ttz.partition_function(model, "tt", eps=1e-13).log_z
    network = network_of(model, side)
    curves = {"ttz": refine(lambda eps: ttz_log_z(model, eps), 10 ** -np.arange(3, 12, 0.5), truth)}
    best = (np.inf,)
    for method in ("mps", "zipup", "src"):
        for sides, sequence in SIDES.items():
            quimb_log_z(network_of(grid(6), 6), 4, method, sequence)  # compiles what it needs
            solve = lambda bond: quimb_log_z(network, bond, method, sequence)  # noqa: B023, E731
            curves[f"quimb {method}, {sides}"] = points = refine(solve, BONDS, truth, 1.5 * best[0])
            if points[-1][1] <= GOAL:
                best = min(best, (points[-1][0], f"{method}, {sides}, max_bond={points[-1][2]}"))
    return curves, best


def widths(axes, times):
    header("Side", "Model", "Certified width at eps=1e-11", "Seconds")
    for name, parameters in {"J = u, h = u, T = 1": RANDOM, "J = 1, T = 3": {"beta": 1 / 3}}.items():
        sides = (16, 32, 64, 128, 256)
        results = [ttz.partition_function(grid(side, **parameters), "tt", eps=1e-11, effort=3) for side in sides]
        for side, result in zip(sides, results, strict=True):
            row(side, name, result.width, result.seconds)
        axes.loglog(sides, [result.width for result in results], "o-", label=name)
        times.loglog(sides, [result.seconds for result in results], "o-", label=name)
    for panel, label in ((axes, "certified width of ln Z"), (times, "seconds, certified")):
        panel.set(xlabel="side of the grid", ylabel=label, title="ttz at eps = 1e-11")
        panel.set_xticks(sides, map(str, sides))
        panel.set_xticks([], minor=True)
        panel.legend()


def main(path):
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    panels = figure.subplots(2, 3)
    ratios, fastest, rough = [], {}, {}
    header("Model, to error 1e-9", "ttz (s)", "eps", "quimb (s)", "Its fastest setting", "Ratio")
    for axes, (name, case) in zip(panels[:, :2].flat, CASES.items(), strict=True):
        curves, fastest[name] = race(*case)
        peers = [point for label, points in curves.items() if label != "ttz" for point in points]
        rough[name] = min(seconds for seconds, error, _ in peers if error <= 1e-6)
        seconds, _, eps = curves["ttz"][-1]
        ratios.append(fastest[name][0] / seconds)
        row(name, seconds, eps, *fastest[name], ratios[-1])
        for label, points in curves.items():
            style = {"color": "black", "linewidth": 2.5} if label == "ttz" else {"markersize": 3}
            axes.loglog([p[0] for p in points], [max(p[1], 1e-12) for p in points], "o-", label=label, **style)
        axes.axhline(GOAL, color="grey", linestyle=":")
        axes.set(title=name, xlabel="seconds, uncertified", ylabel="error of ln Z")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    print(f"\nGeometric mean ratio: {geometric_mean(ratios):.3g}")
    header("Model", "ttz, proved to 1e-6 (s)", "quimb, within 1e-6 with no proof (s)", "Ratio")
    for name, (side, parameters, _) in CASES.items():
        runs = [cpu_timed(ttz.partition_function, grid(side, **parameters), "tt", threads=1) for _ in range(2)]
        ours = min(seconds if run.converged else np.inf for run, seconds in runs)
        row(name, ours, rough[name], rough[name] / ours)
    widths(*panels[:, 2])
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "speed.png"))
