"""Formulas over statistics, one file for each family."""

from streammetrics.metrics.agreement import *
from streammetrics.metrics.areas import *
from streammetrics.metrics.association import *
from streammetrics.metrics.calibration import *
from streammetrics.metrics.correlations import *
from streammetrics.metrics.costs import *
from streammetrics.metrics.curves import *
from streammetrics.metrics.density import *
from streammetrics.metrics.descriptive import *
from streammetrics.metrics.entities import *
from streammetrics.metrics.forecasts import *
from streammetrics.metrics.geometry import *
from streammetrics.metrics.labels import *
from streammetrics.metrics.losses import *
from streammetrics.metrics.operating import *
from streammetrics.metrics.partitions import *
from streammetrics.metrics.per_class import *
from streammetrics.metrics.per_sample import *
from streammetrics.metrics.probabilities import *
from streammetrics.metrics.quantiles import *
from streammetrics.metrics.queries import *
from streammetrics.metrics.rates import *
from streammetrics.metrics.regression import *
from streammetrics.metrics.retrieval import *
from streammetrics.metrics.thresholds import *
from streammetrics.metrics.vectors import *
