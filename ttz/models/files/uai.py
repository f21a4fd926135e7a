"""The UAI format, dense and sparse, and toulbar2's LG, which has natural logs for entries."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ttz.models.checks import find_bad_entry
from ttz.models.files.limits import ReadingLimits
from ttz.models.files.ragged import Scopes, in_order, line, read_weights, set_listed_entries, spans
from ttz.models.files.storage import read_text
from ttz.models.files.tokens import C_LINE, HASH_COMMENT, Tokens, without
from ttz.models.files.writers import check_writer
from ttz.models.mrf import MRF, FactorGroup


def read_uai(path: Path, limits: ReadingLimits, log: bool) -> MRF:
    """Read a MARKOV or BAYES file, or their SPARSE forms. All are products of tables."""
    text = without(C_LINE, read_text(path, limits))
    tokens = Tokens(path, without(HASH_COMMENT, text), limits, ("MARKOV", "BAYES", "SPARSEMARKOV", "SPARSEBAYES"))
    counts = read_state_counts(tokens)
    n = len(counts)
    variables, arities, places, first_table = read_lists(tokens, 2 + n, tokens.count(1 + n, "the number of factors"), n)
    read_tables = _read_sparse_tables if tokens.header.startswith("SPARSE") else read_dense_tables
    groups = read_tables(Scopes(tokens, counts, variables, arities, places), first_table, log)
    if not log:
        check_writer(tokens, text, groups, places)
    return MRF.from_groups(counts, groups, log=log, copy=False)


def read_state_counts(tokens: Tokens) -> np.ndarray:
    """The number of variables, then each one's number of states."""
    n = tokens.count(0, "the number of variables")
    tokens.need(1 + n, f"the state counts of its {n} variables are complete")
    return tokens.whole(np.arange(1, 1 + n), "a state count", least=1)


def read_lists(tokens: Tokens, at: int, m: int, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """``m`` lists of some of ``n`` variables, each after its length: the variables, lengths, places, and their end."""
    starts = []
    tokens.need(at + m, f"the scopes of its {m} factors are complete")
    tokens.limits.require_scopes(tokens.path, m, 0)
    for k in range(m):
        starts.append(at)
        at += 1 + tokens.count(at, f"the scope size of factor {k}")
    tokens.need(at, f"the scope of factor {m - 1} is complete")
    tokens.limits.require_scopes(tokens.path, 0, at - m - (starts[0] if m else at))
    places = np.array(starts, np.int64)
    lengths = np.diff(places, append=at) - 1
    positions = spans(places + 1, lengths)
    variables = tokens.whole(positions, "a variable in a scope")
    if (variables >= n).any():
        i = (variables >= n).argmax()
        raise tokens.fault(positions[i], f"a scope names variable {variables[i]}, but there are {n}, numbered from 0")
    return variables, lengths, places, at


def read_dense_tables(scopes: Scopes, first_table: int, log: bool) -> list[FactorGroup]:
    """The rest of a file: each table's entry count and entries, with the last variable fastest."""
    tokens = scopes.tokens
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
    tokens.limits.require_tables(tokens.path, end - first_table, copies=int(len(sizes) > 1))
    if bad := find_bad_entry(tokens.numbers[first_table:], log):
        at = first_table + bad[0]
        raise tokens.fault(at, f"factor {(ends <= at).sum()} has the entry {tokens.numbers[at]}. {bad[1]}")
    return list(scopes.groups(tokens.numbers, heads + 1, first_fastest=False))


def _read_sparse_tables(scopes: Scopes, at: int, log: bool) -> list[FactorGroup]:
    """Each table's default and number of other entries, then the states and value of each of those."""
    tokens, sizes, arities = scopes.tokens, scopes.sizes(), scopes.arities
    tokens.limits.require_scopes(tokens.path, len(sizes), 0)
    blocks = []
    for k, arity in enumerate(arities.tolist()):
        count = tokens.count(at + 1, f"the entry count of factor {k}")
        blocks += [at, count]
        at += 2 + count * (arity + 1)
        tokens.need(at, f"the table of factor {k} is complete")
    tokens.finish(at, f"the last table; the file declares {len(sizes)} factors")
    heads, listed = np.array(blocks, np.int64).reshape(-1, 2).T
    tokens.limits.require_scopes(tokens.path, 0, int(listed @ (arities + 1)))
    tokens.limits.require_tables(tokens.path, int(sizes.sum()), copies=1 + (len(sizes) > 1))
    owners = np.repeat(np.arange(len(sizes)), listed)
    widths, firsts = arities[owners], np.cumsum(arities) - arities
    rows = heads[owners] + 2 + spans(np.zeros_like(listed), listed) * (widths + 1)
    positions, axes = spans(rows, widths), spans(firsts[owners], widths)
    states, counts = tokens.whole(positions, "a state"), scopes.counts[scopes.variables]
    if (outside := states >= counts[axes]).any():
        i = outside.argmax()
        raise tokens.fault(
            positions[i], f"variable {scopes.variables[axes[i]]} has no state {states[i]}; they are numbered from 0"
        )
    strides = np.ones(len(counts), np.int64)
    for first, arity in zip(firsts[listed > 0].tolist(), arities[listed > 0].tolist(), strict=True):
        for axis in range(first + arity - 1, first, -1):
            strides[axis - 1] = strides[axis] * counts[axis]
    indices = np.bincount(np.repeat(np.arange(len(rows)), widths), states * strides[axes], len(rows)).astype(np.int64)
    entries, starts = (
        np.repeat(read_weights(tokens, heads, np.arange(len(sizes)), log), sizes),
        np.cumsum(sizes) - sizes,
    )
    set_listed_entries(tokens, entries, starts, indices, rows + widths, owners, log)
    return list(scopes.groups(entries, starts, first_fastest=False))


def uai_text(model: MRF) -> Iterator[str]:
    """The pieces of a MARKOV file with the model's tables as they are."""
    yield f"MARKOV\n{model.n_variables}\n{line(model.cardinalities)}{model.n_factors}\n"
    for scope, _ in in_order(model):
        yield f"{len(scope)} {line(scope)}"
    for _, table in in_order(model):
        yield f"\n{table.size}\n{line(table)}"
