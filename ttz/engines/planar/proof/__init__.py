"""What is proved about a sum of Pfaffians. The equations are in docs/proofs/planar.md."""
