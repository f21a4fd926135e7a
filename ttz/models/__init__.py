"""Models, their builders, file formats and adapters."""

from ttz.models.builders import cube, grid, ising, lattice_edges, potts, sherrington_kirkpatrick, torus
from ttz.models.mrf import MRF, FactorGroup

__all__ = ["MRF", "FactorGroup", "cube", "grid", "ising", "lattice_edges", "potts", "sherrington_kirkpatrick", "torus"]
