"""A model's whole path, from capture to a program."""
