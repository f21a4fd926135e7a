"""Models, their builders, file formats and adapters."""

from ttz.models.adapters import from_dimod, from_networkx, from_pgmpy, to_dimod
from ttz.models.builders import cube, grid, ising, lattice_edges, potts, sherrington_kirkpatrick, torus
from ttz.models.files import evidence_beside, read_model, write_model
from ttz.models.mrf import MRF, FactorGroup

__all__ = [
    "MRF",
    "FactorGroup",
    "cube",
    "evidence_beside",
    "from_dimod",
    "from_networkx",
    "from_pgmpy",
    "grid",
    "ising",
    "lattice_edges",
    "potts",
    "read_model",
    "sherrington_kirkpatrick",
    "to_dimod",
    "torus",
    "write_model",
]
