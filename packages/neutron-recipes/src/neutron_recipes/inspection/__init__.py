"""Looks into a lowered program: explains it, runs it on the host, verifies it, and reports."""
