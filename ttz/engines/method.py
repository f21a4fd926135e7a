"""What an engine offers to the public calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import OptionError, Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Draws
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph


class Response(NamedTuple):
    """The fields of :class:`ttz.Susceptibility`."""

    means: np.ndarray
    variances: np.ndarray
    chi: np.ndarray
    reaction: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Method:
    """One estimator. Each callable takes (model, options, budget) and answers for the whole model.

    ``solve_spins`` gets the ``SpinModel`` itself when its domain is in ``spin_domains``
    (``"finite"``, ``"interval"``, ``"real"``). Any other finite one becomes tables first.
    ``spin_marginals`` gets a finite ``SpinModel`` and the graph of its tables, and takes the place of ``marginals``.
    With ``gradient_only``, ``marginals`` gives a gradient that serves for fitting, but may be negative or above 1.
    ``batch`` solves several graphs of one structure at once. Its last argument asks for the factors' marginals.
    ``samples`` gets the number of draws after the graph.
    ``response`` gives the covariances of a ``SpinModel`` from the method's own solution, in one run.
    """

    name: str
    options: type[Options]
    solve: Callable[[FactorGraph, Any, Budget], Estimate]
    marginals: Callable[[FactorGraph, Any, Budget], Beliefs] | None = None
    solve_spins: Callable[[Any, Any, Budget], Estimate] | None = None
    spin_domains: tuple[str, ...] = ()
    spin_marginals: Callable[[Any, FactorGraph, Any, Budget], Beliefs] | None = None
    gradient_only: bool = False
    batch: Callable[[Sequence[FactorGraph], Any, Budget, bool], list[Beliefs]] | None = None
    samples: Callable[[FactorGraph, int, Any, Budget], Draws] | None = None
    response: Callable[[Any, Any, Budget], Response] | None = None

    @property
    def option_names(self) -> tuple[str, ...]:
        return tuple(option.name for option in fields(self.options))

    def parse(self, given: dict[str, Any]) -> Options:
        """Check the options by name and by value."""
        for name in given:
            if name not in self.option_names:
                raise OptionError(
                    f"method {self.name!r} has no option {name!r}.{suggestion(name, self.option_names)} "
                    f"Its options are {', '.join(sorted(self.option_names))}."
                )
        return self.options(**given)


def suggestion(word: str, known: tuple[str, ...]) -> str:
    """A sentence that names the nearest of ``known``, if one is near."""
    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(word, known, n=1))
