"""A model as the Python expression that builds it."""

import math
from typing import Any

import numpy as np

from ttz.models.mrf import MRF
from ttz.models.spin import RealLine, RealRange, SpinModel

_WIDTH = 100


def as_code(model: MRF | SpinModel) -> str:
    """An expression that rebuilds ``model`` to the last bit, and needs only ``import ttz``.

    Names and labels of types other than Python's and NumPy's own are written by their ``repr``.

    Examples
    --------
    >>> print(as_code(MRF([2, 2], [((1,), [0.1, -math.inf])], log=True, evidence={0: 1})))
    ttz.MRF([2, 2], [((1,), [0.1, float("-inf")])], log=True, evidence={0: 1})
    """
    if isinstance(model, SpinModel):
        return _spin_model(model)
    if not isinstance(model, MRF):
        raise TypeError(f"the model must be a ttz.MRF or a ttz.SpinModel, not {type(model).__name__}")
    counts, factors = _literal(model.cardinalities), [_literal(factor) for factor in model.factors]
    settings = _keywords(log=model.log, names=model.names, state_labels=model.state_labels)
    evidence, named = dict(model.evidence), model.names is not None or model.state_labels is not None
    settings += [] if named else _keywords(evidence=evidence)
    if rare := _keywords(log_error=model.log_error, n_auxiliary=model.n_auxiliary):  # only from_groups takes these
        tables = _call("ttz.MRF", counts, factors, _keywords(log=model.log))
        code = f"ttz.MRF.from_groups({', '.join([counts, f'{tables}.groups', *settings, *rare])})"
    else:
        code = _call("ttz.MRF", counts, factors, settings)
    return code + (f".with_evidence({_literal(evidence)}, by_number=True)" if named and evidence else "")


def _spin_model(model: SpinModel) -> str:
    pairs = model.products[0]
    couplings = dict(zip(map(tuple, pairs.scopes.tolist()), pairs.coefficients.tolist(), strict=True))
    values = f"ttz.{model.values!r}" if isinstance(model.values, RealRange | RealLine) else _literal(model.values)
    rest = _keywords(lam=model.lam.tolist() if model.lam.any() else None, terms=model.terms)
    return f"ttz.SpinModel({', '.join([_literal(model.h), _literal(couplings), f'values={values}', *rest])})"


def _call(name: str, counts: str, factors: list[str], settings: list[str]) -> str:
    """On one line if that is short, and else with a line for each factor."""
    line = f"{name}({', '.join([counts, '[' + ', '.join(factors) + ']', *settings])})"
    if len(line) <= _WIDTH:
        return line
    lines = [f"{counts},", "[", *(f"    {factor}," for factor in factors), "],", *(f"{text}," for text in settings)]
    return "\n    ".join([f"{name}(", *lines]) + "\n)"


def _keywords(**given: Any) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in given.items() if value]


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
