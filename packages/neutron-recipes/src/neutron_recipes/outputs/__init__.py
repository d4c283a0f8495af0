"""Reports and other files that describe an export."""
