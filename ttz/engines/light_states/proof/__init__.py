"""The proof that a graph's Z is the sum over the boxes of a split. It holds for any choice of heavy states."""
