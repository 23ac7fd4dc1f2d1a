"""The joint order of truth and prediction: exact while pairs are few, and bounded when many."""

from streammetrics.statistics.ranks.order import Order, concordance
from streammetrics.statistics.ranks.store import JointRanks
from streammetrics.statistics.ranks.table import RankTable

__all__ = ["JointRanks", "Order", "RankTable", "concordance"]
