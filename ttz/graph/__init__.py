"""The working form of a model, and what is done on its graph: simplification, orders, elimination, messages."""
