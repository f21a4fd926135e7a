"""The relaxation of a binary pairwise model by cycle inequalities (Barahona and Mahjoub, 1986)."""
