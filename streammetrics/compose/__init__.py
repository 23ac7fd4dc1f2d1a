"""Accumulators made of other accumulators."""

from streammetrics.compose.collection import *
from streammetrics.compose.running import *
from streammetrics.compose.wrappers import *
