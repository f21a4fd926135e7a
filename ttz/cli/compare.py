"""Run several methods on several models, and tabulate value, error and time."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from ttz.cli.arguments import add_options, given_options, option_value, say
from ttz.comparison import ComparisonInterrupted, compare
from ttz.comparison.plot import new_figure
from ttz.comparison.run import DEFAULT_METHODS, Spec
from ttz.models.files import evidence_beside, read_model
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
        "--certifier", type=_spec, default="auto", metavar="M", help="run for its bounds: auto, or none"
    )
    parser.add_argument("--with-evidence", action="store_true", help="apply the FILE.evid that lies beside each model")
    parser.add_argument("--sample", type=int, metavar="N", help="which sample of each evidence file, counted from 0")
    parser.add_argument("--format", choices=("text", "csv", "markdown", "latex"), default="text", help="of the table")
    parser.add_argument("--output", metavar="CSV", help="keep each result in this file, and resume from it")
    parser.add_argument("--plot", type=Path, metavar="PICTURE", help="draw errors and times: .png, .pdf or .svg")
    parser.add_argument("--workers", type=int, metavar="N", help="run in N processes")
    add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.sample is not None and not arguments.with_evidence:
        raise ValueError("--sample picks from evidence files, so give --with-evidence too")
    if arguments.plot is not None:
        _check_picture(arguments.plot)
    beside = [path for path in map(evidence_beside, arguments.files) if path]
    if beside and not arguments.with_evidence:
        others = f" and {len(beside) - 1} more" * (len(beside) > 1)
        say(f"note: the evidence in {beside[0]}{others} was not used; give --with-evidence")
    read = partial(_read_with_evidence, sample=arguments.sample) if arguments.with_evidence else read_model
    with ExitStack() as stack:
        try:
            table = compare(
                {name: partial(read, name) for name in arguments.files},
                arguments.methods or DEFAULT_METHODS,
                certifier=None if arguments.certifier == ("none", {}) else arguments.certifier,
                output=arguments.output,
                executor=None if arguments.workers is None else stack.enter_context(WorkerPool(arguments.workers)),
                **given_options(arguments),
            )
        except ComparisonInterrupted as interrupt:
            print(getattr(interrupt.comparison, f"to_{arguments.format}")().rstrip("\n"), flush=True)
            raise
    print(getattr(table, f"to_{arguments.format}")().rstrip("\n"))
    if arguments.plot is not None:
        table.plot(arguments.plot)
    answered = {cell.model for cell in table.cells if cell.result is not None}
    unanswered = {cell.model: cell.failure for cell in table.cells if cell.model not in answered}
    for name, failure in unanswered.items():
        say(f"no result for {name}: {failure}")
    return 1 if unanswered else 0


def _spec(word: str) -> Spec:
    """``tt:max_rank=8:tol=1e-3`` as a method's name and options."""
    name, *settings = word.strip().split(":")
    options: dict[str, Any] = {}
    for key, equals, value in (setting.partition("=") for setting in settings):
        if not equals:
            raise argparse.ArgumentTypeError(f"write a method's options as in tt:max_rank=8:tol=1e-3, not {word!r}")
        options[key.replace("-", "_")] = option_value(value)
    return name, options


def _read_with_evidence(path: str, sample: int | None) -> MRF:
    evidence = evidence_beside(path)
    return read_model(path, evidence, sample=sample if evidence else None)


def _check_picture(path: Path) -> None:
    """Refuse now what would fail after all the work."""
    kinds = new_figure().canvas.get_supported_filetypes()
    if path.suffix.lower().lstrip(".") not in kinds:
        raise ValueError(f"{path}: the name of the plot must end in one of .{', .'.join(kinds)}")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
