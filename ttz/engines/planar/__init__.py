"""Determinants for field-free Ising models in the plane or on the torus, and for planar dimers."""
