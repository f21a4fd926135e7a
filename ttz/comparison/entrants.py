"""The three kinds of method in a comparison: one of ttz's, a user's function, and results computed elsewhere."""

import hashlib
import inspect
import json
import math
import pickle
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ttz.api.batches import Job, Model, failure_text, job_options
from ttz.api.methods import get_method
from ttz.core.blas import blas_threads
from ttz.core.claims import field_of, read_claim, real_number
from ttz.core.result import Result, plain

RANDOM_METHODS = ("ais", "smc", "mean_field", "tap", "adaptive_tap", "n_vicinity")
"""The methods whose estimate depends on the seed, by sampling or by random starting points."""


class Trial(NamedTuple):
    """One run. ``options`` spells out all that can change its result, apart from the model.

    ``work`` makes the job for a model. Where there is nothing to run, it is the result, or the failure as text.
    """

    options: str
    work: Callable[[Model], Callable[[], Result | str]] | Result | str
    seed: int | None = None


class Entrant(Protocol):
    def trials(self, name: str, model: Model | None) -> list[Trial]:
        """The runs on the model of that name, which is None if it could not be read."""


class OwnMethod:
    """A method of ttz, run once for each of ``seeds`` if there are any."""

    def __init__(self, method: str, options: dict[str, Any], seeds: Sequence[int | None]) -> None:
        self._trials = []
        for seed in seeds or [None]:
            given = job_options(method, {"progress": False} | options | ({} if seed is None else {"rng": seed}))
            values = vars(get_method(method).parse(given))
            deciding = {key: _canonical(value) for key, value in values.items() if key not in ("progress", "executor")}
            text = _text({"method": method} | deciding)
            self._trials.append(Trial(text, partial(Job, method=method, options=given), seed))

    def trials(self, name: str, model: Model | None) -> list[Trial]:
        return self._trials


class UserFunction:
    """``function(model, **keywords)``. It gets a seed if it has a parameter ``seed`` or ``rng``.

    Its version and arguments are read once, before any run can change its state, and only if results are ``stored``.
    """

    def __init__(
        self,
        function: Callable,
        keywords: dict[str, Any],
        seeds: Sequence[int | None],
        shared: dict[str, Any],
        stored: bool,
    ) -> None:
        parameters = _parameters(function)
        fixed = keywords.keys() | (function.keywords.keys() if isinstance(function, partial) else set())
        takers = [name for name in ("seed", "rng") if name in parameters]
        if fixed & {"seed", "rng"}:
            seeds, takers = [], []
        elif not seeds and "rng" not in shared:
            takers = [name for name in takers if parameters[name].default is inspect.Parameter.empty]
        threads, single = shared.get("threads", 1), shared.get("rng", 0) if takers else None
        self._identity = {"method": "function", "name": function_name(function), "threads": threads}
        self._identity |= _version(function, keywords) if stored else {}
        self._calls = {
            seed: partial(FunctionCall, function, keywords, tuple(takers), single if seed is None else seed, threads)
            for seed in seeds or [None]
        }
        self._single = single

    def trials(self, name: str, model: Model | None) -> list[Trial]:
        identity = self._identity
        labels = getattr(model, "names", None), getattr(model, "state_labels", None)
        if labels != (None, None):  # the model's digest leaves them out, but a function can read them
            identity = identity | {"labels": hashlib.sha256(ascii(labels).encode()).hexdigest()[:32]}
        return [
            Trial(_text(identity | {"rng": self._single if seed is None else seed}), call, seed)
            for seed, call in self._calls.items()
        ]


@dataclass(frozen=True)
class FunctionCall:
    """One call of a user's function, ready to travel to a worker. The parameters in ``takers`` get the seed."""

    function: Callable
    keywords: dict[str, Any]
    takers: tuple[str, ...]
    seed: int | None
    threads: int | None
    model: Model

    def __call__(self) -> Result | str:
        seeded = {name: np.random.default_rng(self.seed) if name == "rng" else self.seed for name in self.takers}
        try:
            with blas_threads(self.threads):
                start = time.perf_counter()
                answer = self.function(self.model, **self.keywords, **seeded)
                return claimed_result(answer, "function", time.perf_counter() - start)
        except (Exception, SystemExit) as error:
            return failure_text(error)


class GivenColumn:
    """Answers by the names of the models. A list of answers for one model counts as runs with different seeds."""

    def __init__(self, label: str, answers: Mapping[str, Any]) -> None:
        self._trials: dict[str, list[Trial]] = {}
        for name, answer in answers.items():
            several = isinstance(answer, list) or (isinstance(answer, np.ndarray) and answer.ndim == 1)
            try:
                runs = enumerate(answer) if several else [(None, answer)]
                self._trials[name] = [_given(one, seed) for seed, one in runs]
            except (TypeError, ValueError) as error:
                raise type(error)(f"the results of {label!r}, for the model {name!r}: {error}") from None

    def trials(self, name: str, model: Model | None) -> list[Trial]:
        return self._trials.get(name) or [_given(None, None)]


def claimed_result(answer: Any, kind: str, seconds: float) -> Result:
    """Someone else's answer as a result that proves nothing. Its bounds go into ``details``."""
    log_z, lower, upper = read_claim(answer)
    if log_z is None:
        ends = [end for end in (lower, upper) if math.isfinite(end)]
        if not ends and upper > -math.inf:
            raise ValueError("the answer has no value and no finite bound")
        log_z = sum(end / len(ends) for end in ends) if ends else upper
    if log_z == math.inf:
        raise ValueError("log_z is inf")
    converged = field_of(answer, "converged")
    details = {"claimed_lower": lower, "claimed_upper": upper}
    return Result(
        log_z, -math.inf, math.inf, math.inf, converged is None or bool(converged), kind, seconds, details=details
    )


def function_name(function: Callable) -> str:
    """What to call a function that has no label."""
    if isinstance(function, partial):
        return function_name(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _given(answer: Any, seed: int | None) -> Trial:
    if isinstance(answer, Mapping):
        answer = {key: value for key, value in answer.items() if not _is_blank(value)}
    if _is_blank(answer) or (isinstance(answer, Mapping) and not answer):
        return Trial(_text({"method": "given", "rng": seed}), "no result was given", seed)
    seconds = field_of(answer, "seconds")
    result = claimed_result(answer, "given", math.nan if seconds is None else real_number(seconds, "seconds"))
    return Trial(_text({"method": "given", "rng": seed, "log_z": result.log_z} | result.details), result, seed)


def _is_blank(value: Any) -> bool:
    return value is None or value is np.ma.masked or (isinstance(value, float | np.floating) and math.isnan(value))


def _version(function: Callable, keywords: dict[str, Any]) -> dict[str, str]:
    """The function's ``ttz_version`` with a hash of its arguments; or else a word that no later run will match.

    What a function computes may depend on any file, so only its author can say that it has not changed.
    """
    version = getattr(function, "ttz_version", None)
    arguments: list[Any] = [sorted(keywords.items())]
    while isinstance(function, partial):
        arguments.append((function.args, sorted(function.keywords.items())))
        function = function.func
        version = getattr(function, "ttz_version", None) if version is None else version
    if version is None:
        return {"run": uuid.uuid4().hex, "never_reused": "it has no ttz_version"}
    try:
        digest = hashlib.sha256(pickle.dumps((version, arguments), protocol=5)).hexdigest()[:32]
    except Exception:  # pickle passes on whatever an object's own methods raise
        return {"run": uuid.uuid4().hex, "never_reused": "its arguments cannot be pickled"}
    return {"ttz_version": str(version), "arguments": digest}


def _parameters(function: Callable) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled functions may have no signature
        return {}


def _text(deciding: dict[str, Any]) -> str:
    return json.dumps(plain(deciding), sort_keys=True, default=repr)


def _canonical(value: Any) -> Any:
    """Spell 2 and 2.0 alike."""
    value = plain(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
