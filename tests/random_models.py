"""Seeded small models and tt options for the containment checks. They share no code with ttz."""

import numpy as np

import ttz


def temperature(rng):
    return 10 ** rng.uniform(-2, 2)


def random_grid(rng, t):
    """An Ising grid or torus of up to 6 x 6 spins, at times with missing bonds, diagonals, or new labels."""
    rows, cols = rng.integers(2, 7, size=2)
    wrap = rng.random() < 0.15 and 2 < min(rows, cols) <= max(rows, cols) < 5
    steps = [(0, 1), (1, 0)] + [(1, 1)] * (rng.random() < 0.2)
    keep, ferro = rng.choice([1.0, 1.0, 0.8]), rng.random() < 0.3
    label = rng.permutation(rows * cols) if rows * cols <= 12 else np.arange(rows * cols)
    spins = np.array([-1.0, 1.0])
    factors = [((v,), spins * rng.uniform(-1, 1) / t) for v in range(rows * cols) if rng.random() < 0.8]
    for r in range(rows):
        for c in range(cols):
            for down, right in steps:
                if (wrap or (r + down < rows and c + right < cols)) and rng.random() < keep:
                    ends = label[r * cols + c], label[(r + down) % rows * cols + (c + right) % cols]
                    factors.append((ends, np.outer(spins, spins) * (1.0 if ferro else rng.uniform(-1, 1)) / t))
    return ttz.MRF([2] * (rows * cols), factors, log=True)


def random_network(rng, t, zeros):
    """Up to 11 variables of 1 to 3 states, with factors of arity 0 to 4, as weights or logs, at times with evidence."""
    sizes = rng.choice([1, 2, 2, 2, 3, 3], size=rng.integers(1, 12))
    log, factors = rng.random() < 0.5, []
    for _ in range(rng.integers(0, 2 * len(sizes) + 3)):
        scope = rng.permutation(len(sizes))[: rng.choice([0, 1, 2, 2, 2, 2, 3, 4])]
        table = np.where(rng.random(sizes[scope]) < zeros, -np.inf, rng.uniform(-1, 1, sizes[scope]) / t)
        factors.append((tuple(scope), table if log else np.exp(table)))
    evidence = {v: rng.integers(d) for v, d in enumerate(sizes) if rng.random() < 0.05}
    return ttz.MRF(sizes, factors, log=log, evidence=evidence)


def uniform_grid(rng, t):
    """A grid of 7 to 9 rows with one table on every edge, at times with zeros. Most are their own mirror images."""
    states, field = rng.choice([2, 2, 3]), rng.choice([0.0, 1.0])
    rows, cols = rng.integers(7, 10), rng.integers(5, 9) if states == 2 else rng.integers(4, 6)
    table = np.where(rng.random((states, states)) < rng.choice([0, 0.15]), -np.inf, rng.uniform(-1, 1, (states,) * 2))
    table = (table + table.T if rng.random() < 0.8 else table) / t
    own = field * rng.uniform(-1, 1, states) / t
    factors = [((v,), own) for v in range(rows * cols)]
    factors += [((v, v + 1), table) for v in range(rows * cols) if (v + 1) % cols]
    factors += [((v, v + cols), table) for v in range(rows * cols - cols)]
    return ttz.MRF([states] * (rows * cols), factors, log=True)


def random_model(rng):
    """A model, its temperature, and whether all its weights are positive."""
    t, kind = temperature(rng), rng.random()
    if kind < 0.5:
        return random_grid(rng, t), t, True
    zeros = 0.0 if kind < 0.75 else rng.uniform(0, 0.3)
    return random_network(rng, t, zeros), t, not zeros


def random_tt_options(rng):
    """Options under which truncation really happens, with every gauge and each certificate alone."""
    options = {"eps": 10 ** rng.uniform(-14, -0.5), "max_rank": int(rng.choice([1, 2, 2, 3, 4, 6, 16]))}
    if rng.random() < 0.3:
        del options[rng.choice(list(options))]
    return options | {
        "certificate": str(rng.choice(["auto", "chain", "padded", "entrywise", "envelope", "block_norms"])),
        "gauge": str(rng.choice(["auto", "auto", "none", "even", "bp", "balanced"])),
        "order": str(rng.choice(["auto", "auto", "given"])),
        "rounding": str(rng.choice(["block", "block", "variable"])),
    }


def theorem_covers(result, truth):
    """Whether |Z - estimate| is within the theorem's bound."""
    estimate, bound = np.longdouble(result.log_z), result.details["log_theorem_bound"]
    if estimate == truth:
        return True
    return max(estimate, truth) + np.log(-np.expm1(-abs(estimate - truth))) <= bound
