"""Tables and a plot of saved atlas runs."""

import math
from collections import defaultdict
from statistics import median

from benchmarks.atlas.rows import ROWS, reference
from benchmarks.common import header, row

COLUMNS = ("Row", "Error", "Error estimate", "Width", "Seconds", "GB", "From")
FLOOR = 1e-13


def median_and_worst(figures):
    """One cell for a figure over several seeds, of which the largest is the worst."""
    figures = list(figures)
    return f"{median(figures):.3g}; {max(figures):.3g}"


def error(record):
    return abs(record["log_z"] - reference(record["row"])[0])


def cells(record):
    """A run of ttz as the cells of ``COLUMNS``. An interval that misses the reference is marked."""
    if "failure" in record:
        return [record["row"], record["failure"], *[""] * (len(COLUMNS) - 2)]
    truth, accuracy = reference(record["row"])
    missed = truth < record["lower"] - accuracy or truth > record["upper"] + accuracy
    figures = [record[key] for key in ("error_estimate", "width", "seconds", "gigabytes", "source")]
    return [record["row"] + " **MISSED**" * missed, "unknown" if math.isnan(truth) else error(record), *figures]


def tables(records):
    """One table for each setting of ttz, beside quimb's most accurate run. Of repeated runs the last counts."""
    settings, peer = defaultdict(dict), defaultdict(list)
    for record in records:
        if record["solver"] == "ttz":
            settings[record["setting"]][record["row"]] = record
        elif math.isfinite(error(record)):
            peer[record["row"]].append((max(error(record), reference(record["row"])[1]), record["seconds"]))
    for setting, runs in settings.items():
        print(f"\n### {setting}")
        header(*COLUMNS, *["quimb's error", "Its seconds"] * bool(peer))
        for name in filter(runs.__contains__, ROWS):
            row(*cells(runs[name]), *(min(peer.get(name, [("", "")])) if peer else ()))
        print(f"\n{summary([run for run in runs.values() if 'failure' not in run])}")


def summary(runs):
    known = [(error(run), reference(run["row"])[1], run["error_estimate"]) for run in runs]
    known = [figures for figures in known if not math.isnan(figures[1])]
    errors = [sum(off <= max(goal, accuracy) for off, accuracy, _ in known) for goal in (1e-3, 1e-6)]
    honest = sum(off <= 10 * estimate + accuracy for off, accuracy, estimate in known)
    widths = [sum(run["width"] <= goal for run in runs) for goal in (1e-3, 1e-6)]
    return (
        f"Of {len(known)} rows with a known value, the error is at most 1e-3 on {errors[0]}, at most 1e-6 on "
        f"{errors[1]}, and within ten error estimates on {honest}. Of {len(runs)} rows, the width is at most 1e-3 on "
        f"{widths[0]} and at most 1e-6 on {widths[1]}."
    )


def plot(records, path):
    """A panel for each row: error and width against seconds."""
    from matplotlib.figure import Figure

    records = sorted((record for record in records if "failure" not in record), key=lambda record: record["seconds"])
    names = [name for name in ROWS if any(record["row"] == name for record in records)]
    across = min(len(names), 5)
    down = math.ceil(len(names) / across)
    figure = Figure(figsize=(3 * across + 1, 2.3 * down + 1), layout="constrained")
    panels = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    curves = {
        "ttz: proved width": ("ttz", lambda record: record["width"], "s--"),
        "ttz: error": ("ttz", error, "o-"),
        "quimb: error": ("quimb", error, "^-"),
    }
    for axes, name in zip(panels, names, strict=False):
        axes.set(title=name, xscale="log", yscale="log", ylim=(FLOOR / 10, 1e4))
        for label, (solver, figure_of, style) in curves.items():
            runs = [record for record in records if (record["row"], record["solver"]) == (name, solver)]
            values = [max(figure_of(run), FLOOR) for run in runs]
            axes.plot([run["seconds"] for run in runs], values, style, label=label, markersize=4)
    for axes in panels[len(names) :]:
        axes.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.supxlabel("seconds")
    figure.supylabel("nats")
    figure.savefig(path, dpi=80)
