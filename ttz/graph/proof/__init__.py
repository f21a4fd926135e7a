"""The graph that every engine starts from, and the bounds that take one look at each table."""
