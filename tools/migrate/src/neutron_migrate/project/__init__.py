"""A run over many files: finding, reading and writing them, and the report."""
