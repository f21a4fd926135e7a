"""Write a factor graph as a product of transfer matrices in TT form (MPOs). No bound rests on these choices.

A *layout* says which tables make each core of each transfer matrix. It decides the ranks that a sweep needs, and so
its speed. ``sweep_layout.make_layout`` is the entry point. It goes through these modules:

1. ``survey`` asks whether the graph is a lattice. ``lattice`` and ``torus`` find its coordinates, and ``rows`` makes
   one block of each row. For any other graph, ``order`` and ``drawing`` order the variables, and ``general`` packs
   them into blocks. Either way the result is a ``placement.Placement``.
2. ``network`` turns the placement into stacks of tables.
3. ``cells`` deals those tables out to the cores. ``proof/layout.py`` checks the result.
4. ``plan`` adds what a sweep over that layout costs.

``states`` and ``walls`` change the graph itself, before any of this. ``tuning`` holds the tuned numbers.

The terms are those of docs/proofs/matrices.md:

block
    One transfer matrix, as a TT-matrix. A *cut* lies between two blocks, and a *sweep* is their product from one end.
label
    An index that is summed over: a variable, or the new index of a split.
mode
    A label that crosses a cut. It is a physical index of the boundary MPS, which is here called the *train*.
bond
    The labels that pass between two neighbouring cores of one block. Their joint states are the MPO's bond dimension.
slot
    A position along the train. Neighbouring slots are merged into a *column*, which has one core in each block.
split
    A factor is written as the product of two tables joined by a new label, which crosses the cuts in place of one
    of the factor's variables.
bits
    The base-2 log of a number of joint states.
"""
