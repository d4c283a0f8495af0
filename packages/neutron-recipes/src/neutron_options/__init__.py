"""The library's options, each declared once. It imports no torch, so that `--help` can read it."""
