"""The measures of error that verification uses."""

from neutron_recipes.graph.metrics import POOR_SQNR_DB, SQNR_LIMIT_DB, ErrorMeter

__all__ = ["POOR_SQNR_DB", "SQNR_LIMIT_DB", "ErrorMeter"]
