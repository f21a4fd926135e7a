"""The log-determinant upper bound, for dense models of spins with pair couplings."""
