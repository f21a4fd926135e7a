"""Compiled moves on the states of any graph: tabu search, and annealed Markov chains.

Only ``compiled/`` imports numba, and it is imported where it is first used.
"""
