"""Proved intervals around ln Z, the log partition function of a Markov random field."""

from importlib import import_module
from typing import Any

_HOMES = {
    "MRF": "models.mrf",
    "ising": "models.builders",
    "read_model": "models.files",
    "write_model": "models.files",
    "SpinModel": "models.spin",
    "RealRange": "models.spin",
    "REAL_LINE": "models.spin",
    "partition_function": "solve",
    "Result": "result",
    "BudgetError": "budget",
    "marginals": "inference",
    "probability": "inference",
    "sample": "sampling",
    "susceptibility": "response",
    "transfer_matrices": "transfer.published",
    "theorem_log_eps": "transfer.published",
    "compare": "comparison",
    "batch": "batches",
    "fit": "learning",
    "LogLinear": "learning",
    "Term": "learning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ttz' has no attribute {name!r}")
    return getattr(import_module(f"ttz.{_HOMES[name]}"), name)
