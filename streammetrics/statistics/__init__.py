"""Sufficient statistics: everything that accumulates, merges and is saved."""
