"""Input specs, and the forms of a model."""
