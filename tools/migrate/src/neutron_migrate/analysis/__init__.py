"""Reads one module, and decides what becomes of each use and import. Edits nothing."""
