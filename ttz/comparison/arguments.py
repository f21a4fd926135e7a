"""Read the models, methods and seeds that :func:`ttz.compare` is given."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from ttz.api.batches import Source
from ttz.api.methods import get_method
from ttz.comparison.entrants import RANDOM_METHODS, Entrant, GivenColumn, OwnMethod, UserFunction, function_name
from ttz.core.arguments import in_given_order, is_integer, is_unordered, labelled_axes
from ttz.core.options import IntervalOptions, OptionError, Options, check_count

Spec = str | Callable | tuple[str | Callable, Mapping[str, Any]]
"""A method's name or a function, perhaps paired with its own options."""

_FOR_FUNCTIONS = ("rng", "threads")


def named_models(models: Any) -> dict[str, Source]:
    """The sources by name. Those in a set must be paths, since the others go by their positions."""
    if isinstance(models, Mapping) or labelled_axes(models):
        return distinct([(str(name), source) for name, source in models.items()], "model")
    if is_unordered(models) and all(isinstance(source, str | os.PathLike) for source in models):
        models = sorted(models, key=os.fspath)
    single = isinstance(models, str | bytes) or not isinstance(models, Iterable)
    listed = [models] if single else in_given_order(models, "models")
    pairs = [(os.fspath(s) if isinstance(s, str | os.PathLike) else str(i), s) for i, s in enumerate(listed)]
    return distinct(pairs, "model")


def read_seeds(seeds: Any) -> list[int]:
    """None, a number of seeds, or the seeds themselves."""
    if seeds is None:
        return []
    if isinstance(seeds, str | bytes) or not isinstance(seeds, Iterable):
        check_count("seeds, unless it lists them,", seeds)
        return list(range(int(seeds)))
    listed = list(seeds)
    if not listed or not all(is_integer(seed) and seed >= 0 for seed in listed) or len(set(listed)) < len(listed):
        raise OptionError(f"seeds must be a count, or a list of distinct integers of 0 or more, not {seeds!r}")
    return [int(seed) for seed in listed]


def read_entrants(
    methods: Any, certifier: Any, shared: dict[str, Any], seeds: list[int], models: Sequence[str], *, stored: bool
) -> tuple[dict[str, Entrant], str | None]:
    """The certifier, then the methods, by label; and the certifier's label, unless it is one of the methods.

    Each ``shared`` option goes to those that know it.
    """
    given = _labelled(methods)
    specs = {label: spec for label, method in given.items() if (spec := _split(method)) is not None}
    known = {
        label: set(get_method(method).option_names if isinstance(method, str) else _FOR_FUNCTIONS)
        for label, (method, _) in specs.items()
    }
    certifying = None
    if certifier is not None:
        spec = _split(certifier)
        if spec is None or not isinstance(spec[0], str):
            raise TypeError(f"the certifier must be one of ttz's own methods, or None, not {certifier!r}")
        if not any(_same(spec, other) for other in specs.values()):
            certifying = _label(*spec) + " (certifier)" * (_label(*spec) in given)
            given, specs[certifying] = distinct([(certifying, spec), *given.items()], "method"), spec
            known[certifying] = {option.name for option in fields(IntervalOptions)}
            known[certifying] &= set(get_method(spec[0]).option_names)
    accepted = set().union(*known.values())
    for option in shared.keys() - accepted:
        raise OptionError(f"none of the methods has the option {option!r}. They have {', '.join(sorted(accepted))}.")
    Options(**{name: shared[name] for name in _FOR_FUNCTIONS if name in shared})
    if isinstance(shared.get("rng"), np.random.Generator):
        shared = shared | {"rng": int(shared["rng"].integers(2**63))}

    def entrant(label: str) -> Entrant:
        if label not in specs:
            return GivenColumn(label, _by_model(label, given[label], models))
        method, own = specs[label]
        options = {key: value for key, value in shared.items() if key in known[label]}
        if not isinstance(method, str):
            return UserFunction(method, own, seeds, options, stored)
        repeated = method in RANDOM_METHODS and "rng" not in own and label != certifying
        return OwnMethod(method, options | own, seeds if repeated else [])

    return {label: entrant(label) for label in given}, certifying


def method_label(method: Any) -> str:
    """The label of a method that was given none."""
    spec = _split(method)
    if spec is None:
        raise TypeError(
            f"a method is a name, a function, or a pair such as ('tt', {{'max_rank': 8}}), not {method!r}. "
            "Results computed elsewhere need a label, as in {'paper': {'grid': 41.1}}."
        )
    return _label(*spec)


def _labelled(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping):
        return distinct([(str(label), method) for label, method in methods.items()], "method")
    listed = methods if _split(methods) is None else [methods]
    pairs = [(method_label(method), method) for method in listed]
    return distinct(sorted(pairs, key=lambda pair: pair[0]) if is_unordered(methods) else pairs, "method")


def _split(spec: Any) -> tuple[Any, dict[str, Any]] | None:
    """A name or function with its own options; None for anything else."""
    if isinstance(spec, str) or callable(spec):
        return spec, {}
    match spec:
        case [method, Mapping() as options] if isinstance(method, str) or callable(method):
            return method, dict(options)
    return None


def _same(spec: tuple[str, dict[str, Any]], other: tuple[Any, dict[str, Any]]) -> bool:
    return isinstance(other[0], str) and repr(spec) == repr(other)


def _label(method: str | Callable, options: Mapping[str, Any]) -> str:
    name = method if isinstance(method, str) else function_name(method)
    return name + (f"({', '.join(f'{key}={value}' for key, value in options.items())})" if options else "")


def _by_model(label: str, column: Any, models: Sequence[str]) -> dict[str, Any]:
    """A column of results under the names of the models: from a mapping, a pandas object, or a list in their order."""
    if len(labelled_axes(column)) == 2:
        column = column.to_dict("index")
    if isinstance(column, Mapping) or labelled_axes(column):
        answers = distinct([(str(name), answer) for name, answer in column.items()], f"result of {label!r}")
        if answers.keys().isdisjoint(models):
            raise ValueError(
                f"the results of {label!r} are for {list(answers)[:3]}, but the models are named {list(models[:3])}"
            )
        return {name: answers[name] for name in models if name in answers}
    if not isinstance(column, list | tuple | np.ndarray) or getattr(column, "ndim", 1) == 0:
        raise TypeError(
            f"the method {label!r} must be a name, a function, a pair such as ('tt', {{'max_rank': 8}}), or results "
            f"in a list or a dict, not {column!r}"
        )
    if len(column) != len(models):
        raise ValueError(f"{label!r} lists {len(column)} results, but there are {len(models)} models")
    return dict(zip(models, column, strict=True))


def distinct(pairs: list[tuple[str, Any]], kind: str) -> dict[str, Any]:
    """The (name, thing) pairs as a dict, if there are any and no name repeats."""
    if not pairs:
        raise ValueError(f"there is no {kind} to compare")
    named: dict[str, Any] = {}
    for name, value in pairs:
        if name in named:
            raise ValueError(f"the {kind} {name!r} is given twice; each needs a name of its own")
        named[name] = value
    return named
