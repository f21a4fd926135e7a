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

    It has a process group of its own, so that the system ends it if ttz is killed while it is paused.
    """

    def __init__(self, **formula: Any) -> None:
        self.log_count: float | None = None
        self.memory = 0.0
        cleanup = ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        self._output = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with tempfile.TemporaryFile("w+") as given:
            given.write(json.dumps(formula))
            given.seek(0)
            command, hidden = [sys.executable, "-P", worker.__file__], subprocess.DEVNULL
            process = psutil.Popen(command, stdin=given, stdout=self._output, stderr=hidden, process_group=0)
        cleanup.callback(_end, process)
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
