"""The words of the trade: the old API, the options of a run, and its diagnostics."""
