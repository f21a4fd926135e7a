"""What the commands share: the model and its evidence, the methods' options as flags, and messages."""

import argparse
import os
import stat
import sys
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from ttz.api.methods import METHODS, get_method
from ttz.api.reading import read_within
from ttz.cli.values import option_value
from ttz.comparison.escapes import printable
from ttz.models.files.beside import model_files, unused_evidence
from ttz.models.files.storage import check_outputs
from ttz.models.mrf import MRF

_PYTHON_ONLY = ("executor",)
_MEANINGS = {
    "tol": "wanted width of the interval",
    "memory_limit": "working memory, in bytes or as 500MB, 8GB or 8GiB",
    "effort": "scales the cap on counted work, about a minute at 1",
    "time_limit": "in seconds or as 90s, 5m or 1h30m; replaces the cap on work",
    "rng": "seed",
    "threads": "cap on threads, BLAS included",
    "progress": "show a progress bar; on by default on a terminal",
    "eps": "round at this relative accuracy, in place of the search for --tol",
    "max_rank": "cap on the rank of the trains",
    "certify": "do the work that the bounds need",
    "certificate": "which proof of the bounds to use",
    "gauge": "how the states are weighted before rounding; none for no weights",
    "order": "the order of the variables; given for the file's own",
    "rounding": "round after each block, or after each variable",
    "max_table": "entries in the largest table",
    "max_sweeps": "cap on the number of sweeps",
    "step_tol": "stop when a sweep changes nothing by more",
    "damping": "share of the old value kept at each step",
    "starts": "number of starting points",
    "expansion_point": "the point about which the series is taken",
    "reference": "the state at the centre of the layers, as 0,1,1,0",
    "truncate": "cut each layer's distribution off below the reference's energy",
    "chains": "number of annealing chains",
    "steps": "number of annealing temperatures",
}


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line, and whose flags are spelled out."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        say(f"{message} (see {self.prog} --help)")
        self.exit(2)


class Once(argparse.Action):
    """Stores a flag's value, and refuses a second, which would drop the other."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} is given twice")
        setattr(namespace, self.dest, values)


def say(message: str) -> None:
    """One line on stderr."""
    print(f"ttz: {printable(message)}", file=sys.stderr)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a model: .uai, .suai, .LG, .fg, .erg or .cnf, perhaps with .gz, .bz2 or .xz"
    )
    add_evidence_flags(parser).add_argument("--evidence", action=Once, metavar="FILE", help="a UAI evidence file")
    parser.add_argument(
        "--sample", type=option_value, metavar="N", help="which sample of the evidence file, counted from 0"
    )


def add_evidence_flags(parser: argparse.ArgumentParser) -> Any:
    """The flags that set ``beside`` to True or False, in a group of which at most one may be given."""
    group = parser.add_mutually_exclusive_group()
    flags: dict[str, Any] = {"dest": "beside", "action": "store_const"}
    group.add_argument("--with-evidence", const=True, help="apply the FILE.evid that lies beside FILE", **flags)
    group.add_argument("--no-evidence", const=False, help="leave that file out, with no note", **flags)
    return group


def note_unused_evidence(files: Iterable[str]) -> None:
    """One line on the evidence files that lie beside these models."""
    if unused := [path for path in map(unused_evidence, files) if path]:
        others = f" and {len(unused) - 1} more" * (len(unused) > 1)
        say(f"note: the evidence in {unused[0]}{others} was not used; give --with-evidence, or --no-evidence")


def standard_output() -> dict[str, int]:
    """Standard output for ``check_outputs``, if the shell has sent it to a file."""
    try:
        descriptor = sys.stdout.fileno()
    except (OSError, ValueError):  # a caller in Python has put something else in its place
        return {}
    return {"standard output": descriptor} if stat.S_ISREG(os.fstat(descriptor).st_mode) else {}


def read_given_model(arguments: argparse.Namespace, options: dict[str, Any]) -> MRF:
    """The model of :func:`add_model`'s arguments, with a hint where an evidence file was passed over.

    Reading keeps to the limits in ``options``, which must have been checked. What it takes comes off them.
    """
    given = [] if arguments.evidence is None else [Path(arguments.evidence)]
    check_outputs(standard_output(), chain(model_files([arguments.file]), given))
    evidence = given[0] if given else bool(arguments.beside)
    model, left = read_within(options, arguments.file, evidence=evidence, sample=arguments.sample)
    options.update(left)
    if not given and arguments.beside is None:
        note_unused_evidence([arguments.file])
    return model


def add_options(parser: argparse.ArgumentParser, methods: Iterable[str] = METHODS) -> None:
    """A flag for each option of the methods. The method itself checks the value."""
    methods = list(methods)
    owners: dict[str, dict[str, Any]] = {}
    for method in methods:
        for option in fields(get_method(method).options):
            if option.name not in _PYTHON_ONLY:
                owners.setdefault(option.name, {})[method] = option.default
    group = parser.add_argument_group("options of the methods")
    for name, defaults in owners.items():
        default = next(iter(defaults.values()))
        notes = [] if len(defaults) == len(methods) else [f"for {', '.join(defaults)}"]
        if type(default) in (int, float, str) and all(other == default for other in defaults.values()):
            notes.append(f"default {default:g}" if isinstance(default, float) else f"default {default}")
        meaning = " ".join(filter(None, [_MEANINGS.get(name), f"({'; '.join(notes)})" if notes else None]))
        add_option(group, name, meaning, switch=isinstance(default, bool) or name == "progress")


def add_option(parser: Any, name: str, meaning: str | None = None, *, switch: bool = False) -> None:
    """The flag of one option, for :func:`given_options` to collect."""
    valued = {"type": partial(option_value, name=name), "metavar": "X"}
    kind = {"action": argparse.BooleanOptionalAction} if switch else valued
    flag = "--" + name.replace("_", "-")
    parser.add_argument(
        flag, dest=f"option:{name}", default=argparse.SUPPRESS, help=meaning or _MEANINGS.get(name), **kind
    )


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options given as flags. ``progress`` is on where stderr is a terminal."""
    given = {key.removeprefix("option:"): value for key, value in vars(arguments).items() if key.startswith("option:")}
    return {"progress": sys.stderr.isatty()} | given
