"""The counter in a process of its own, which is paused between runs and killed if it takes too much memory."""

import json
import math
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import psutil

from ttz.core.budget import Budget
from ttz.engines.ganak import worker

_POLL = 0.01


class CounterProcess:
    """``log_count`` is None until the process has ended, and NaN if it gave no count. ``memory`` is in bytes.

    If ttz is killed, the pipe to the process closes, which ends it. It has a process group of its own, so that the
    system ends or resumes it if it was paused then.
    """

    def __init__(self, **formula: Any) -> None:
        self.log_count: float | None = None
        self.memory = 0.0
        with ExitStack() as cleanup:
            self._output = cleanup.enter_context(tempfile.TemporaryFile())
            command, hidden = [sys.executable, "-P", worker.__file__], subprocess.DEVNULL
            process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=self._output, stderr=hidden, process_group=0)
            cleanup.callback(_end, process)
            with suppress(BrokenPipeError):  # it has failed, and so gives no count
                process.stdin.write(f"{json.dumps(formula)}\n".encode())
                process.stdin.flush()
            self.close = weakref.finalize(self, cleanup.pop_all().close)
        self._process, self._seconds = process, 0.0

    def run(self, seconds: float, budget: Budget) -> None:
        """Let it work for so many more CPU seconds, or until the budget ends, and spend what it has used."""
        process, until = self._process, self._seconds + seconds
        try:
            with suppress(psutil.NoSuchProcess):  # it has ended between two looks
                process.resume()
                while process.poll() is None and self._seconds < until and not budget.exhausted:
                    time.sleep(_POLL)
                    used, self.memory = sum(process.cpu_times()[:2]), process.memory_info().rss
                    budget.spend(used - self._seconds)
                    self._seconds = used
                    if self.memory > budget.memory:
                        _end(process)
                process.suspend()
        except BaseException:
            self.close()
            raise
        if process.poll() is not None:
            self._output.seek(0)
            self.log_count = float(self._output.read().split()[-1]) if process.returncode == 0 else math.nan
            self.memory = 0.0
            self.close()


def _end(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        process.kill()
    process.wait()
    with suppress(BrokenPipeError):
        process.stdin.close()
