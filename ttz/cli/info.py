"""Print a model's size, widths and predicted cost, without solving it."""

import argparse
import json
import math
from typing import Any

import numpy as np

from ttz.api.graphs import open_graph
from ttz.api.survey import describe
from ttz.cli.arguments import add_model, add_option, given_options, read_given_model
from ttz.core.budget import open_budget
from ttz.core.options import Options
from ttz.core.result import plain
from ttz.models.mrf import MRF


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    for name in ("memory_limit", "effort", "time_limit", "rng", "threads"):
        add_option(parser, name)
    add_option(parser, "progress", switch=True)


def run(arguments: argparse.Namespace) -> int:
    given = given_options(arguments)
    Options(**given)  # a bad option is refused before a long read
    model = read_given_model(arguments, given)
    with open_budget(Options(**given), model.n_variables) as budget, open_graph(model, budget) as (_, graph):
        facts = _size(model) | describe(graph, budget)
    facts["exact_within_limits"] = facts["exact_work"] <= budget.total and facts["exact_memory"] <= budget.memory
    if arguments.json:
        print(json.dumps(plain(facts)))
    else:
        print("\n".join(f"{title:11}{text}" for title, text in _lines(facts).items()))
    return 0


def _size(model: MRF) -> dict[str, Any]:
    zero = -math.inf if model.log else 0.0
    return {
        "variables": model.n_variables,
        "observed": len(model.evidence),
        "most_states": model.cardinalities.max(initial=0),
        "factors": model.n_factors,
        "largest_scope": max((group.scopes.shape[1] for group in model.groups), default=0),
        "entries": sum(group.tables.size for group in model.groups),
        "zeros": sum(np.count_nonzero(group.tables == zero) for group in model.groups),
    }


def _lines(facts: dict[str, Any]) -> dict[str, str]:
    lines = {
        "variables": "{variables:,}, with up to {most_states:,} states; {observed:,} observed",
        "factors": "{factors:,}, over up to {largest_scope} variables; {entries:,} entries, {zeros:,} of them zero",
    }
    if facts["impossible"]:
        lines["simplified"] = "Z = 0 is proved"
    else:
        lines["simplified"] = "variables left {variables_left:,}, components {components:,}"
        if math.isinf(facts["exact_work"]):
            lines["exact"] = "no order found within the limits; width at least {exact_width_bits:.1f} bits"
        else:
            verdict = "within" if facts["exact_within_limits"] else "beyond"
            lines["exact"] = "width {exact_width_bits:.1f} bits; about {exact_work:.2g} s and {exact_memory:.2g} bytes"
            lines["exact"] += f", {verdict} the limits"
        if facts["tt_cut_bits"] is None:
            lines["tt"] = "too large to sweep within the limits"
        else:
            lines["tt"] = "cut {tt_cut_bits:.1f} bits; about {tt_work:.2g} s a certified pass at rank {tt_rank}"
    return {title: template.format_map(facts) for title, template in lines.items()}
