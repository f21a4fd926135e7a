"""Independent jobs on this machine's cores, where the caller has given no executor.

Most of a small solve is Python, so threads would gain little. Jobs run in the calling process until they have taken
long enough to repay starting some processes. Those are loky's, which do not import the caller's script, and they end
when idle. A job must give the same answer wherever it runs.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ttz.core.budget import available_cores

Key = TypeVar("Key")

_DEFAULT_PROCESSES = 4
"""The most processes unless ``threads`` asks for more. Each may use the whole ``memory_limit``."""
_START_AFTER = 1.0
"""Seconds of jobs after which the processes are started: about what it takes one to import ttz."""
_TRIAL, _LONG_BATCH = 0.2, 4.0
"""Or after the first of these, if the jobs so far forecast more than the second."""
_SHORTEST_JOB = 0.005
"""Seconds. Sending a shorter job costs a large share of running it."""
_IDLE_SECONDS = 60
_JOBS_PER_PROCESS = 8
"""Jobs sent ahead. Answers come back in order, so more of them keep the processes busy behind a long job."""


def process_count(threads: int | None, memory_is_limited: bool) -> int:
    """How many processes a batch may use. A ``memory_limit`` from the caller is not multiplied without being asked."""
    if multiprocessing.parent_process() is not None:  # the caller is a worker, and shares the cores already
        return 1
    return min(threads or (1 if memory_is_limited else _DEFAULT_PROCESSES), available_cores())


def run_on_cores(
    jobs: Iterable[tuple[Key, Callable[[], Any], bool]],
    processes: int,
    in_flight: int,
    seconds_each: float = 0.0,
    count: int = 0,
) -> Generator[tuple[Key, Any], None, None]:
    """For each (key, job, whether it may be sent to another process), the key and the job's value, in order.

    ``seconds_each`` is a forecast, until jobs have been timed, and ``count`` is their number if that is known. A job
    that fails in another process, or on the way, is run again here, where it may raise.
    """
    if processes == 1:
        yield from ((key, job()) for key, job, _ in jobs)
        return
    window = min(in_flight, _JOBS_PER_PROCESS * processes)
    sent: deque[tuple[Key, Callable[[], Any], Future]] = deque()
    spent, timed = 0.0, 0

    def collect(leave: int) -> Generator[tuple[Key, Any], None, None]:
        while len(sent) > leave or (sent and sent[0][2].done()):
            failed = sent[0][2].exception() is not None
            key, job, future = sent.popleft()
            yield key, job() if failed else future.result()

    try:
        for key, job, portable in jobs:
            pool = _pool_of(os.getpid(), os.stat(os.curdir).st_ino, processes)
            if portable and seconds_each >= _SHORTEST_JOB and (future := pool.submit(job)) is not None:
                sent.append((key, job, future))
                yield from collect(window - 1)
                continue
            yield from collect(0)
            start = time.perf_counter()
            value = job()
            seconds = time.perf_counter() - start
            spent, timed = spent + seconds, timed + 1
            seconds_each = spent / timed
            if portable and seconds >= _SHORTEST_JOB:
                pool.count(seconds, seconds_each * max(count - timed, 0))
            yield key, value
        yield from collect(0)
    except Exception:  # the caller's iterable has failed: hand over the work already paid for
        yield from collect(0)
        raise
    finally:
        if not all(future.done() for _, _, future in sent):  # Ctrl-C, or the caller has left its loop
            pool.stop()


class _Pool:
    """Processes that start in the background once enough work has been counted, and take jobs when one is ready."""

    def __init__(self, size: int) -> None:
        self._size, self._lock, self._counted = size, threading.Lock(), 0.0
        self._executor: Any = None
        self._greeting: Future = Future()
        self._last_use = 0.0

    def count(self, seconds: float, to_come: float) -> None:
        """Note the time of a job that could have been sent. Where processes cannot be started, no job is."""
        with self._lock:
            self._counted += seconds
            if self._executor is None and self._counted > (_TRIAL if to_come > _LONG_BATCH else _START_AFTER):
                from loky import ProcessPoolExecutor

                self._counted, self._last_use = 0.0, time.monotonic()
                with suppress(OSError, NotImplementedError):
                    self._executor = ProcessPoolExecutor(
                        self._size, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),)
                    )
                    self._greeting = self._executor.submit(int)

    def submit(self, job: Callable[[], Any]) -> Future | None:
        """The job's future, or None if no process is ready."""
        with self._lock:
            if self._executor is None or not self._greeting.done():
                return None
            idle, self._last_use = time.monotonic() - self._last_use, time.monotonic()
            try:
                if idle < _IDLE_SECONDS:
                    return self._executor.submit(job)
                self._greeting = self._executor.submit(int)  # the processes may have ended, and this restarts them
            except BrokenExecutor:
                self._executor = None
            return None

    def stop(self) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=True)


@cache
def _pool_of(process: int, folder: int, size: int) -> _Pool:
    """A forked process must not use its parent's pool, and a job may read a relative path."""
    return _Pool(size)


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
