"""Draw the pictures of the tutorial and of the proofs' first page: ``python -m scripts.draw_figures [FOLDER]``.

The comparison is drawn by the tutorial's own code.
"""

import contextlib
import re
import sys
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import ttz

DOCS = Path(__file__).parents[1] / "docs"
SIDE = 32
RANKS = range(1, 11)
BLUE, ORANGE, GREY = "#1f77b4", "#e6811b", "#9a9a9a"


def draw_model(glass):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    bonds, means, sample = figure.subplots(1, 3)
    edges = glass.groups[1]
    ends = np.stack([edges.scopes % SIDE, edges.scopes // SIDE], axis=-1)
    bonds.add_collection(LineCollection(ends, array=edges.tables[:, 0, 0], cmap="RdBu", linewidths=2))
    bonds.set(xlim=(-0.5, SIDE - 0.5), ylim=(SIDE - 0.5, -0.5), aspect="equal", title="Couplings, from -1 (red) to +1")
    mean_spins = np.array([up - down for down, up in ttz.marginals(glass).variables])
    means.imshow(mean_spins.reshape(SIDE, SIDE), cmap="RdBu", vmin=-1, vmax=1)
    means.set_title("Mean spins")
    sample.imshow(2 * ttz.sample(glass, 1).states.reshape(SIDE, SIDE) - 1, cmap="RdBu", vmin=-1, vmax=1)
    sample.set_title("One sample")
    for axes in figure.axes:
        axes.set(xticks=[], yticks=[])
    return figure


def draw_interval(glass):
    best = ttz.partition_function(glass, tol=1e-10)
    results = [ttz.partition_function(glass, "tt", max_rank=rank, tol=1e-9, effort=0.1) for rank in RANKS]
    errors = [abs(result.log_z - best.log_z) for result in results]
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(RANKS, [result.width for result in results], "o-", color=BLUE, label="proved width, upper - lower")
    axes.semilogy(RANKS, np.maximum(errors, best.width), "s-", color=ORANGE, label="error of log_z, at most")
    axes.set(xlabel="max_rank", xticks=RANKS, title=f"ln Z = {best.log_z:.7f} of a {SIDE} x {SIDE} spin glass")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def draw_row(axes, y, colour, *, marker="o", bond=1.5, legs=(-0.5, 0.5), label=""):
    """A row of five tensors, joined by a bond of the given line width."""
    columns = np.arange(5)
    axes.plot(columns, [y] * 5, color=colour, linewidth=bond, marker=marker, markersize=12)
    axes.vlines(columns, y + legs[0], y + legs[1], color=colour, linewidth=1.5)
    axes.text(-0.5, y, label, ha="right", va="center", fontsize=13)


def draw_sweep():
    figure = Figure(figsize=(9, 3), layout="constrained")
    before, product, after = figure.subplots(1, 3)
    for axes in figure.axes:
        draw_row(axes, 4, GREY, legs=(-0.5, 0))
        draw_row(axes, 3, GREY, label="$L_b$")
        draw_row(axes, 2, GREY)
        axes.set(xlim=(-1.8, 4.5), ylim=(-0.8, 4.4))
        axes.set_axis_off()
    draw_row(before, 1, ORANGE, label="$A_b$")
    draw_row(before, 0, BLUE, marker="s", bond=3.5, legs=(0, 0.5), label="$f_{b+1}$")
    before.set_title("The boundary meets a row,")
    draw_row(product, 1, BLUE, marker="s", bond=7, legs=(0, 0.5), label="$A_b f_{b+1}$")
    product.set_title("absorbs it,")
    draw_row(after, 1, BLUE, marker="s", bond=3.5, legs=(0, 0.5), label="$f_b$")
    after.set_title("and is truncated.")
    after.text(
        1.6, -0.1, "It loses $e_b$, and Z moves\nby at most $\\|L_b\\| \\, \\|e_b\\|$.", ha="center", va="center"
    )
    return figure


def draw_comparison(folder):
    tutorial = (DOCS / "tutorial" / "index.md").read_text(encoding="utf-8")
    code = re.search(r"## A comparison.*?```python\n(.*?)```", tutorial, re.DOTALL)[1]
    with contextlib.chdir(folder):
        exec("import math, numpy as np, ttz\n" + code, {})


def main(folder=DOCS / "figures"):
    glass = ttz.models.grid(SIDE, J="uniform", h="uniform", beta=1.5, rng=0)
    for name, figure in {"model": draw_model(glass), "interval": draw_interval(glass), "sweep": draw_sweep()}.items():
        figure.savefig(Path(folder) / f"{name}.png", dpi=100)
    draw_comparison(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
