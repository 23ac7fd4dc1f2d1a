"""Formulas over statistics, one file for each family."""

from streammetrics.metrics.curves import *
from streammetrics.metrics.descriptive import *
from streammetrics.metrics.geometry import *
from streammetrics.metrics.labels import *
from streammetrics.metrics.partitions import *
from streammetrics.metrics.probabilities import *
from streammetrics.metrics.regression import *
