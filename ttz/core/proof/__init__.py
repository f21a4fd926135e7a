"""What every proof shares: the facts of float64, intervals, and the refusal of a proposal."""
