"""Models with many labels: sum the states that carry the weight exactly, and bound the rest."""
