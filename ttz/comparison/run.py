"""Run the methods on the models."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ttz.api.batches import IN_FLIGHT, Model, Source, failure_text, load, run_jobs
from ttz.api.reading import applies_evidence, check_evidence, reading_limits
from ttz.comparison.arguments import Spec, named_models, read_entrants, read_seeds
from ttz.comparison.cells import Cell
from ttz.comparison.entrants import Entrant
from ttz.comparison.store import Run, Store, open_store
from ttz.comparison.table import Comparison
from ttz.core.options import check_flag
from ttz.core.progress import DELAY, watched
from ttz.core.result import Result
from ttz.models.files import read_model
from ttz.models.files.beside import model_files
from ttz.models.files.storage import check_outputs
from ttz.models.mrf import MRF
from ttz.version import __version__
from ttz.worker_pool import check_executor

DEFAULT_METHODS = ("tt", "wmb", "mean_field", "bp")


class ComparisonInterrupted(KeyboardInterrupt):
    """Ctrl-C during :func:`compare`. ``comparison`` holds the cells finished so far."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison)
        self.comparison = comparison

    def __str__(self) -> str:
        return f"after {len(self.comparison.cells)} cells"


def compare(
    models: Source | Iterable[Source] | Mapping[Any, Source],
    methods: Spec | Iterable[Spec] | Mapping[str, Any] = DEFAULT_METHODS,
    *,
    evidence: bool | None = None,
    certifier: Spec | None = "auto",
    seeds: int | Iterable[int] | None = None,
    output: str | os.PathLike | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Run each method on each model, and judge its value against the model's certified interval.

    That interval is the intersection of all the bounds that ttz's own methods proved in the comparison. A method that
    fails on a model, or a model that cannot be read, leaves marked cells and stops nothing.

    Parameters
    ----------
    models : iterable or mapping
        Models, paths, or functions without arguments that build a model. A mapping gives them names; otherwise a
        path is its own name and the others go by their positions.
    methods : iterable or mapping
        Names, functions, or pairs such as ``("tt", {"max_rank": 8})``. A function takes a model, and gives a number or
        an object with some of ``log_z``, ``lower`` and ``upper``. A mapping gives the methods labels, and may also
        hold results computed elsewhere: ``{"paper": {model's name: answer}}``.
    evidence : bool, optional
        True applies to each file the evidence file beside it, where it has one. False applies none. The default
        applies none, and warns of each such file.
    certifier : str or pair, optional
        One more method, run for its bounds. None leaves it out.
    seeds : int or list of int, optional
        Repeat each random method and each function with these seeds, or with so many, and give the mean and spread.
        A function gets the seed through a parameter ``seed`` (an integer) or ``rng`` (a NumPy generator).
    output : path, optional
        A CSV file that gets each result as soon as it is known. Results already there for the same model, method
        and options are taken over, so the same call resumes an interrupted run. Those of a function are taken over
        only if it has an attribute ``ttz_version``, and that is unchanged.
    executor, progress
        As for :func:`ttz.batch`.
    **options
        Each goes to all of ttz's methods that know it. The certifier gets only ``tol``, the seed and the limits.

    Raises
    ------
    BlockingIOError
        If another run is using ``output``.

    Examples
    --------
    >>> from ttz.models import torus
    >>> table = compare({"3 x 3": torus(3, beta=0.2)}, {"bp": "bp", "mine": lambda model: 0.7 * model.n_variables})
    >>> table["3 x 3", "mine"].error_text
    '-0.37'
    """
    from tqdm import tqdm

    check_evidence(evidence)
    check_executor(executor)
    if progress is not None:
        check_flag("progress", progress)
    given = named_models(models)
    if output is not None:
        paths = [source for source in given.values() if isinstance(source, str | os.PathLike)]
        check_outputs({"the output": output}, model_files(paths))
    sources = {name: _readable(source, evidence, options) for name, source in given.items()}
    entrants, certifying = read_entrants(
        methods, certifier, options, read_seeds(seeds), list(sources), stored=output is not None
    )
    total = sum(len(entrant.trials(name, None)) for name in sources for entrant in entrants.values())
    shown, delay = (watched(), DELAY) if progress is None else (progress, 0.0)
    with (
        nullcontext() if output is None else open_store(output) as store,
        tqdm(total=total, unit="run", leave=False, disable=not shown, delay=delay) as bar,
    ):
        tally = _Tally(store, bar.update, certifying)
        try:
            with closing(run_jobs(tally.jobs(sources, entrants), executor, IN_FLIGHT)) as outcomes:
                for outcome in outcomes:
                    tally.finish(outcome.key, outcome.result or outcome.error or "")
        except KeyboardInterrupt:
            raise ComparisonInterrupted(tally.tabulate()) from None
        return tally.tabulate()


class _Ticket(NamedTuple):
    """A run, and its place in the table."""

    place: int
    run: Run
    seed: int | None


class _Tally:
    """The runs that are finished, whether found in the store or computed."""

    def __init__(self, store: Store | None, on_finish: Callable[[], Any], certifier: str | None) -> None:
        self._store, self._on_finish, self._certifier = store, on_finish, certifier
        self._done: dict[int, tuple[Run, Cell]] = {}

    def jobs(self, sources: dict[str, Source], entrants: dict[str, Entrant]) -> Iterator[tuple[_Ticket, Any]]:
        """The runs that need computing. The others are finished on the way."""
        place = 0
        for name, source in sources.items():
            model, failure = _try_load(source)
            digest = "" if model is None or self._store is None else _digest(model)
            for label, entrant in entrants.items():
                for options, work, seed in entrant.trials(name, model):
                    run = {"model": name, "digest": digest, "method": label, "options": options, "ttz": __version__}
                    ticket = _Ticket(place := place + 1, run, seed)
                    if not callable(work):
                        self.finish(ticket, work)
                    elif model is None:
                        self.finish(ticket, failure or "")
                    elif self._store is not None and (result := self._store.find(run)) is not None:
                        self.finish(ticket, result)
                    else:
                        yield ticket, work(model)

    def finish(self, ticket: _Ticket, answer: Result | str) -> None:
        result, failure = (None, answer) if isinstance(answer, str) else (answer, None)
        cell = Cell(ticket.run["model"], ticket.run["method"], result, failure, seed=ticket.seed)
        self._done[ticket.place] = ticket.run, cell
        if self._store is not None:
            self._store.add(ticket.run, cell)
        self._on_finish()

    def tabulate(self) -> Comparison:
        finished = [self._done[place] for place in sorted(self._done)]
        comparison = Comparison((cell for _, cell in finished), self._certifier)
        if self._store is not None:
            judged = (one for cell in comparison.cells for one in cell.runs or [cell])
            self._store.save(zip((run for run, _ in finished), judged, strict=True))
        return comparison


def _readable(source: Source, evidence: bool | None, options: Mapping[str, Any]) -> Source:
    """A path as the function that reads it, with its evidence and within the limits. Other sources as they are."""
    if not isinstance(source, str | os.PathLike):
        return source
    return partial(read_model, source, applies_evidence(source, evidence), **reading_limits(options))


def _try_load(source: Source) -> tuple[Model | None, str | None]:
    try:
        return load(source), None
    except Exception as error:
        return None, failure_text(error)


def _digest(model: Model) -> str:
    """A hash of all the numbers that decide the model's Z."""
    if isinstance(model, MRF):
        parts: list[Any] = [model.cardinalities, model.log, model.log_error, sorted(model.evidence.items())]
        parts += [array for group in model.groups for array in (group.scopes, group.tables, group.index)]
    else:
        parts = [model.h, model.lam, repr(model.values)]
        parts += [array for group in model.products for array in (group.scopes, group.coefficients)]
    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, parts):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return f"sha256:{digest.hexdigest()[:32]}"
