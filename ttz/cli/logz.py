"""Print ln Z with its proved bounds."""

import argparse
import math
import sys

from ttz.api.methods import METHODS, get_method
from ttz.api.solve import Interrupted, partition_function
from ttz.cli.arguments import add_model, add_options, given_options, read_given_model, say
from ttz.core.result import Result, format_bound


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--method", default="auto", metavar="M", help=f"one of {', '.join(METHODS)} (default auto)")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print the result's fields as JSON")
    forms.add_argument("--pr", action="store_true", help="print the UAI competitions' PR format: PR, then log10 Z")
    parser.add_argument("--explain", action="store_true", help="also show the steps that ran, and why the call stopped")
    add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    options = given_options(arguments)
    get_method(arguments.method).parse(options)  # before a long read
    model = read_given_model(arguments, options)
    try:
        result = partition_function(model, arguments.method, **options)
    except Interrupted as interrupt:
        _show(interrupt.result, arguments)
        raise
    _show(result, arguments)
    return 0


def _show(result: Result, arguments: argparse.Namespace) -> None:
    if arguments.explain:  # beside a format that programs read, it goes to standard error
        print(result.explain(), end="\n\n", file=sys.stderr if arguments.json or arguments.pr else sys.stdout)
    if not arguments.pr:
        print(result.to_json() if arguments.json else result)
        return
    print(f"PR\n{result.log_z / math.log(10)!r}")
    if not result.converged:
        bounds = format_bound(result.lower, upward=False), format_bound(result.upper, upward=True)
        say("note: this is an estimate that has not converged; ln Z is proved to lie from {} to {}".format(*bounds))
