"""How well the scores of each query rank its relevant items."""
