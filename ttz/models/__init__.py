"""Models, their builders, file formats and adapters."""

from ttz.models.adapters import from_dimod, from_networkx, from_pgmpy, from_pyagrum, to_dimod
from ttz.models.builders import (
    clock,
    cube,
    cylinder,
    grid,
    honeycomb,
    ising,
    kagome,
    pairwise,
    potts,
    rbm,
    sherrington_kirkpatrick,
    torus,
    triangular,
)
from ttz.models.disorder import gaussian, plus_minus
from ttz.models.files import evidence_beside, read_model, write_model
from ttz.models.lattices import lattice_edges
from ttz.models.mrf import MRF, FactorGroup

__all__ = [
    "MRF",
    "FactorGroup",
    "clock",
    "cube",
    "cylinder",
    "evidence_beside",
    "from_dimod",
    "from_networkx",
    "from_pgmpy",
    "from_pyagrum",
    "gaussian",
    "grid",
    "honeycomb",
    "ising",
    "kagome",
    "lattice_edges",
    "pairwise",
    "plus_minus",
    "potts",
    "rbm",
    "read_model",
    "sherrington_kirkpatrick",
    "to_dimod",
    "torus",
    "triangular",
    "write_model",
]
