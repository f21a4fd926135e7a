"""The inner loop of annealing a contraction tree. One function serves both the interpreter and numba.

Loading numba takes longer than most contractions, so short searches run the function as it stands, with each set of
variables in one Python integer. Long searches run it compiled, with each set in several 64-bit words.
"""

from collections.abc import Callable
from functools import cache
from typing import Any


def rotate(
    legs: Any, words: int, left: Any, right: Any, first: int, products: Any, results: Any, draws: Any, sweeps: Any
) -> None:
    """At each inner node in turn, try to turn ((a, b), c) into ((a, c), b). The tree is changed in place.

    ``legs`` has ``words`` entries for each node, and the inner nodes start at ``first``. ``products`` and ``results``
    give the price of a step from the number of bits in its operands together, and in its result. ``draws`` has random
    choices from 0 to 3, and exponential variates. ``sweeps`` has each sweep's temperature, and its place in ``draws``.
    """
    choices, variates = draws
    temperatures, places = sweeps
    each_word = range(words)
    for sweep in range(len(temperatures)):
        temperature, place = temperatures[sweep], places[sweep] - first
        for node in range(first, len(left)):
            choice = choices[place + node]
            child, c = (left[node], right[node]) if choice & 1 else (right[node], left[node])
            if child < first:
                child, c = c, child
                if child < first:
                    continue
            a, b = (left[child], right[child]) if choice & 2 else (right[child], left[child])
            old_inner = old_outer = old_size = new_inner = new_outer = new_size = 0
            for w in each_word:
                legs_a, legs_b, legs_c = legs[a * words + w], legs[b * words + w], legs[c * words + w]
                old, joined = legs[child * words + w], legs_a | legs_c
                new = joined & (legs_b | legs[node * words + w])
                old_inner += (legs_a | legs_b).bit_count()
                old_outer += (old | legs_c).bit_count()
                old_size += old.bit_count()
                new_inner += joined.bit_count()
                new_outer += (new | legs_b).bit_count()
                new_size += new.bit_count()
            before = products[old_inner] + products[old_outer] + results[old_size]
            after = products[new_inner] + products[new_outer] + results[new_size]
            heat = 1 + temperature * variates[place + node] / 4
            if after <= before * (heat * heat) * (heat * heat):  # near exp(temperature * variate)
                for w in each_word:
                    joined = legs[a * words + w] | legs[c * words + w]
                    legs[child * words + w] = joined & (legs[b * words + w] | legs[node * words + w])
                left[child], right[child] = a, c
                left[node], right[node] = child, b


@cache
def compiled_rotate() -> Callable[..., None]:
    """:func:`rotate` for NumPy arrays. numba keeps the machine code on disk."""
    import numba
    from numba.extending import intrinsic, overload_method

    @intrinsic
    def count_bits(_context: Any, _word: Any) -> Any:
        return numba.int64(numba.uint64), lambda _target, builder, _signature, words: builder.ctpop(words[0])

    overload_method(numba.types.Integer, "bit_count")(lambda word: lambda word: count_bits(word))  # type: ignore[call-arg]
    return numba.njit(cache=True, nogil=True)(rotate)
