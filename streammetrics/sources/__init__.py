"""Log files and data frames, read into accumulators."""

from streammetrics.sources.accumulate import accumulate

__all__ = ["accumulate"]
