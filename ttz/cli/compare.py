"""Run several methods on several models, and tabulate value, error and time."""

import argparse
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ttz.api.reading import applies_evidence, reading_limits
from ttz.cli.arguments import (
    Once,
    add_evidence_flags,
    add_options,
    given_options,
    note_unused_evidence,
    say,
    standard_output,
)
from ttz.cli.columns import read_column
from ttz.cli.values import option_value
from ttz.comparison import Comparison, ComparisonInterrupted, compare
from ttz.comparison.arguments import Spec, distinct, method_label
from ttz.comparison.figures import QUANTITIES
from ttz.comparison.plot import check_picture, new_figure
from ttz.comparison.run import DEFAULT_METHODS
from ttz.models.files import read_model
from ttz.models.files.beside import model_files
from ttz.models.files.storage import check_outputs
from ttz.models.mrf import MRF
from ttz.worker_pool import WorkerPool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="model files")
    parser.add_argument(
        "--methods",
        "--method",
        type=lambda text: [_spec(word) for word in text.split(",")],
        action="extend",
        metavar="M,...",
        help=f"methods, each perhaps with options of its own: bp,tt:max_rank=8 (default {','.join(DEFAULT_METHODS)})",
    )
    parser.add_argument(
        "--function", action="append", default=[], metavar="MODULE:NAME", help="a Python function of yours, as a method"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        type=Path,
        metavar="CSV",
        help="results computed elsewhere, under the titles model and log_z, and perhaps lower, upper and seconds",
    )
    parser.add_argument(
        "--seeds", type=option_value, metavar="N", help="repeat random methods and functions with N seeds"
    )
    parser.add_argument(
        "--certifier", type=_spec, default="auto", metavar="M", help="run for its bounds: auto, or none"
    )
    add_evidence_flags(parser)
    parser.add_argument(
        "--sample", type=option_value, metavar="N", help="which sample of each evidence file, counted from 0"
    )
    parser.add_argument("--format", choices=("text", "csv", "markdown", "latex"), default="text", help="of the table")
    shapes = parser.add_mutually_exclusive_group()
    shapes.add_argument("--pivot", choices=QUANTITIES, help="print this alone, with models down and methods across")
    shapes.add_argument("--summary", choices=QUANTITIES, help="print its median for each family of models")
    parser.add_argument("--digits", type=option_value, metavar="N", help="digits in --pivot or --summary")
    parser.add_argument(
        "--log-mean",
        action="append",
        default=[],
        metavar="LABEL",
        help="combine this method's seeds by the log of the mean of Z, as suits an unbiased estimator",
    )
    parser.add_argument(
        "--output", action=Once, metavar="CSV", help="keep each result in this file, and resume from it"
    )
    parser.add_argument(
        "--plot", action=Once, type=Path, metavar="PICTURE", help="draw errors and times: .png, .pdf or .svg"
    )
    parser.add_argument("--workers", type=option_value, metavar="N", help="run in N processes")
    add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    methods = _methods(arguments)
    _check_arguments(arguments, methods)
    if arguments.beside is None:
        note_unused_evidence(arguments.files)
    read = partial(_read, beside=bool(arguments.beside), sample=arguments.sample)
    limits = reading_limits(given_options(arguments))
    with ExitStack() as stack:
        try:
            table = compare(
                {name: partial(read, name, **limits) for name in arguments.files},
                methods,
                certifier=None if arguments.certifier == ("none", {}) else arguments.certifier,
                seeds=arguments.seeds,
                output=arguments.output,
                executor=None if arguments.workers is None else stack.enter_context(WorkerPool(arguments.workers)),
                **{"progress": sys.stderr.isatty()} | given_options(arguments),
            )
        except ComparisonInterrupted as interrupt:
            print(_written(_combined(interrupt.comparison, arguments), arguments), flush=True)
            raise
    table = _combined(table, arguments)
    print(_written(table, arguments))
    if arguments.plot is not None:
        table.plot(arguments.plot)
    for cell in table.contradicted:
        say(f"{cell.method} on {cell.model}: {cell.contradiction}")
    answered = {cell.model for cell in table.cells if cell.result is not None}
    unanswered = {cell.model: cell.failure for cell in table.cells if cell.model not in answered}
    for name, failure in unanswered.items():
        say(f"no result for {name}: {failure}")
    return 1 if unanswered else 0


def _check_arguments(arguments: argparse.Namespace, methods: dict[str, Any]) -> None:
    """Refuse now what would fail after all the work, or would destroy a file."""
    if arguments.sample is not None and not arguments.beside:
        raise ValueError("--sample picks from evidence files, so give --with-evidence too")
    if arguments.digits is not None and not (arguments.pivot or arguments.summary):
        raise ValueError("--digits is for --pivot and --summary, so give one of them too")
    for label in set(arguments.log_mean) - methods.keys():
        raise ValueError(f"--log-mean {label}: the methods are labelled {', '.join(methods)}")
    _written(Comparison([]), arguments)
    outputs = {flag: path for flag, path in [("--output", arguments.output), ("--plot", arguments.plot)] if path}
    modules = (inspect.getmodule(methods[name]) for name in arguments.function)
    sources = [Path(file) for module in modules if (file := getattr(module, "__file__", None))]
    check_outputs(outputs | standard_output(), [*model_files(arguments.files), *arguments.column, *sources])
    if arguments.plot is not None:
        check_picture(arguments.plot, new_figure())


def _combined(table: Comparison, arguments: argparse.Namespace) -> Comparison:
    """With ``--log-mean`` applied. After an interrupt some methods may have no cell."""
    labels = set(arguments.log_mean) & {cell.method for cell in table.cells}
    return table.with_log_mean(*labels) if labels else table


def _written(table: Comparison, arguments: argparse.Namespace) -> str:
    digits = {} if arguments.digits is None else {"digits": arguments.digits}
    shown: Any = table
    if arguments.pivot:
        shown = table.pivot(arguments.pivot, **digits)
    elif arguments.summary:
        shown = table.summary(arguments.summary, **digits)
    return getattr(shown, f"to_{arguments.format}")().rstrip("\n")


def _methods(arguments: argparse.Namespace) -> dict[str, Any]:
    """The methods, functions and columns by label."""
    pairs: list[tuple[str, Any]] = [(method_label(spec), spec) for spec in arguments.methods or DEFAULT_METHODS]
    pairs += [(name, _function(name)) for name in arguments.function]
    pairs += [(str(path).removesuffix(".csv"), read_column(path)) for path in arguments.column]
    return distinct(pairs, "method")


def _function(name: str) -> Callable:
    """The function ``module:name``, whose module may lie in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise ValueError(f"--function {name}: {error}. Write it as MODULE:NAME, such as solver:estimate.") from None
    if not callable(function):
        raise ValueError(f"--function {name} is a {type(function).__name__}, not a function. Write it as MODULE:NAME.")
    return function


def _spec(word: str) -> Spec:
    """``tt:max_rank=8:tol=1e-3`` as a method's name and options."""
    name, *settings = word.strip().split(":")
    options: dict[str, Any] = {}
    for key, equals, value in (setting.partition("=") for setting in settings):
        if not equals:
            raise argparse.ArgumentTypeError(f"write a method's options as in tt:max_rank=8:tol=1e-3, not {word!r}")
        option = key.replace("-", "_")
        options[option] = option_value(value, option)
    return name, options


def _read(path: str, beside: bool, sample: int | None, **limits: Any) -> MRF:
    evidence = applies_evidence(path, beside)
    return read_model(path, evidence, sample=sample if evidence else None, **limits)
