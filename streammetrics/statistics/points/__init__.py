"""The points themselves while they fit a budget; past it, a sample and a cover of them."""

from streammetrics.statistics.points.store import MAX_POINTS, Cloud, Drawn, Points

__all__ = ["MAX_POINTS", "Cloud", "Drawn", "Points"]
