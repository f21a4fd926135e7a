"""Weights on the modes, which leave Z as it is and decide what rounding keeps. No bound rests on their choice."""
