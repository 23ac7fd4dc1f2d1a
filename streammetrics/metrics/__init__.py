"""Formulas over statistics, one file for each family."""
