"""Models from networkx, dimod, pgmpy and pyAgrum, and back to dimod. Importing this package imports none of them."""

from ttz.models.adapters.agrum import from_pyagrum
from ttz.models.adapters.graphs import from_networkx
from ttz.models.adapters.networks import from_pgmpy
from ttz.models.adapters.quadratic import from_dimod, to_dimod

__all__ = ["from_dimod", "from_networkx", "from_pgmpy", "from_pyagrum", "to_dimod"]
