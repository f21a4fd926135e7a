"""Why a few intervals around ln Z enclose a mean. Equation numbers are those of docs/proofs/estimator-bounds.md."""
