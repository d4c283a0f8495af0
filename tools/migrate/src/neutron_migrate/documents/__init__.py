"""Finds the Python in each kind of file, and puts the changed lines back."""
