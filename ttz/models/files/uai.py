"""The UAI format, and toulbar2's LG, which has natural logs for entries."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ttz.models.checks import find_bad_entry
from ttz.models.files.ragged import Scopes, in_order, line, spans
from ttz.models.files.tokens import Tokens
from ttz.models.mrf import MRF


def read_uai(path: Path, log: bool) -> MRF:
    """Read a MARKOV or BAYES file. Both are products of tables, whose last variable runs fastest."""
    tokens = Tokens(path, ("MARKOV", "BAYES"))
    scopes, first_table = _read_scopes(tokens)
    sizes = scopes.sizes()
    ends = first_table + np.cumsum(sizes + 1)
    heads = ends - sizes - 1
    end = first_table + int((sizes + 1).sum())
    tokens.reach(end)
    present = heads[heads < len(tokens.numbers)]
    wrong = tokens.numbers[present] != sizes[: len(present)]
    if wrong.any():
        k = wrong.argmax()
        raise tokens.fault(
            heads[k],
            f"the table of factor {k} should begin with its entry count, {sizes[k]}, but found "
            f"{tokens.numbers[heads[k]]:.15g}. Check its scope, and the length of what comes before it.",
        )
    complete = (ends <= len(tokens.numbers)).sum()
    tokens.need(end, f"the table of factor {complete} is complete; it declares {len(sizes)} factors")
    tokens.finish(end, f"the last table; the file declares {len(sizes)} factors")
    if bad := find_bad_entry(tokens.numbers[first_table:], log):
        at = first_table + bad[0]
        raise tokens.fault(at, f"factor {(ends <= at).sum()} has the entry {tokens.numbers[at]}. {bad[1]}")
    groups = scopes.groups(tokens.numbers, heads + 1, first_fastest=False)
    return MRF.from_groups(scopes.counts, groups, log=log, copy=False)


def _read_scopes(tokens: Tokens) -> tuple[Scopes, int]:
    n = tokens.count(0, "the number of variables")
    tokens.need(1 + n, f"the state counts of its {n} variables are complete")
    counts = tokens.whole(np.arange(1, 1 + n), "a state count", least=1)
    at, starts, m = 2 + n, [], tokens.count(1 + n, "the number of factors")
    tokens.need(at + m, f"the scopes of its {m} factors are complete")
    for k in range(m):
        starts.append(at)
        at += 1 + tokens.count(at, f"the scope size of factor {k}")
    tokens.need(at, f"the scope of factor {m - 1} is complete")
    places = np.array(starts, np.int64)
    arities = np.diff(places, append=at) - 1
    positions = spans(places + 1, arities)
    variables = tokens.whole(positions, "a variable in a scope")
    if (variables >= n).any():
        i = (variables >= n).argmax()
        raise tokens.fault(positions[i], f"a scope names variable {variables[i]}, but there are {n}, numbered from 0")
    return Scopes(tokens, counts, variables, arities, places), at


def uai_text(model: MRF) -> Iterator[str]:
    """The pieces of a MARKOV file with the model's tables as they are."""
    yield f"MARKOV\n{model.n_variables}\n{line(model.cardinalities)}{model.n_factors}\n"
    for scope, _ in in_order(model):
        yield f"{len(scope)} {line(scope)}"
    for _, table in in_order(model):
        yield f"\n{table.size}\n{line(table)}"
