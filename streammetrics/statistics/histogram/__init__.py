"""The score histogram: exact while scores are few, and with bounds that hold when they are many."""

from streammetrics.statistics.histogram.ranking import Ranking
from streammetrics.statistics.histogram.store import ScoreHistogram

__all__ = ["Ranking", "ScoreHistogram"]
