"""The work report: what was asked, shipped, edited, failed, corrected and spent in a period."""

DEFAULT_REPORT_ROWS = 12
