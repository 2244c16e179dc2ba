"""A training run's report: one HTML file, with no script, that opens offline."""

from darkcl.evaluation.report.page import Progress, write_report

__all__ = ["Progress", "write_report"]
