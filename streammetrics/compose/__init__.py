"""Accumulators made of other accumulators."""
