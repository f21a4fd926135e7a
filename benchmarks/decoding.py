"""The surface code's four cosets, beside qecsim: ``python -m benchmarks.decoding [--syndromes 100] [DISTANCE ...]``.

One thread, CPU seconds for each syndrome, ``prepare`` included. The error is that of the log of the leading coset,
against a run at ``tol=1e-7``: the root mean square over the syndromes. ``tol`` is for every coset, and the lighter
ones are much harder than the leading one, so that its error lies far below a loose ``tol``.
"""

import argparse
import itertools

import numpy as np
from qecsim.models.planar import PlanarCode, PlanarMPSDecoder
from threadpoolctl import threadpool_limits

import ttz
from benchmarks.atlas.beyond import planar_code
from benchmarks.common import cpu_timed, header, row, stacked_logs

RATE = 0.15
PRIOR = np.array([1 - RATE] + [RATE / 3] * 3)
BONDS, TOLS = (6, 8, 12, 16), (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)


def cosets(distance, count):
    return [planar_code(distance, RATE, seed, logical)[0] for seed in range(count) for logical in range(4)]


def each_by_ttz(models, tol):
    plan = ttz.prepare(models[0], "tt", certify=False, tol=tol, threads=1)
    return plan.log_z(stacked_logs(models)).log_z


def by_ttz(models, tol):
    return each_by_ttz(models, tol).reshape(-1, 4).max(axis=1)


def reference(models):
    """The leading cosets to 1e-7. Only those within two nats of the lead, by a rough run, are solved so finely."""
    found = each_by_ttz(models, 1.0).reshape(-1, 4)
    near = np.flatnonzero(found > found.max(axis=1, keepdims=True) - 2)
    found.flat[near] = each_by_ttz([models[k] for k in near], 1e-7)
    return found.max(axis=1)


def by_qecsim(distance, count, bond):
    """The errors of ``planar_code``, with X and Z exchanged as qecsim's stabilisers require."""
    code, decoder, found = PlanarCode(distance, distance), PlanarMPSDecoder(chi=bond), []
    for seed in range(count):
        rng, pauli = np.random.default_rng(seed), code.new_pauli()
        for place in itertools.product(range(2 * distance - 1), repeat=2):
            if sum(place) % 2 == 0:
                pauli.site("IZXY"[rng.choice(4, p=PRIOR)], place)
        found.append(np.log(float(max(decoder._coset_probabilities(tuple(PRIOR), pauli)[0]))))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("distances", type=int, nargs="*", default=[13, 21])
    parser.add_argument("--syndromes", type=int, default=100)
    arguments = parser.parse_args()
    count = arguments.syndromes
    header("Distance", "Decoder", "Seconds", "Error", "Fastest ttz run as accurate: times as fast")
    for distance in arguments.distances:
        models, ours = cosets(distance, count), []
        truth = reference(models)
        for tol in TOLS:
            found, seconds = cpu_timed(by_ttz, models, tol)
            ours.append((seconds / count, float(np.sqrt(np.mean((found - truth) ** 2)))))
            row(distance, f"ttz, `tol={tol:g}`", *ours[-1], "")
        for bond in BONDS:
            found, seconds = cpu_timed(by_qecsim, distance, count, bond)
            error = float(np.sqrt(np.mean((found - truth) ** 2)))
            fastest = min((own for own, own_error in ours if own_error <= error), default=np.nan)
            row(distance, f"qecsim, `chi={bond}`", seconds / count, error, seconds / count / fastest)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
