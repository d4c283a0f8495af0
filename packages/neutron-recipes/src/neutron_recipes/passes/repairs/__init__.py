"""The faults that give wrong programs, by subject. Each module ends with its `PASSES`."""
