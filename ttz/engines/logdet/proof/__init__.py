"""The proof of the log-determinant bound. It holds for any diagonal and any histograms."""
