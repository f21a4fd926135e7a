"""Compiled moves on the states of any graph: tabu search, annealed Markov chains, and walks in a search tree.

Only ``compiled/`` imports numba, and it is imported where it is first used.
"""
