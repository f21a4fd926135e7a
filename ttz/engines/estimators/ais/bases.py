"""Fitting the base distributions: a search for the model's modes, and short trial runs from them.

From the uniform distribution, chains often follow one mode while another overtakes it. On a trained Boltzmann machine
the estimate is then hundreds of nats low, with chains that all agree. Nothing here can bias the run that follows.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp

from ttz.engines.estimators.ais.strata import FEWEST_IN_STRATUM, ChainEnds, Strata, run_strata
from ttz.graph.distributions import point_masses, softmax
from ttz.graph.local.ascent import ascend, mean_field_values
from ttz.graph.local.fields import LocalFields, setup_cost
from ttz.graph.montecarlo.annealing import Run
from ttz.graph.montecarlo.sampler import BLOCK, Sampler
from ttz.graph.proof.states import state_offsets

_TRIALS, _QUENCH_SWEEPS = 2, 25
_SHORTER = 8
"""A trial has this many times fewer steps than the run."""
_LEANING_CHAINS, _KNOWN_CHAINS = 24, 16
"""The starts of the search for modes: so many at each of two temperatures, and so many from the uniform trial."""
_MOST_MODES = BLOCK // (2 * FEWEST_IN_STRATUM) - 1
_LOST = 3.0
"""Nats by which the uniform base must fall short to be taken as having lost a mode."""
_REHEAT = 0.6
"""The beta from which half of the search's chains are cooled, which carries them over low barriers."""
_FLOOR = 0.002
"""The uniform distribution's share of each base, so that no state starts out of reach."""
_LEAK = 0.25
"""A stratum that loses this share of its chains is merged with the one that gets most of them."""
_NEGLIGIBLE = 10.0
"""Nats below the best, at which a mode or a stratum is dropped."""
_APART = 0.02
"""The share of the variables in which two modes differ at least."""


class Fit(NamedTuple):
    """Fitted strata, the last trial run from them, and one from the uniform base. ln Z is hardly below ``floor``.

    There are no strata if the search has found nothing that the uniform base would not do as well.
    """

    strata: Strata | None
    trial: ChainEnds | None
    uniform_trial: ChainEnds
    floor: float

    def beats_uniform(self, chains: int, steps: int) -> bool:
        """Whether the trials show that a run of this size from the uniform base would lose weight, or be much noisier.

        A fit can miss modes that chains from the uniform base would find, so it must be much the better.
        """
        if self.strata is None or self.trial is None:
            return False
        plain, fitted = self.uniform_trial.mean, self.trial.mean
        variance = float(plain.log_weights.var())
        lost = max(self.floor, fitted.log_z) > max(plain.log_z, plain.log_weights.mean() + variance / 2) + _LOST
        plain_error = math.sqrt(math.expm1(min(variance * self.uniform_trial.annealed.steps / steps, 100.0)) / chains)
        finer = 2 * fitted.standard_error < plain_error and fitted.log_z + 3 * fitted.standard_error >= self.floor
        return lost or finer


def fitting_cost(sampler: Sampler, steps: int) -> tuple[float, float]:
    """About the nominal seconds and bytes of :func:`fit_strata`. They are infinite if the tables allow no fit."""
    if sampler.has_zeros or not sampler.is_moderate:
        return math.inf, math.inf
    work, memory = setup_cost(sampler.graph)
    work += sampler.work(BLOCK, (3 / _SHORTER + 2 / 5) * steps + 10 * _QUENCH_SWEEPS, calls=100)
    return work, memory + 64.0 * BLOCK * float(sampler.graph.cardinalities.sum())


def fit_strata(sampler: Sampler, steps: int) -> Fit:
    """Strata for a run of so many steps, one for each heavy mode. The best state known is one start of the search."""
    budget, fields = sampler.budget, LocalFields(sampler.graph)
    budget.spend(fields.setup_work)
    run = Run(sampler.path(), max(steps // _SHORTER, 1), BLOCK, stages=4)
    with budget.at_most(budget.remaining / 5):
        plain = run_strata(sampler, None, run)
    known = plain.states(sampler)[np.argsort(-plain.log_weights)[:_KNOWN_CHAINS]]
    if sampler.states.best is not None:
        known[-1] = sampler.states.best
    with budget.at_most(budget.remaining / 2):
        modes, floor = _find_modes(sampler, fields, np.vstack([known, _leaning_states(sampler, steps // 5)]))
    strata, trial = _improved(sampler, fields, modes, run)
    means = [ends.mean for ends in (plain, trial) if ends is not None]
    return Fit(strata, trial, plain, max(floor, *(mean.log_z - 3 * mean.standard_error for mean in means)))


def around_state(sampler: Sampler, state: np.ndarray) -> Strata:
    """One base that mostly draws this very state. It serves where zeros keep other chains from any allowed state."""
    counts = sampler.graph.cardinalities
    return Strata(_base(point_masses(counts, state[:, None]), _uniform(sampler), 0.1 / len(counts)), np.ones(1))


def _improved(
    sampler: Sampler, fields: LocalFields, modes: np.ndarray, run: Run
) -> tuple[Strata | None, ChainEnds | None]:
    """One stratum for each mode and a uniform one, improved by trial runs; and the last of those."""
    budget, uniform, ends = sampler.budget, _uniform(sampler), None
    strata: Strata | None = Strata(_base(np.hstack([modes, uniform]), uniform), np.ones(modes.shape[1] + 1))
    symmetric = np.allclose(_conditionals(fields, uniform), uniform, rtol=1e-9, atol=0)
    for trial in range(_TRIALS):
        if strata is None or (trial and budget.exhausted):
            break
        with budget.at_most(budget.remaining / (_TRIALS - trial)):
            ends = run_strata(sampler, strata, run)
        groups = _merged(ends, len(strata.shares))
        # The noise of a refitted base would act as a field, and tip all chains into one of several equal modes.
        strata = _kept_apart(strata, ends, groups) if symmetric else _refitted(sampler, fields, ends, groups)
    return strata, ends


def _leaning_states(sampler: Sampler, sweeps: int) -> np.ndarray:
    """The ends of chains that start leaning to the variables' first or last states, by varying amounts."""
    leans, offsets = np.linspace(-0.999, 0.999, _LEANING_CHAINS), state_offsets(sampler.graph.cardinalities)
    starts = _uniform(sampler) * (1 - np.abs(leans))
    starts[offsets[:-1]] += np.maximum(-leans, 0.0)
    starts[offsets[1:] - 1] += np.maximum(leans, 0.0)
    sweeps, ends = min(sweeps, sampler.steps_within(BLOCK, sampler.budget.remaining / 3)), []
    for warmest in (1.0, _REHEAT):
        chains = sampler.start(_LEANING_CHAINS, np.log(starts), np.arange(_LEANING_CHAINS))
        chains.bases, progress = None, np.linspace(0, 1, sweeps + 1)
        betas = 1 - (1 - warmest) * (1 - progress) * (progress > 0.1)
        sampler.advance(chains, np.column_stack([betas, 0 * betas, np.ones_like(betas)]))
        ends.append(sampler.states_of(chains, np.arange(_LEANING_CHAINS)))
    return np.vstack(ends)


def _find_modes(sampler: Sampler, fields: LocalFields, starts: np.ndarray) -> tuple[np.ndarray, float]:
    """Distinct mean-field solutions near the best, by falling value, and the best value."""
    counts, budget = sampler.graph.cardinalities, sampler.budget
    q = point_masses(counts, starts.T)[fields.order]
    ascend(fields, q, _QUENCH_SWEEPS, 1e-3, budget)
    values = mean_field_values(fields, q, budget)
    kept: list[int] = []
    apart = max(_APART * np.count_nonzero(counts > 1), 1.0)
    for k in np.argsort(-values):
        near = values[k] > values.max() - _NEGLIGIBLE - apart  # mean field's own error grows with the model
        wanted = near and len(kept) < _MOST_MODES
        if not kept or (wanted and np.abs(q[:, kept] - q[:, [k]]).sum(axis=0).min() > 2 * apart):
            kept.append(k)
    return q[:, kept][fields.place], float(values.max())


def _merged(ends: ChainEnds, count: int) -> np.ndarray:
    """A group number for each stratum: those between which chains pass freely share one."""
    flows = np.zeros((count, count))
    np.add.at(flows, (ends.origins, ends.cells), 1.0)
    started = flows.sum(axis=1)
    np.fill_diagonal(flows, 0.0)
    leaky = np.flatnonzero(flows.sum(axis=1) >= _LEAK * started)
    links = scipy.sparse.coo_array((np.ones(len(leaky)), (leaky, flows[leaky].argmax(axis=1))), shape=flows.shape)
    return connected_components(links, directed=False)[1]


def _kept_apart(strata: Strata, ends: ChainEnds, groups: np.ndarray) -> Strata | None:
    """The heaviest stratum of each group, if chains keep to several modes; the uniform base stays among them."""
    masses, last = np.full(len(groups), -np.inf), len(groups) - 1
    np.logaddexp.at(masses, ends.origins, ends.log_weights)
    order = np.argsort(-masses)
    heads = order[np.unique(groups[order], return_index=True)[1]]
    heads = heads[(heads != last) & (masses[heads] > masses.max() - _NEGLIGIBLE)]
    if len(heads) < 2:
        return None
    shares = softmax(masses[[*heads, last]])
    return Strata(strata.bases[:, [*heads, last]], shares + 0.2 * (np.arange(len(shares)) == len(heads)))


def _refitted(sampler: Sampler, fields: LocalFields, ends: ChainEnds, groups: np.ndarray) -> Strata | None:
    """One base for each group that carries weight: the weighted mean of where its chains ended."""
    likely = _conditionals(fields, point_masses(sampler.graph.cardinalities, ends.states(sampler).T))
    sampler.budget.spend(fields.sweep_work(len(ends.origins)))
    means, masses = [], []
    for group in np.unique(groups):
        started = groups[ends.origins] == group
        own = np.flatnonzero(started & (groups[ends.cells] == group))
        if len(own):
            logs = ends.raw_log_weights[own]
            # Cut down to that of the sqrt(n)th, no few weights decide the base.
            means.append(likely[:, own] @ softmax(np.minimum(logs, np.sort(logs)[-math.isqrt(len(logs))])))
            masses.append(logsumexp(logs) - math.log(started.sum()))
    if not masses:
        return None
    weighty = np.array(masses) >= max(masses) - _NEGLIGIBLE
    return Strata(_base(np.column_stack(means)[:, weighty], _uniform(sampler)), softmax(np.array(masses)[weighty]))


def _conditionals(fields: LocalFields, q: np.ndarray) -> np.ndarray:
    """Each variable's distribution given all the others."""
    q, found = q[fields.order], np.empty_like(q)
    for block in fields.blocks:
        block.of(found)[...] = softmax(block.log_weights(q))
    return found[fields.place]


def _uniform(sampler: Sampler) -> np.ndarray:
    """The probabilities of the uniform distribution, as one column."""
    counts = sampler.graph.cardinalities
    return np.repeat(1 / counts, counts)[:, None]


def _base(probabilities: np.ndarray, uniform: np.ndarray, floor: float = _FLOOR) -> np.ndarray:
    return np.log((1 - floor) * probabilities + floor * uniform)
