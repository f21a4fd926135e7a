"""The ``ttz`` command."""

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ttz.cli import compare, info, logz, marginals
from ttz.cli import map as best_state
from ttz.cli.arguments import Parser, say
from ttz.core.budget import BudgetError
from ttz.core.options import OptionError
from ttz.version import __version__

BAD_INPUT, OVER_BUDGET, INTERRUPTED, CLOSED_PIPE = 1, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Bad input is one line on stderr."""
    if argv is None:  # the process is ours, and collecting the imported modules would take a quarter of a short run
        gc.freeze()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not cost a result
    try:
        with _termination_interrupts():
            arguments = build_parser().parse_args(argv)
            status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains of it again at exit
        return CLOSED_PIPE
    except BudgetError as error:
        say(str(error))
        return OVER_BUDGET
    except MemoryError:
        say("out of memory: give a lower --memory-limit")
        return OVER_BUDGET
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return BAD_INPUT
    except (ValueError, OptionError, ImportError) as error:
        say(str(error))
        return BAD_INPUT


@contextmanager
def _termination_interrupts() -> Iterator[None]:
    """Within the block SIGTERM acts as Ctrl-C does: workers stop, drafts go, and the results so far are printed."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def build_parser() -> Parser:
    """The parser of all the commands."""
    parser = Parser(prog="ttz", description="Proved intervals around ln Z of a Markov random field.")
    parser.add_argument("--version", action="version", version=f"ttz {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {"logz": logz, "info": info, "marginals": marginals, "map": best_state, "compare": compare}
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
