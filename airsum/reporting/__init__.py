"""Self-contained HTML pages, and the report of one run or of several."""

from airsum.reporting.runs import report, write_report

__all__ = ["report", "write_report"]
