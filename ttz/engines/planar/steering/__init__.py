"""Proposals: embeddings, orientations, elimination orders and pivots."""
