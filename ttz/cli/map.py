"""Print the most probable state found, with a proved bound on the weight of any state."""

import argparse
import math
from dataclasses import fields, replace

from ttz.api.best_state import BestState, SearchInterrupted, most_probable, parse_search_options
from ttz.cli.arguments import add_model, add_option, given_options, read_given_model, say
from ttz.core.digits import format_bound
from ttz.core.options import IntervalOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print the result's fields as JSON")
    forms.add_argument("--mpe", action="store_true", help="print the UAI competitions' MPE format")
    for option in fields(IntervalOptions):
        meaning = "the gap at which the state counts as optimal" if option.name == "tol" else None
        add_option(parser, option.name, meaning, switch=option.name == "progress")


def run(arguments: argparse.Namespace) -> int:
    options = given_options(arguments)
    parse_search_options(options)  # before a long read
    model = read_given_model(arguments, options)
    shown = model.n_variables - model.n_auxiliary
    try:
        best = most_probable(model, **options)
    except SearchInterrupted as interrupt:
        _show(interrupt.result, shown, arguments)
        raise
    _show(best, shown, arguments)
    return 0


def _show(best: BestState, variables: int, arguments: argparse.Namespace) -> None:
    best = replace(best, state=best.state[:variables])
    if arguments.json:
        print(best.to_json())
        return
    if arguments.mpe:
        print(f"MPE\n{variables}", *best.state.tolist())
        if best.log_weight == -math.inf:
            say("note: no state of positive weight was found, so this one has weight 0")
        elif not best.converged:
            gap = format_bound(best.gap, upward=True, digits=2)
            say(f"note: this state is not proved best; its log weight is within {gap} of the best")
        return
    if best.log_weight > -math.inf:
        print("state     ", *best.state.tolist())
    print(best)
