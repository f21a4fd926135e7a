"""libDAI's factor graph format, ``.fg``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ttz.core.arguments import is_integer
from ttz.models.files.limits import ReadingLimits
from ttz.models.files.ragged import Scopes, in_order, line, set_listed_entries, spans
from ttz.models.files.storage import read_text
from ttz.models.files.tokens import HASH_COMMENT, Tokens, without
from ttz.models.mrf import MRF


def read_fg(path: Path, limits: ReadingLimits) -> MRF:
    """Read sparse tables whose first variable runs fastest. Labels with gaps become the variables' names."""
    tokens = Tokens(path, without(HASH_COMMENT, read_text(path, limits)), limits)
    places, arities, listed = _read_blocks(tokens)
    limits.require_scopes(path, 0, int(2 * arities.sum() + listed.sum()))
    labels, scopes = _read_scopes(tokens, places, arities)
    sizes = scopes.sizes()
    limits.require_tables(path, int(sizes.sum()), copies=2 + (len(sizes) > 1))
    starts = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(places)), listed)
    positions = spans(places + 2 + 2 * arities, 2 * listed)[::2]
    indices = tokens.whole(positions, "an entry's index")
    if (outside := indices >= sizes[owners]).any():
        i = outside.argmax()
        raise tokens.fault(
            positions[i], f"factor {owners[i]} lists entry {indices[i]}, but has {sizes[owners[i]]}, numbered from 0"
        )
    entries = np.zeros(sizes.sum())
    set_listed_entries(tokens, entries, starts, indices, positions + 1, owners, log=False)
    names = None if np.array_equal(labels, np.arange(len(labels))) else labels.tolist()
    return MRF.from_groups(scopes.counts, scopes.groups(entries, starts, first_fastest=True), names=names, copy=False)


def _read_blocks(tokens: Tokens) -> np.ndarray:
    """Three rows: where each block begins, its number of variables, and its number of listed entries."""
    at, blocks = 1, []
    m = tokens.count(0, "the number of factors")
    tokens.need(at + 2 * m, f"its {m} factors are complete")
    tokens.limits.require_scopes(tokens.path, m, 0)
    for k in range(m):
        arity = tokens.count(at, f"the scope size of factor {k}")
        listed = tokens.count(at + 1 + 2 * arity, f"the entry count of factor {k}")
        blocks += [at, arity, listed]
        at += 2 + 2 * arity + 2 * listed
    tokens.need(at, f"the entries of factor {m - 1} are complete")
    tokens.finish(at, f"the last block; the file declares {m} factors")
    return np.array(blocks, np.int64).reshape(m, 3).T


def _read_scopes(tokens: Tokens, places: np.ndarray, arities: np.ndarray) -> tuple[np.ndarray, Scopes]:
    named = tokens.whole(spans(places + 1, arities), "a variable's label")
    positions = spans(places + 1 + arities, arities)
    declared = tokens.whole(positions, "a state count", least=1)
    labels, firsts, variables = np.unique(named, return_index=True, return_inverse=True)
    counts = declared[firsts]
    if (clash := declared != counts[variables]).any():
        i = clash.argmax()
        raise tokens.fault(
            positions[i], f"variable {named[i]} has {declared[i]} states here, but {counts[variables[i]]} before"
        )
    return labels, Scopes(tokens, counts, variables, arities, places)


def names_as_labels(model: MRF) -> np.ndarray | None:
    """The model's names if they can serve as labels: whole numbers that rise, so that reading keeps their order."""
    names: tuple[Any, ...] = model.names or ()
    if model.names is None or not all(is_integer(name) and 0 <= name < 2**53 for name in names):
        return None
    labels = np.array(model.names, np.int64)
    return labels if (np.diff(labels) > 0).all() else None


def fg_text(model: MRF, labels: np.ndarray) -> Iterator[str]:
    """The pieces of a file of the model's weights. A variable in no factor gets a table of ones, or it would vanish."""
    unused = np.ones(model.n_variables, bool)
    for group in model.groups:
        unused[group.scopes] = False
    yield f"{model.n_factors + unused.sum()}\n"
    for scope, table in in_order(model):
        yield _block(labels[scope], table)
    for v in np.flatnonzero(unused):
        yield _block(labels[[v]], np.ones(model.cardinalities[v]))


def _block(labels: np.ndarray, table: np.ndarray) -> str:
    entries = [f"{i} {value!r}\n" for i, value in enumerate(table.ravel(order="F").tolist()) if value]
    return f"\n{len(labels)}\n{line(labels)}{line(np.array(table.shape))}{len(entries)}\n{''.join(entries)}"
