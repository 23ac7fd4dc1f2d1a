"""The score histogram: exact while scores are few, and with bounds that hold when they are many."""

from streammetrics.statistics.histogram.columns import ScoreHistogram
from streammetrics.statistics.histogram.ranking import Ranking, Rankings

__all__ = ["Ranking", "Rankings", "ScoreHistogram"]
