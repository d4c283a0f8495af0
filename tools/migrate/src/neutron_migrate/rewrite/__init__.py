"""One module for each kind of rewrite."""
