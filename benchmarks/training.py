"""Training steps of a grid CRF through ``ttz.torch``: ``python -m benchmarks.training [--images 32] [LABELS ...]``.

Images of 40 x 40, one thread, CPU seconds. Up to 4 labels, each value is wanted to 1e-3; with more, ``strict=False``
takes what the default budget buys. Run it from another checkout's folder, by its path, to time that checkout.
"""

import argparse
import time
import warnings

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import ttz
import ttz.torch

SIDE, COUPLING, SIGNAL = 40, 0.6, 1.0
EDGES = np.asarray(ttz.models.lattice_edges((SIDE, SIDE)))


def images(count, labels):
    """Blobs of labels, and noisy scores that favour the true label."""
    rng = np.random.default_rng(0)
    truth = gaussian_filter(rng.normal(size=(count, SIDE, SIDE, labels)), (0, 3, 3, 0)).argmax(-1).reshape(count, -1)
    return torch.tensor(truth), torch.tensor(SIGNAL * np.eye(labels)[truth] + rng.normal(size=(*truth.shape, labels)))


def structure(labels):
    factors = [((v,), np.zeros(labels)) for v in range(SIDE**2)] + [(edge, np.eye(labels)) for edge in EDGES.tolist()]
    return ttz.MRF([labels] * SIDE**2, factors, log=True)


def train(count, labels, steps, proved=True):
    """The loss for each pixel, and the seconds, of each step of Adam on a scale and a table of couplings."""
    truth, scores = images(count, labels)
    options, keywords = ({"tol": 1e-3}, {}) if labels <= 4 else ({}, {"strict": False})
    options |= {} if proved else {"method": "tt", "certify": False}
    plan = ttz.prepare(structure(labels), threads=1, **options)
    scale = torch.tensor(0.8, dtype=torch.float64, requires_grad=True)
    table = (COUPLING * torch.eye(labels, dtype=torch.float64)).requires_grad_()
    optimiser = torch.optim.Adam([scale, table], lr=0.02)
    for _ in range(steps):
        start, fields = time.process_time(), scale * scores
        log_z = ttz.torch.log_z(plan, [fields, table.expand(len(EDGES), -1, -1)], **keywords)
        shown = fields.gather(2, truth[..., None]).sum() + table[truth[:, EDGES[:, 0]], truth[:, EDGES[:, 1]]].sum()
        loss = (log_z.sum() - shown) / truth.numel()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item(), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=int, nargs="*", default=[2, 4, 21])
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--unproved", action="store_true", help="use tt with certify=False")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "ttz: .* are estimates")
    print("| Labels | Step | Loss for each pixel | Seconds for each image |\n| --- | --- | --- | --- |")
    for labels in arguments.labels:
        steps = train(arguments.images, labels, arguments.steps, not arguments.unproved)
        for step, (loss, seconds) in enumerate(steps, start=1):
            print(f"| {labels} | {step} | {loss:.6f} | {seconds / arguments.images:.3g} |", flush=True)


if __name__ == "__main__":
    main()
