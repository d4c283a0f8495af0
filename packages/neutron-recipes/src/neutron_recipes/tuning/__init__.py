"""Searches for the cheapest config that keeps a model accurate enough."""
