"""Many models, on any executor."""

import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from ttz.api.cores import process_count, run_on_cores
from ttz.api.methods import get_method
from ttz.api.reading import applies_evidence, check_evidence, read_within
from ttz.api.solve import solve_model
from ttz.core.display import Displayed
from ttz.core.options import check_count, check_flag
from ttz.core.result import Result
from ttz.models.files import read_model
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel
from ttz.worker_pool import check_executor

Model = MRF | SpinModel
Source = Model | str | os.PathLike | Callable[[], Model]
"""A model, the path of its file, or a function without arguments that builds it."""

IN_FLIGHT = 256


@dataclass(frozen=True)
class Outcome(Displayed):
    """What became of one model: its ``result``, or else the ``error`` as text.

    ``key`` is the model's position among those given, or its key if they came in a mapping.
    """

    key: Any
    result: Result | None = None
    error: str | None = None


@dataclass(frozen=True)
class Job:
    """One call of :func:`ttz.partition_function`, ready to travel to a worker."""

    source: Source
    method: str
    options: dict[str, Any]
    evidence: bool = False
    """Whether a file is read with the evidence beside it."""

    def __call__(self) -> Result:
        model: Model
        if isinstance(self.source, str | os.PathLike):
            model, settings = read_within(self.options, self.source, evidence=self.evidence)
        else:
            model, settings = load(self.source), self.options
        return solve_model(model, self.method, settings)


def batch(
    models: Iterable[Source] | Mapping[Any, Source],
    method: str = "auto",
    *,
    evidence: bool | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    in_flight: int = IN_FLIGHT,
    **options: Any,
) -> Iterator[Outcome]:
    """Find ln Z of many models, and yield each outcome as soon as it is known.

    Parameters
    ----------
    models : iterable or mapping
        Models, paths of model files, or functions without arguments that build a model. The worker reads or builds
        it. An iterable is consumed only as workers need it.
    method, **options
        As for :func:`ttz.partition_function`, except that ``threads`` is 1 by default. Every model gets the same
        seed, so the numbers do not depend on the executor or on the order of completion.
    evidence : bool, optional
        True applies to each file the evidence file beside it, where it has one. False applies none. The default
        applies none, and warns of each such file.
    executor : concurrent.futures.Executor, optional
        Where the work runs. It is left open. By default the outcomes come in the order given, and a long batch of
        models or files is spread over a few processes, unless ``threads`` or ``memory_limit`` is given.
    progress : bool
        Show a bar that counts models.
    in_flight : int
        The most models submitted and not yet yielded. Keep it above the number of workers.

    Yields
    ------
    Outcome
        One for each model, in order of completion. A model that fails has an ``error`` and stops nothing.

    Examples
    --------
    >>> for outcome in batch({"coin": MRF([2]), "typo": 7}):
    ...     print(outcome.key, outcome.error or round(outcome.result.log_z, 4))
    coin 0.6931
    typo TypeError: expected a model, a path or a function that builds a model, not int
    """
    if isinstance(models, str | bytes) or not isinstance(models, Iterable):
        raise TypeError(f"models must be a list, another iterable or a dict, not {type(models).__name__}")
    check_evidence(evidence)
    check_executor(executor)
    check_flag("progress", progress)
    check_count("in_flight", in_flight)
    settings = job_options(method, options)
    keyed = models.items() if isinstance(models, Mapping) else enumerate(models)
    jobs = ((key, Job(source, method, settings, applies_evidence(source, evidence))) for key, source in keyed)
    count = len(models) if isinstance(models, Sized) else 0
    if executor is None and "threads" not in options:
        errands = ((key, _Errand(job), _is_portable(job.source)) for key, job in jobs)
        processes = process_count(None, "memory_limit" in options)
        outcomes = (_outcome(key, answer) for key, answer in run_on_cores(errands, processes, in_flight, count=count))
    else:
        outcomes = run_jobs(jobs, executor, in_flight)
    if not progress:
        return outcomes
    from tqdm import tqdm

    return iter(tqdm(outcomes, total=count or None, unit="model"))


def _is_portable(source: Source) -> bool:
    """Whether another process would get the same model. A function may not, nor a path such as /dev/stdin."""
    if isinstance(source, str | os.PathLike):
        return os.path.isfile(source) and not os.path.abspath(os.fsdecode(source)).startswith(("/dev/", "/proc/"))
    return isinstance(source, Model)


def job_options(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked options that give the same numbers wherever they run: one thread, and a seed for a generator."""
    settings = {"threads": 1, **options}
    get_method(method).parse(settings)
    return with_seed(settings)


def with_seed(options: dict[str, Any]) -> dict[str, Any]:
    """The options with one seed drawn in place of a generator, so that every run that gets them draws alike."""
    rng = options.get("rng")
    return options | {"rng": int(rng.integers(2**63))} if isinstance(rng, np.random.Generator) else options


def load(source: Source) -> Model:
    """The model that ``source`` stands for."""
    if isinstance(source, str | os.PathLike):
        return read_model(source)
    model = source() if callable(source) else source
    if not isinstance(model, MRF | SpinModel):
        raise TypeError(f"expected a model, a path or a function that builds a model, not {type(model).__name__}")
    return model


def failure_text(error: BaseException) -> str:
    """The kind of an error and its message."""
    return f"{type(error).__name__}: {error}"


def run_jobs(
    jobs: Iterable[tuple[Any, Callable[[], Any]]], executor: Executor | None, in_flight: int
) -> Generator[Outcome, None, None]:
    """The outcome of each (key, job) pair, in order of completion. Closing the iterator cancels what has not begun.

    A job fails alone if it raises, returns text, or cannot travel to its worker.
    """
    if executor is None:
        yield from (_outcome(key, _Errand(job)()) for key, job in jobs)
        return
    pending: dict[Future, Any] = {}
    finished: SimpleQueue[Future] = SimpleQueue()

    def collect(leave: int) -> Iterator[Outcome]:
        while len(pending) > leave or not finished.empty():
            future = finished.get()
            error = CancelledError("the executor cancelled the job") if future.cancelled() else future.exception()
            yield _outcome(pending.pop(future), future.result() if error is None else failure_text(error))

    try:
        for key, job in jobs:
            future = _submit(executor, job)
            pending[future] = key
            future.add_done_callback(finished.put)
            yield from collect(in_flight - 1)
        yield from collect(0)
    except Exception:  # the caller's iterable has failed: hand over the work already paid for
        yield from collect(0)
        raise
    finally:
        for future in pending:
            future.cancel()


def _submit(executor: Executor, job: Callable[[], Any]) -> Future:
    """The job's future, which has failed if the executor refused it. Raises if the executor has been closed."""
    try:
        if isinstance(executor, ProcessPoolExecutor):  # a job that its worker cannot unpickle would break the pool
            job = partial(_unpickle_and_run, pickle.dumps(job))
        return executor.submit(_Errand(job))
    except Exception as error:
        if not isinstance(error, BrokenExecutor):
            executor.submit(int).cancel()
        refused: Future = Future()
        refused.set_exception(error.__cause__ or error)
        return refused


class _Errand:
    """Gives a job's failure as text: an exception might not survive the way back, and an exit would end the worker."""

    __name__ = "ttz"  # what Dask calls the task

    def __init__(self, job: Callable[[], Any]) -> None:
        self.job = job

    def __call__(self) -> Any:
        try:
            return self.job()
        except (Exception, SystemExit) as error:
            return failure_text(error)


def _unpickle_and_run(job: bytes) -> Any:
    return pickle.loads(job)()


def _outcome(key: Any, answer: Any) -> Outcome:
    return Outcome(key, error=answer) if isinstance(answer, str) else Outcome(key, answer)
