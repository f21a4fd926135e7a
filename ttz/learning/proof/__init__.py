"""What the bounds on a log-likelihood rest on. docs/proofs/likelihood.md has the equations."""
