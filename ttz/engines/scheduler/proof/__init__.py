"""The interval that a call returns: the intersection of all that its engines have proved."""
