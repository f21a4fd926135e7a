"""Models, their builders, file formats and adapters."""

from ttz.models.builders import cube, grid, ising, lattice_edges, potts, sherrington_kirkpatrick, torus
from ttz.models.files import evidence_beside, read_model, write_model
from ttz.models.mrf import MRF, FactorGroup

__all__ = [
    "MRF",
    "FactorGroup",
    "cube",
    "evidence_beside",
    "grid",
    "ising",
    "lattice_edges",
    "potts",
    "read_model",
    "sherrington_kirkpatrick",
    "torus",
    "write_model",
]
