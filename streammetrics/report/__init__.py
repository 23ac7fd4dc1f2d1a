"""Results for people to read: tables, plots and a page."""

from streammetrics.core.accumulator import Accumulator
from streammetrics.report.notebook import notebook_table
from streammetrics.report.page import write_report
from streammetrics.report.plotting import plot

__all__ = ["plot", "write_report"]

Accumulator._repr_html_ = notebook_table  # type: ignore[attr-defined]
