"""Prepared plans: one graph, many tables."""

import pickle
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from types import MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

from ttz.api.batches import with_seed
from ttz.api.cores import process_count
from ttz.api.graphs import open_graph
from ttz.api.inference import Marginals, as_tables, find_marginals, marginal_method
from ttz.api.members import LogPartitions, raise_if_all_failed, solve_members
from ttz.api.methods import METHODS, get_method
from ttz.api.solve import solve_model
from ttz.api.structure import EntryMap, TableRows, check_same_structure, with_evidence_as_zeros
from ttz.core.budget import open_budget
from ttz.core.errstate import default_errstate
from ttz.core.options import IntervalOptions, check_flag
from ttz.core.result import Result
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP
from ttz.engines.solver import Solver, through_solver
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel
from ttz.worker_pool import check_executor

__all__ = ["LogPartitions", "Plan", "prepare"]

_LIVING: "WeakValueDictionary[str, Plan]" = WeakValueDictionary()


class _Cache:
    """The orders and layouts that a plan's calls have found. Whoever uses or pickles them has them alone.

    A second thread that comes meanwhile starts from nothing, and what it finds is kept too.
    """

    def __init__(self, pickled: bytes | None = None) -> None:
        self._idle: list[dict[Any, Any]] = [] if pickled is None else [pickle.loads(pickled)]

    @contextmanager
    def borrowed(self) -> Iterator[dict[Any, Any]]:
        try:
            plans = self._idle.pop()
        except IndexError:
            plans = {}
        try:
            yield plans
        finally:
            if plans:
                self._idle.append(plans)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.borrowed() as plans:
            return _Cache, (pickle.dumps(plans),)


class Plan:
    """What :func:`ttz.prepare` has found out about one structure. It only steers, so any tables get a true interval.

    Each call takes options of the method, which replace the plan's own for that call. A plan can be pickled for a
    worker with the same version of ttz, and leaves its executor behind.

    Attributes
    ----------
    model : MRF
        The model that was prepared, as tables.
    method : str
    options : mapping
        The options that :func:`ttz.prepare` was given.
    key : str
        Names this object in a graph that PyTorch has traced.
    tol : float or None
        The width that the plan aims at; None if the method proves no interval.
    steady : bool
        False at the start. If set, ``auto`` keeps the engine that it has fallen back on for marginals, so that an
        optimiser follows one objective.
    """

    def __init__(self, model: MRF | SpinModel, method: str, options: dict[str, Any]) -> None:
        self._entries, self.method, self._given = EntryMap(as_tables(model)), method, model
        self._executor: Executor | None = None
        self._options: dict[str, Any] = {}
        self._options, self._executor = self._settings(options)
        self._cache, self.steady = _Cache(), False
        parsed = get_method(method).parse(self._options)
        self.tol = parsed.tol if isinstance(parsed, IntervalOptions) else None
        with (
            self._cache.borrowed() as plans,
            open_budget(parsed, model.n_variables) as budget,
            open_graph(self.model, budget, plans) as (_, graph),
        ):
            direct = Solver(get_method(method), parsed, budget).direct_plans(graph)
        # Further evidence can cost less as zeros in this contraction than planning a smaller one would.
        self._absorbs_evidence = direct is not None and direct.single.work <= 2 * SECONDS_TO_PLAN_STEP * len(
            direct.single.steps
        )
        self._register()

    @property
    def model(self) -> MRF:
        return self._entries.model

    @property
    def options(self) -> Mapping[str, Any]:
        return MappingProxyType(self._options)

    def __repr__(self) -> str:
        return f"Plan({self.model!r}, method={self.method!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_executor": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._register()

    def _register(self) -> None:
        self.key = uuid.uuid4().hex
        _LIVING[self.key] = self

    @default_errstate()
    def partition_function(self, other: MRF | SpinModel | None = None, **options: Any) -> Result:
        """As :func:`ttz.partition_function`, for a model with the plan's structure; by default the prepared one.

        Raises
        ------
        ValueError
            If ``other`` has another structure. The message names a difference.
        """
        other = self._given if other is None else other
        tables = self._checked(other)
        if self._absorbs_evidence and tables.evidence.keys() > self.model.evidence.keys():
            tables = with_evidence_as_zeros(tables, self.model.evidence) or tables
        model = other if get_method(self.method).solve_spins and isinstance(other, SpinModel) else tables
        method = through_solver(get_method(self.method), self.steady)
        with self._cache.borrowed() as plans:
            return solve_model(model, method, self._single_settings(options), plans)

    @default_errstate()
    def marginals(self, other: MRF | SpinModel | None = None, **options: Any) -> Marginals:
        """As :func:`ttz.marginals`, for a model with the plan's scopes and state counts."""
        other = self._given if other is None else other
        tables = self._checked(other)
        model = other if marginal_method(self.method).spin_marginals else tables
        method = through_solver(get_method(self.method), self.steady)
        with self._cache.borrowed() as plans:
            return find_marginals(model, method, self._single_settings(options), plans)

    @default_errstate()
    def log_z(self, log_tables: Any, gradient: bool = False, **options: Any) -> LogPartitions:
        """ln Z of the plan's model with other tables, or with each of a batch of tables.

        Parameters
        ----------
        log_tables : list of arrays
            Log weights, with ``-inf`` for a zero. There is one array for each of ``model.groups``, shaped like its
            ``tables`` or with one more leading axis for a batch. One without that axis serves all members. The
            model's evidence applies.
        gradient : bool
            Also find the derivative of ln Z in each entry, for each member.
        **options
            ``effort`` is for each member, and ``time_limit`` for the call. ``memory_limit`` holds for the call or for
            each worker of the ``executor``, beside the arrays given and returned.

        Returns
        -------
        LogPartitions
            In a batch, a member that cannot be solved is listed in ``errors`` and spoils no other. Without a batch
            axis, the error is raised.

        Examples
        --------
        >>> import numpy as np
        >>> plan = prepare(MRF([2], [((0,), [1, 1])]))
        >>> found = plan.log_z([np.log([[[1, 3]], [[2, 2]]])], gradient=True)
        >>> np.exp(found.log_z).round(9), found.gradient[0][:, 0].round(9).tolist()
        (array([4., 4.]), [[0.25, 0.75], [0.5, 0.5]])
        """
        method = get_method(self.method)
        check_flag("gradient", gradient)
        if gradient and method.marginals is None:
            choices = ", ".join(name for name in METHODS if get_method(name).marginals)
            raise ValueError(f"method {self.method!r} gives no gradient. Choose from {choices}.")
        rows, (settings, executor) = TableRows(self.model, log_tables), self._settings(options)
        parsed = method.parse(settings if rows.batched else self._single_settings(options))
        processes = process_count(parsed.threads, "memory_limit" in settings)
        with (
            self._cache.borrowed() as plans,
            open_budget(replace(parsed, progress=False), self.model.n_variables) as budget,
        ):
            solver = Solver(method, parsed, budget, steady=self.steady, processes=processes)
            found = solve_members(solver, self._entries, plans, rows, bool(gradient), executor)
        raise_if_all_failed(found)
        return found

    def _checked(self, other: MRF | SpinModel) -> MRF:
        tables = as_tables(other)
        check_same_structure(self.model, tables)
        return tables

    def _settings(self, options: dict[str, Any]) -> tuple[dict[str, Any], Executor | None]:
        """The method's options for a call, and its executor. A generator gives one seed, for all members."""
        settings = self._options | options
        if "effort" in options and "time_limit" not in options:
            settings.pop("time_limit", None)
        executor = settings.pop("executor", self._executor)
        check_executor(executor)
        return with_seed(settings), executor

    def _single_settings(self, options: dict[str, Any]) -> dict[str, Any]:
        """For one model the executor gets slices, if the method has those."""
        settings, executor = self._settings(options)
        return settings | ({"executor": executor} if "executor" in get_method(self.method).option_names else {})


def plan_with_key(key: str) -> Plan:
    """The plan whose :attr:`Plan.key` this is."""
    if (plan := _LIVING.get(key)) is None:
        raise RuntimeError(
            "this graph was traced with a ttz plan that no longer exists, or in another process. "
            "Keep a reference to the plan, or trace the function again."
        )
    return plan


@default_errstate()
def prepare(model: MRF | SpinModel, method: str = "auto", **options: Any) -> Plan:
    """Find orders and layouts once, for all models with the scopes and state counts of this one.

    Parameters
    ----------
    model : MRF or finite SpinModel
    method, **options
        As for :func:`ttz.partition_function`; they hold for each of the plan's calls. With any method, ``executor``
        gets the members of a batch.

    Examples
    --------
    >>> from ttz.models import grid
    >>> plan = prepare(grid(4))
    >>> plan.partition_function(grid(4, beta=0.3).with_evidence({0: 1})).width < 1e-9
    True
    >>> plan.partition_function(grid(5))
    Traceback (most recent call last):
    ValueError: the model does not fit the plan: it has 25 variables, and the plan has 16. Prepare another plan.
    """
    return Plan(model, method, options)
