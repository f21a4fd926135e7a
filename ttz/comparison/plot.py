"""A comparison as a picture. Needs matplotlib."""

import math
import os
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from ttz.comparison.cells import SHARP, Cell
from ttz.comparison.escapes import printable
from ttz.comparison.store import holds_results
from ttz.core.errstate import default_errstate
from ttz.models.files.storage import replacing, writable_target

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_TICKS = 30
_ONE_SEED: dict[str, Any] = {"marker": ".", "markersize": 4, "alpha": 0.6}
_SPREAD: dict[str, Any] = {"linewidth": 7, "alpha": 0.25, "solid_capstyle": "butt"}
_FALSE_BOUND: dict[str, Any] = {"marker": "X", "markersize": 11, "markeredgecolor": "red", "markeredgewidth": 1.5}


def new_figure() -> Any:
    """An empty figure that belongs to no window."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install matplotlib") from error
    return Figure(figsize=(9, 6.5), layout="constrained")


@default_errstate()
def save(figure: Any, path: Any) -> None:
    """Write the figure to a path or an open file. As in matplotlib, a name with no suffix gets the default one."""
    if not isinstance(path, str | os.PathLike):
        figure.savefig(path)
        return
    path = Path(path)
    path = path if path.suffix else path.with_suffix(f".{figure.canvas.get_default_filetype()}")
    check_picture(path, figure)
    with replacing(path) as draft:
        figure.savefig(draft)


def check_picture(path: Path, figure: Any) -> None:
    """Refuse a path that the figure cannot be saved to, or only at the cost of stored results."""
    kinds = figure.canvas.get_supported_filetypes()
    if path.suffix.lower().lstrip(".") not in kinds:
        raise ValueError(f"{path}: the name of the plot must end in one of .{', .'.join(kinds)}")
    if holds_results(writable_target(path)):
        raise ValueError(f"{path} holds the results of a comparison, which the plot would overwrite")


@default_errstate()
def draw(cells: Sequence[Cell]) -> Any:
    """Errors above and times below, with models along the axis and one colour for each method."""
    figure = new_figure()
    errors, times = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    models = {model: place for place, model in enumerate(dict.fromkeys(cell.model for cell in cells))}
    methods = list(dict.fromkeys(cell.method for cell in cells))
    shifts = np.linspace(-0.35, 0.35, len(methods) + 2)[1:-1]
    handles = []
    for m, (method, shift, marker) in enumerate(zip(methods, shifts, cycle("osDP*Xph<>d"), strict=False)):
        placed = [(models[cell.model] + shift, cell) for cell in cells if cell.method == method]
        timed = [(x, cell.result.seconds) for x, cell in placed if cell.result and cell.result.seconds > 0]
        handles.append(_points(times, timed, color=f"C{m}", marker=marker))
        _draw_errors(errors, placed, f"C{m}", marker)
        _draw_spreads(errors, placed, f"C{m}")
        if false := [(x, 1.03) for x, cell in placed if cell.contradiction]:
            above = {"transform": errors.get_xaxis_transform(), "scaley": False, "clip_on": False}
            _points(errors, false, color=f"C{m}", **above, **_FALSE_BOUND)
    keys: dict[str, dict[str, Any]] = {
        "error at most": {"marker": "v", "markerfacecolor": "none"},
        "error at least": {"marker": "^", "markerfacecolor": "none"},
        "error in this range": {"marker": "|", "markersize": 14},
        "exact (floor)": {"marker": "_"},
        "failed, infinite or\nunknown (ceiling)": {"marker": "x"},
    }
    if any(cell.spread is not None for cell in cells):
        keys |= {"one seed": _ONE_SEED, "the mean's error,\n\u00b1 the spread": {"marker": "s", "alpha": 0.25}}
    if any(cell.contradiction for cell in cells):
        keys["a claimed bound\nis false"] = _FALSE_BOUND
    handles += [_points(errors, [], color="black", **style) for style in keys.values()]
    legend = figure.legend(handles, ["?"] * len(handles), loc="outside right upper")
    for label, text in zip(legend.get_texts(), [*map(_label, methods), *keys], strict=True):
        label.set(text=text, **_PLAIN)
    shown = list(models)[:: math.ceil(len(models) / _MOST_TICKS) or 1]
    times.set_xticks([models[name] for name in shown], [*map(_label, shown)], rotation=30, ha="right", **_PLAIN)
    for axes in (errors, times):
        if not math.isfinite(axes.dataLim.ymax):  # a log scale cannot choose limits for an empty panel
            axes.set_ylim(1e-3, 1)
        axes.grid(axis="y", alpha=0.3)
    errors.set(yscale="log", ylabel="|error of ln Z|", xlim=(-0.5, max(len(models), 1) - 0.5))
    times.set(yscale="log", ylabel="seconds")
    return figure


def _draw_errors(axes: Any, placed: list[tuple[float, Cell]], colour: str, marker: str) -> None:
    marks: dict[str, list[tuple[float, float]]] = {symbol: [] for symbol in (marker, "v", "^", "_", "x")}
    for x, cell in placed:
        least, most = cell.distance
        if most == 0:
            marks["_"].append((x, 0.02))
        elif most == math.inf:
            marks["^"].append((x, least)) if 0 < least < most else marks["x"].append((x, 0.98))
        elif most <= least * (1 + SHARP) or least == 0:
            marks[marker if least else "v"].append((x, most))
        else:
            axes.plot([x, x], [least, most], color=colour, marker="_")
    for symbol, points in marks.items():
        style: dict[str, Any] = {
            "color": colour,
            "marker": symbol,
            "markerfacecolor": colour if symbol == marker else "none",
        }
        if symbol in "_x":  # these sit at the edge of the panel, whatever its scale
            style |= {"transform": axes.get_xaxis_transform(), "scaley": False}
        _points(axes, points, **style)


def _draw_spreads(axes: Any, placed: list[tuple[float, Cell]], colour: str) -> None:
    """A dot for each seed's error, and a bar of one standard deviation each way from the error of their mean."""
    for x, cell in placed:
        if cell.spread is not None:
            sizes = (run.error_size[1] for run in cell.runs)
            _points(axes, [(x, size) for size in sizes if 0 < size < math.inf], color=colour, **_ONE_SEED)
            least, most = cell.error_size
            if cell.spread and most + cell.spread < math.inf:
                axes.plot([x, x], [max(least - cell.spread, 0.0), most + cell.spread], color=colour, **_SPREAD)


def _points(axes: Any, points: list[tuple[float, float]], **style: Any) -> Any:
    return axes.plot([x for x, _ in points], [y for _, y in points], linestyle="none", **style)[0]


def _label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= 40 else f"{text[:12]}...{text[-25:]}"
