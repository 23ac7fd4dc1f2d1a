"""Every public name. `streammetrics` imports this when one is first used."""

from streammetrics.batch.domains import Domain as Domain
from streammetrics.compose import *
from streammetrics.compose.drift import drift as drift
from streammetrics.core.accumulator import Accumulator as Accumulator
from streammetrics.core.accumulator import from_bytes as from_bytes
from streammetrics.core.accumulator import load as load
from streammetrics.core.metric import Metric as Metric
from streammetrics.core.undefined import UndefinedMetricWarning as UndefinedMetricWarning
from streammetrics.errors import InputError as InputError
from streammetrics.kernels.threads import get_num_threads as get_num_threads
from streammetrics.kernels.threads import set_num_threads as set_num_threads
from streammetrics.metrics import *
from streammetrics.report import notebook
from streammetrics.report.page import write_report as write_report
from streammetrics.report.plotting import plot as plot
from streammetrics.sources import *
from streammetrics.statistics.statistic import Statistic as Statistic

Accumulator._repr_html_ = notebook.notebook_table  # type: ignore[attr-defined]
